"""A forgotten value is never the bolder one, even in a render that cannot see the cluster."""

import copy

import pytest
import yaml

from tests.deploy.chart import Helm
from tests.deploy.install import container_of, of_kind
from tests.deploy.test_chart_values import EMPTY, env_of

BRAKES = {"KUBEREACTOR_DESTRUCTIVE_PER_MINUTE": 5, "KUBEREACTOR_DESTRUCTIVE_PER_HOUR": 50}
GENTLE = {
    "KUBEREACTOR_TERMINATION_GRACE": "1h",
    "KUBEREACTOR_TERMINATION_DELETE_PODS": False,
    "KUBEREACTOR_TERMINATION_STOP_PODS": False,
}
SHARED = {
    "namespaces": ["team-a"],
    "reactors": {
        "validation": {"enabled": False, "mode": "dry-run"},
        "reporting": {"enabled": True, "mode": "dry-run"},
        "recycling": {"enabled": False, "mode": "armed"},
        "termination": {"enabled": True, "mode": "armed", "settings": BRAKES | GENTLE},
        "mine": {"enabled": True, "mode": "approval"},
    },
}
APART = {
    "settings": {"KUBEREACTOR_DESTRUCTIVE_PER_MINUTE": 100},
    "reactors": {
        "validation": {"enabled": True, "mode": "armed", "namespaces": "all"},
        "reporting": {"enabled": False},
        "recycling": {"enabled": True, "mode": "approval", "namespaces": ["prod"]},
        "termination": {"enabled": False},
        "mine": {"enabled": True, "mode": "armed", "namespaces": ["team-a"], "settings": BRAKES},
    },
}
MODES = [["--dry-run"], ["--require-approval"], []]


def paths_in(values):
    for key, value in values.items():
        yield (key,)
        if isinstance(value, dict):
            yield from ((key, *path) for path in paths_in(value))


def without(values, path):
    place = values = copy.deepcopy(values)
    for key in path[:-1]:
        place = place[key]
    del place[path[-1]]
    return values


def reactors_in(text):
    found = of_kind(filter(None, yaml.load_all(text, yaml.CSafeLoader)), "Deployment")
    return {
        name: (MODES.index(container_of(each)["args"][2:]), env_of(each))
        for name, each in found.items()
        if name != "kubereactor-bridge"
    }


@pytest.mark.slow
@pytest.mark.parametrize("values", [SHARED, APART], ids=["shared namespaces", "namespaces of their own"])
def test_leaving_out_any_value_fails_or_allows_no_more(tmp_path, values):
    helm = Helm(tmp_path, base={"reactors": {"mine": {"generated": EMPTY}}})
    before, refused = reactors_in(helm.apply(values)), 0
    for path in paths_in(values):
        done = helm.attempt(without(values, path))
        if done.returncode:
            assert "have no default" in done.stderr and path[-1] in done.stderr, (path, done.stderr)
            refused += 1
            continue
        for name, (mode, env) in reactors_in(done.stdout).items():
            mode_before, env_before = before[name]
            assert mode <= mode_before, path
            assert env.get("KUBEREACTOR_NAMESPACES") == env_before.get("KUBEREACTOR_NAMESPACES"), path
            assert env == env_before or path[0] == "settings", path
    assert refused > 15


def test_one_error_names_all_that_is_missing(tmp_path):
    said = Helm(tmp_path, base={}).refusal()
    assert "\n  namespaces: a list, or all" in said and "\n  reactors.reporting.mode: " in said
    assert said.count(".enabled: true or false") == 4
