"""The files of deploy/ that `kubereactor manifests` writes. `./dev manifests` renews them."""

import subprocess
from pathlib import Path

import yaml

from bus.manifests.roles import SCOPE_LABEL
from bus.manifests.yaml import as_yaml
from bus.sandbox import KUBEREACTOR, clean_environment

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
REACTORS = ("validation", "recycling", "termination", "reporting", "registration")
DESTRUCTIVE = ("recycling", "termination")
HEADER = "# Written by `./dev manifests` from the reactors' declarations. Change it with a patch, not here.\n"


def manifests(*args, env=None):
    command = [*KUBEREACTOR, "manifests", *map(str, args)]
    return subprocess.run(command, env=clean_environment(env), capture_output=True, text=True, timeout=120)


def printed(*args, env=None):
    done = manifests(*args, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout


def wanted():
    files = {DEPLOY / "core/bridge": printed("bridge")}
    for name in REACTORS:
        files[DEPLOY / "reactors" / name] = printed(name, *(["--dry-run"] if name in DESTRUCTIVE else []))
    files[DEPLOY / "components/namespaces/bindings"] = as_yaml(
        obj | {"kind": "RoleBinding"}
        for text in files.values()
        for obj in yaml.safe_load_all(text)
        if SCOPE_LABEL in obj["metadata"]["labels"]
    )
    return {folder / "generated.yaml": HEADER + text for folder, text in files.items()}


if __name__ == "__main__":
    for path, text in wanted().items():
        path.write_text(text)
