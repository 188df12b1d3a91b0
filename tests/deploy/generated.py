"""The files of deploy/ that `kubereactor manifests` writes. `./dev manifests` renews them."""

import dataclasses
import os
from pathlib import Path
from unittest import mock

import yaml

from bus.files.writer import as_yaml
from bus.gateway.settings import GatewaySettings
from bus.manifests.bundle import shipment_of
from bus.manifests.chart import values_of
from bus.manifests.nats_users import users_conf
from bus.manifests.roles import SCOPE_LABEL
from bus.sandbox import clean_environment
from bus.store import tables
from tests import forks

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "chart"
# A chart can read only its own folder.
COPIED = (
    "alerts.yaml",
    "core/nats/nats.conf",
    "core/nats/users.conf",
    "components/nats-cluster/cluster.conf",
    "components/tracing/collector.conf.yaml",
)
SHAPE_ROLES = (
    "KUBEREACTOR_VALIDATION_REFUSE",
    "KUBEREACTOR_REGISTRATION_TARGET",
    "KUBEREACTOR_REGISTRATION_ZONE",
)
REACTORS = ("validation", "recycling", "termination", "reporting", "registration")
DESTRUCTIVE = ("recycling", "termination")
HEADER = "# Written by `./dev manifests` from the reactors' declarations. Change it with a patch, not here.\n"
MARK = "<!-- ./dev manifests -->\n"


def manifests(*args, env=None):
    return forks.run("manifests", *args, env=env)


def printed(*args, env=None):
    done = manifests(*args, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def kustomize_files():
    files = {DEPLOY / "core/bridge": printed("bridge")}
    for name in REACTORS:
        files[DEPLOY / "reactors" / name] = printed(name, *(["--dry-run"] if name in DESTRUCTIVE else []))
    files[DEPLOY / "components/namespaces/bindings"] = as_yaml(
        obj | {"kind": "RoleBinding"}
        for text in files.values()
        for obj in yaml.safe_load_all(text)
        if SCOPE_LABEL in obj["metadata"]["labels"]
    )
    users = "# Written by `./dev manifests` from bus/store/tables.py. See docs/reference/install.md.\n"
    generated = {folder / "generated.yaml": HEADER + text for folder, text in files.items()}
    return generated | {DEPLOY / "core/nats/users.conf": users + users_conf("kubereactor")}


def docs_files():
    """The table of tables in storage.md lies between two comments."""
    rows = (
        f"| `{each.stream}.{each.pattern}` | {each.holds} | `{each.writer}` | {each.ends} |\n"
        for each in tables.ALL
    )
    table = "| Subject after the prefix | Holds | Written by | Removed |\n|---|---|---|---|\n" + "".join(rows)
    before, _, after = (page := ROOT / "docs/reference/storage.md").read_text().split(MARK)
    return {page: f"{before}{MARK}{table}{MARK}{after}"}


def built_in(name):
    """What `--helm-values` prints. It fixes all settings of a reactor that was imported before, as here."""
    with mock.patch.dict(os.environ, clean_environment(), clear=True):
        generated = values_of(shipment_of(name), None, None)["reactors"][name]["generated"]
    for each in generated["settings"]:
        each["fixed"] = each["name"] in SHAPE_ROLES
    return generated


def chart_files():
    data = {
        "settings": [f"KUBEREACTOR_{field.name.upper()}" for field in dataclasses.fields(GatewaySettings)],
        "reactors": {name: built_in(name) for name in REACTORS},
    }
    copies = {CHART / "files" / Path(each).name: (DEPLOY / each).read_text() for each in COPIED}
    header = "# Written by `./dev manifests`, as are the copies of deploy/'s files beside it.\n"
    return copies | {CHART / "files/built-in.yaml": header + as_yaml([data])}


if __name__ == "__main__":
    # In this order, since the chart copies files of the first.
    for files in (kustomize_files, chart_files, docs_files):
        for path, text in files().items():
            path.write_text(text)
