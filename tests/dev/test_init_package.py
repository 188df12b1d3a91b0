"""`kubereactor init --package`. tests/node/test_package.py builds its image and runs that."""

import shutil
import signal
import subprocess
import sys
import tomllib

import pytest
import yaml

from bus.dev import scaffold
from bus.sandbox import KUBEREACTOR, binary, clean_environment
from tests.dev.terminal import Terminal, blocks

SETTINGS = {
    "KUBEREACTOR_IMAGE": "registry.example:5000/ops/kubereactor:0.1.0",
    "IMAGE": "registry.example:5000/team/greeter",
    "REGISTRY_USER": "ci",
    "HAS_PASSWORD": "true",
    "PUBLISHES": "true",
}


def run(folder, *command, **env):
    return subprocess.run(command, cwd=folder, env=clean_environment(env), capture_output=True, text=True)


@pytest.fixture
def project(tmp_path):
    return scaffold.write_package("greeter", tmp_path)


@pytest.mark.slow
def test_it_installs_passes_its_tests_and_runs_by_its_name(tmp_path):
    assert run(tmp_path, *KUBEREACTOR, "init", "my-app", "--package").returncode == 0
    project, site = tmp_path / "my-app", tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", site, project], check=True)
    assert {each.name.partition("-")[0] for each in site.glob("*.dist-info")} == {
        "my_app_reactor",
        "humanize",
    }
    done = run(project, sys.executable, "-m", "pytest", PYTHONPATH=str(site))
    assert "5 passed" in done.stdout, done.stdout

    done = run(project, *KUBEREACTOR, "manifests", "my-app", "--helm-values", PYTHONPATH=str(site))
    assert "image lacks my_app.reactor" in done.stderr
    settings = yaml.safe_load(done.stdout)["reactors"]["my-app"]["generated"]["settings"]
    fixed = {each["name"]: each["fixed"] for each in settings}
    assert fixed == {"KUBEREACTOR_MY_APP_GREETING": False, "KUBEREACTOR_MY_APP_LABELS": True}

    # As `pip install -e` leaves it.
    shutil.rmtree(site / "my_app")
    env = {"PYTHONPATH": f"{site}:{project / 'src'}"}
    (tmp_path / "shell").mkdir()
    with Terminal(f"kubereactor dev my-app --apply {project}/sample.yaml", tmp_path / "shell", env) as dev:
        dev.expect("hello, Ada, Alan and Grace")
        dev.edit(project / "src/my_app/greetings.py", "{greeting}, ", "{greeting} to ")
        dev.expect("hello to Ada")
        dev.stop(signal.SIGINT)


@pytest.mark.parametrize("name", ["humanize", "json", "class", "2fa", "bus", "tests", "grpc"])
def test_its_module_can_be_imported_and_hides_no_other(tmp_path, name):
    project = scaffold.write_package(name, tmp_path)
    points = tomllib.loads((project / "pyproject.toml").read_text())["project"]["entry-points"]
    assert points == {"kubereactor.reactors": {name: f"reactor_{name}.reactor:reactor"}}
    assert (project / f"src/reactor_{name}/reactor.py").is_file()


def test_a_folder_that_exists_is_left_alone(tmp_path):
    (tmp_path / "greeter").mkdir()
    done = run(tmp_path, *KUBEREACTOR, "init", "greeter", "--package")
    assert done.returncode == 2 and "greeter: it exists already" in done.stderr
    assert list(tmp_path.rglob("*")) == [tmp_path / "greeter"]


def test_the_guide_shows_its_entry_point(project):
    assert blocks("docs/guides/package.md", "toml")[0] in (project / "pyproject.toml").read_text()


def test_actionlint_accepts_its_workflow(project):
    done = run(project, binary("actionlint"), ".github/workflows/ci.yaml")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({}, []),
        ({"PUBLISHES": "false", "HAS_PASSWORD": "false", "REGISTRY_USER": "", "IMAGE": ""}, []),
        ({"PUBLISHES": "false", "KUBEREACTOR_IMAGE": "example/kubereactor:1"}, ["KUBEREACTOR_IMAGE"]),
        ({"IMAGE": "other.example/greeter"}, ["IMAGE"]),
        ({"IMAGE": SETTINGS["IMAGE"] + ":1"}, ["IMAGE"]),
        (
            {"KUBEREACTOR_IMAGE": "", "IMAGE": "", "REGISTRY_USER": "", "HAS_PASSWORD": "false"},
            ["KUBEREACTOR_IMAGE", "IMAGE", "REGISTRY_PASSWORD", "REGISTRY_USER"],
        ),
    ],
)
def test_its_workflow_names_what_it_lacks(project, changes, named):
    job = yaml.safe_load((project / ".github/workflows/ci.yaml").read_text())["jobs"]["image"]
    assert set(job["env"]) == set(SETTINGS)
    done = run(project, "bash", "-ec", job["steps"][0]["run"], **SETTINGS | changes)
    assert [line.split()[3].rstrip(".") for line in done.stdout.splitlines()] == named
    assert done.returncode == bool(named)
