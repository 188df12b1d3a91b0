"""Runs the real Helm on deploy/chart."""

import json
import subprocess

import yaml

from bus.sandbox import binary, clean_environment
from tests.deploy.generated import CHART
from tests.deploy.install import NAMESPACE

IMAGE = "kubereactor:0.1.0"

BRAKES = {"KUBEREACTOR_DESTRUCTIVE_PER_MINUTE": "", "KUBEREACTOR_DESTRUCTIVE_PER_HOUR": ""}
ARMED = {"enabled": True, "mode": "armed", "settings": BRAKES}
_TERMINATION = {f"KUBEREACTOR_TERMINATION_{name}": "" for name in ("GRACE", "DELETE_PODS", "STOP_PODS")}
AS_KUSTOMIZE = {
    "namespaces": "all",
    "reactors": {
        "validation": {"enabled": True, "mode": "armed"},
        "reporting": {"enabled": True, "mode": "armed"},
        "recycling": {"enabled": True, "settings": BRAKES | {"KUBEREACTOR_RECYCLING_WAIT": ""}},
        "termination": {"enabled": True, "settings": BRAKES | _TERMINATION},
        "registration": {"mode": "armed", "settings": BRAKES},
    },
}
"""The values that have no default, as deploy/kustomization.yaml has them."""


class Helm:
    """Without a sandbox it only renders. Each of `values` is a dict, or the text of a file for `-f`."""

    def __init__(self, directory, box=None, namespace=NAMESPACE, base=AS_KUSTOMIZE):
        self.directory, self.box, self.namespace, self.base = directory, box, namespace, base

    def run(self, *args, values=()):
        command = [binary("helm"), "--namespace", self.namespace, *args]
        for number, each in enumerate(values):
            file = self.directory / f"values-{number}.yaml"
            file.write_text(each if isinstance(each, str) else json.dumps(each))
            command += ["-f", file]
        kubeconfig = self.box.kubeconfig if self.box else self.directory / "no-kubeconfig"
        env = clean_environment({"KUBECONFIG": str(kubeconfig), "HOME": str(self.directory)})
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)

    def do(self, *args, values=()):
        done = self.run(*args, values=values)
        assert done.returncode == 0, done.stderr
        assert not any(word in done.stderr for word in ("unknown field", "PodSecurity")), done.stderr
        return done.stdout

    def _command(self, values):
        values = [self.base, *values]
        if self.box:
            return ("upgrade", "--install", "kubereactor", CHART), [{"image": IMAGE}, *values]
        return ("template", "kubereactor", CHART), [{"image": IMAGE, "secrets": {"create": False}}, *values]

    def apply(self, *values, flags=()):
        args, values = self._command(values)
        return self.do(*args, *flags, values=values)

    def render(self, *values):
        return [obj for obj in yaml.load_all(self.apply(*values), yaml.CSafeLoader) if obj]

    def attempt(self, *values):
        args, values = self._command(values)
        return self.run(*args, values=values)

    def refusal(self, *values):
        done = self.attempt(*values)
        assert done.returncode == 1, done.stdout[:500]
        return done.stderr


def nested(**paths):
    """`nats__replicas=3` is Helm's `--set nats.replicas=3`."""
    values = {}
    for path, value in paths.items():
        *parents, last = path.split("__")
        place = values
        for key in parents:
            place = place.setdefault(key, {})
        place[last] = value
    return values
