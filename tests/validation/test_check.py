import json
import subprocess
import sys

import pytest
import typer
import yaml
from typer.testing import CliRunner

from reactors.validation import command as command
from tests.validation.jobs import CASES, job, role

GOOD = yaml.safe_dump(job(Worker=role()), sort_keys=False)
BAD = GOOD.replace("tensorflow", "tensorlow")


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    app = typer.Typer()
    app.command()(command.check)

    def run(*options, **files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return CliRunner().invoke(app, [*options, *files], catch_exceptions=False)

    return run


def test_prints_the_file_and_line_of_each_finding(check):
    result = check(a=f"{GOOD}---\n{BAD}")
    line = len(GOOD.splitlines()) + 2 + BAD.splitlines().index("          containers:")
    assert result.exit_code == 1
    assert result.stdout.startswith(f"a:{line}: error: TFJob train: spec.tfReplicaSpecs[Worker].template.")
    assert result.stdout.endswith("1 valid, 1 invalid, 0 skipped\n")


def test_warnings_and_other_kinds_do_not_fail(check):
    result = check(
        a=f"{GOOD}  cleanPodPolicy: All\n",
        b="apiVersion: trainer.kubeflow.org/v1alpha1\nkind: TrainingRuntime",
    )
    assert result.exit_code == 0
    assert "warning" in result.stdout
    assert "1 valid, 0 invalid, 1 skipped (1 TrainingRuntime)" in result.stdout


def test_input_without_objects_draws_a_warning(check):
    result = check("-o", "json", a="# nothing\n---\n")
    assert (result.exit_code, json.loads(result.stdout)) == (0, [])
    assert "no objects" in result.stderr


def test_an_unreadable_file_does_not_stop_the_others(check):
    result = check("-o", "json", "absent", a="a: 1\na: 2\n", b=BAD)
    assert result.exit_code == 2
    assert "absent:1: cannot read" in result.stderr
    assert "a:2: duplicate key" in result.stderr
    [entry] = json.loads(result.stdout)
    assert (entry["kind"], entry["name"], entry["valid"]) == ("TFJob", "train", False)
    assert set(entry["findings"][0]) == {"path", "severity", "message", "line"}


@pytest.mark.parametrize("dump", [json.dumps, yaml.safe_dump_all])
def test_every_case_gets_its_verdict_from_a_file(check, dump):
    entries = json.loads(check("-o", "json", a=dump([case["object"] for case in CASES])).stdout)
    assert [entry["valid"] for entry in entries] == [case["valid"] for case in CASES]


def test_a_name_cannot_send_control_codes_or_forge_a_line(check):
    result = check(a=json.dumps(job(name="\x1b[2J\nb", Worker=role())))
    assert r"\x1b[2J\nb" in result.stdout
    assert len(result.stdout.splitlines()) == 2


def test_reads_stdin_and_loads_no_cluster_or_bus_client():
    arguments = [sys.executable, "-X", "importtime", "-m", "bus", "check", "-"]
    result = subprocess.run(arguments, input=BAD.encode("utf-16"), capture_output=True)
    assert result.returncode == 1
    assert result.stdout.startswith(b"<stdin>:")
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.decode().splitlines()}
    assert "yaml" in loaded
    assert not loaded & {"nats", "kubernetes", "aiohttp"}
