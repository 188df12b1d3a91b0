import signal
import sys

import psutil
import pytest

from bus.sandbox import KUBEREACTOR, Process, clean_environment, wait_until
from tests.demo.terminal import Job


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("then", ["wait", "exit 3"])
def test_a_kill_takes_the_children_along_even_after_the_command_has_exited(tmp_path, then):
    with Process(["sh", "-c", f"sleep 600 & echo $!; {then}"], tmp_path / "log") as process:
        child = psutil.Process(int(wait_until(process.output, "the child's id")))
        wait_until(lambda: process.running == (then == "wait"), "the command to get that far")
    wait_until(lambda: is_gone(child), "the child to die")
    assert process.returncode == (-signal.SIGKILL if then == "wait" else 3)


def test_a_process_dies_with_its_parent(tmp_path):
    script = (
        "import pathlib, time; from bus.sandbox import Process;"
        "print('started', Process(['sleep', '600'], pathlib.Path('log')).start().pid); time.sleep(600)"
    )
    with Job([sys.executable, "-c", script], tmp_path) as parent:
        parent.wait_for("started")
        assert "sleep 600" in parent.command_lines()
        parent.send(signal.SIGKILL)
        wait_until(lambda: not parent.processes(), "the child to die")


def test_stop_kills_what_ignores_sigterm_and_start_runs_it_again(tmp_path):
    with Process(["sh", "-c", "trap '' TERM; echo up; sleep 600"], tmp_path / "log") as process:
        wait_until(process.output, "the trap")
        assert process.stop(timeout=0.1) == -signal.SIGKILL
        process.start()
        wait_until(lambda: process.output() == "up\nup\n", "the second run")


def test_the_users_settings_are_not_inherited(monkeypatch):
    names = ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "NATS_URL", "KUBEREACTOR_PREFIX", "https_proxy")
    for name in (*names, "OTEL_EXPORTER_OTLP_ENDPOINT", "ETCD_DATA_DIR", "UNRELATED"):
        monkeypatch.setenv(name, "the user's")
    assert [name for name, value in clean_environment().items() if value == "the user's"] == ["UNRELATED"]


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--controllers"]])
def test_the_sandbox_command_prints_settings_that_work_and_leaves_nothing(tmp_path, flags):
    with Job([*KUBEREACTOR, "sandbox", *flags], tmp_path) as job:
        job.wait_for("# Ready")
        assert any("kube-controller-manager" in line for line in job.command_lines()) == bool(flags)
        lines = [line.removeprefix("export ") for line in job.output().splitlines() if "=" in line]
        settings = dict(line.split("=", 1) for line in lines)
        assert set(settings) == {"KUBECONFIG", "NATS_URL"}
        with Process([*KUBEREACTOR, "doctor"], tmp_path / "doctor.log", settings) as doctor:
            wait_until(lambda: not doctor.running, "doctor to finish", 120)
        assert doctor.output().count("accepts these credentials") == 2
        job.send(signal.SIGINT)
        assert job.wait() == 0
        assert job.leftovers() == []
