import json
import select
import signal
import socket

import pytest

from bus.sandbox import KUBEREACTOR, binary, wait_until
from bus.sandbox.binaries import cache_directory
from reactors._demo.show import Scene, find_scenes, perform
from tests.console.site import Client
from tests.demo.terminal import Job


@pytest.fixture
def users_cluster():
    """A listener that accepts nothing, so any connection stays in its queue."""
    with socket.create_server(("127.0.0.1", 0), backlog=128) as listener:
        yield listener


@pytest.mark.slow
def test_every_scene_plays_and_nothing_of_the_users_is_touched_or_left(tmp_path, users_cluster):
    port = users_cluster.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    kubeconfig = tmp_path / "home" / ".kube" / "config"
    kubeconfig.parent.mkdir(parents=True)
    config = {
        "current-context": "production",
        "clusters": [{"name": "production", "cluster": {"server": url}}],
        "users": [{"name": "me", "user": {"token": "mine"}}],
        "contexts": [{"name": "production", "context": {"cluster": "production", "user": "me"}}],
    }
    kubeconfig.write_text(json.dumps(config))
    # Fetched now, since the demo's proxy setting leads nowhere.
    for server in ("etcd", "kube-apiserver", "nats-server"):
        binary(server)
    users_settings = {
        "HOME": str(tmp_path / "home"),
        "XDG_CACHE_HOME": str(cache_directory().parent),
        "KUBECONFIG": str(kubeconfig),
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(port),
        "NATS_URL": f"nats://127.0.0.1:{port}",
        "KUBEREACTOR_NAMESPACES": "production",
        **dict.fromkeys(("OTEL_EXPORTER_OTLP_ENDPOINT", "HTTP_PROXY", "https_proxy"), url),
    }

    with Job([*KUBEREACTOR, "demo"], tmp_path, users_settings) as demo:
        assert demo.wait() == 0
        assert demo.leftovers() == []
    assert all(f"\n{scene.name}: {scene.title}\n" in demo.output() for scene in find_scenes())
    assert not select.select([users_cluster], [], [], 0)[0]
    assert list((tmp_path / "home").rglob("*")) == [kubeconfig.parent, kubeconfig]
    assert json.loads(kubeconfig.read_text()) == config


@pytest.mark.slow
def test_the_demo_keeps_something_on_every_page_of_the_console(tmp_path):
    with Job([*KUBEREACTOR, "demo", "--console"], tmp_path) as demo:
        demo.wait_for("Ctrl-C stops everything")
        console = Client(demo.output)
        for path, text in (
            ("/", 'class="edge info active"'),
            ("/reactors/autoscaler", "note_size"),
            ("/plan?state=planned", "<ins>"),
            ("/plan?state=waiting", "12 writes"),
            ("/dead", "12 letters of 3 causes"),
            ("/object?kind=deploy&name=shop/checkout", "spec.replicas"),
            ("/activity", "jobs are queued"),
        ):
            console.showing(path, text)
        demo.send(signal.SIGINT)
        assert demo.wait() == 0
        assert demo.leftovers() == []


def when_running(demo, program):
    wait_until(lambda: any(program in line for line in demo.command_lines()), f"{program} to start", 180)


@pytest.mark.parametrize(
    ("number", "program"),
    [
        (signal.SIGINT, "kube-apiserver"),
        (signal.SIGINT, "run validation"),
        pytest.param(signal.SIGTERM, "run validation", marks=pytest.mark.slow),
        pytest.param(signal.SIGHUP, "run validation", marks=pytest.mark.slow),
    ],
)
def test_an_interrupted_demo_has_cleaned_up_when_it_exits(tmp_path, number, program):
    with Job([*KUBEREACTOR, "demo"], tmp_path) as demo:
        when_running(demo, program)
        demo.send(number)
        assert demo.wait() == 130
        assert demo.leftovers() == []
    assert "Traceback" not in demo.output()


@pytest.mark.slow
def test_a_killed_demo_is_cleaned_up_after(tmp_path):
    with Job([*KUBEREACTOR, "demo"], tmp_path) as demo:
        when_running(demo, "run validation")
        demo.send(signal.SIGKILL)
        demo.wait()
        wait_until(lambda: not demo.leftovers(), "the processes and files to go")


@pytest.mark.slow
def test_a_demo_whose_reactor_dies_fails_and_says_so(tmp_path):
    # It kills itself, since the scene can be over before a signal from here would reach it.
    dying = "import os, sys\nif sys.orig_argv[-2:] == ['run', 'validation']: os.kill(os.getpid(), 9)\n"
    (tmp_path / "sitecustomize.py").write_text(dying)
    with Job([*KUBEREACTOR, "demo", "validation"], tmp_path, {"PYTHONPATH": str(tmp_path)}) as demo:
        assert demo.wait() == 1
        assert demo.leftovers() == []
    assert "[failed] validation exited with code -9" in demo.output()


def test_an_unknown_scene_is_refused_before_anything_starts(tmp_path):
    with Job([*KUBEREACTOR, "demo", "validaton"], tmp_path) as demo:
        assert demo.wait() == 2
    [line] = demo.output().splitlines()
    assert "there is no scene 'validaton'" in line and "validation" in line


def test_a_scene_that_does_not_see_its_result_fails_alone(stack, capsys):
    def scene(name, sees):
        def play(stage):
            yield {}
            stage.expect(f"the result of {name}", lambda: sees, timeout=0.1)

        return Scene(name, 0, "a title", [], play)

    def launch(box, name, args, settings):
        return stack.spawn(*args)

    assert perform(stack.box, [scene("blind", False), scene("sighted", True)], launch) == ["blind"]
    assert "[ok] the result of sighted" in capsys.readouterr().out
    assert [process.running for process in stack.processes] == [False]
