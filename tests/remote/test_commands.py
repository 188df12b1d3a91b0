"""`kubereactor --context NAME`, as a user runs it."""

import json
import os
import re
import signal
import socket
import urllib.request

import pytest

from bus.cli.commands import COMPLETING
from bus.sandbox import wait_until
from bus.sandbox.process import free_port
from tests.deploy.generated import ROOT
from tests.freezing import freeze
from tests.remote.site import documented_rules
from tests.rig import wait_for_log


def start_gateway(site, tmp_path_factory):
    hooks = {"KUBEREACTOR_GATEWAY_SECRETS": str(tmp_path_factory.mktemp("hooks"))}
    return site.start("gateway", "--listen", f"127.0.0.1:{free_port()}", env=hooks)


def assert_ends_cleanly(process):
    process.stop()
    assert not re.search("Traceback|Warning|Unclosed|-password", process.output()), process.output()


@pytest.mark.slow
def test_an_install_is_run_and_operated_with_only_a_kubeconfig(site, nats, tmp_path_factory):
    first = site.add_pod("nats-0", nats)
    wait_for_log(site.deploy("bridge", nats, "bridge"), "leading")
    site.set_secret("kubereactor-bridge", KUBEREACTOR_NAMESPACES=site.namespace)
    reactor = site.start("run", "reporting", "--dry-run")
    gateway = start_gateway(site, tmp_path_factory)
    wait_for_log(reactor, "working")
    wait_for_log(gateway, "connected to NATS")
    assert "until you run `kubereactor --context prod forget reporting --only-dry-run`" in reactor.output()
    site.allow("alice", documented_rules())
    console = site.start("console", "--listen", "127.0.0.1:0")

    left_over = {"NATS_URL": site.box.nats_url, "NATS_TOKEN": "other", "KUBEREACTOR_CONTEXT": "nowhere"}
    done = site.cli("status", "--context", "prod", "-o", "json", env=left_over)
    assert done.stderr == f"using context prod, server {site.box.apiserver.url}, namespace {site.namespace}\n"
    status = json.loads(done.stdout)
    assert (status["bridges"], [each["replicas"] for each in status["reactors"]]) == (1, [1])
    assert {each["namespace"] for each in status["watches"]} <= {site.namespace}

    link = wait_until(lambda: re.search(r"http://127\S+token=\S+", console.output()), "the console's link")[0]
    browser = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )

    def overview():
        try:
            return browser.open(link).read().decode()
        except urllib.error.HTTPError as error:
            return error.read().decode()

    assert "Context <code>prod</code>" in overview()
    site.api.delete(first)
    nats.kill()
    wait_until(lambda: "has no ready pod" in overview(), "the console to say why NATS is away")
    site.add_pod("nats-1", nats.start())
    wait_until(lambda: "/reactors/reporting" in overview(), "the console to recover", 60)
    for process in (reactor, gateway):
        wait_for_log(process, "connected to NATS", times=2)

    for process in (console, reactor, gateway):
        assert_ends_cleanly(process)


@pytest.mark.slow
def test_a_tunnel_is_closed_although_the_api_server_does_not_answer(site, nats, tmp_path_factory):
    site.add_pod("nats-0", nats)
    wait_for_log(site.deploy("bridge", nats, "bridge"), "leading")
    wait_for_log(gateway := start_gateway(site, tmp_path_factory), "connected to NATS")
    freeze(site.box.apiserver.pid)
    try:
        assert_ends_cleanly(gateway)
    finally:
        os.kill(site.box.apiserver.pid, signal.SIGCONT)


@pytest.mark.slow
def test_commands_that_need_no_bus_contact_nothing(site):
    with socket.create_server(("127.0.0.1", 0)) as cluster:
        site.sign_in({"token": "a"}, server=f"https://127.0.0.1:{cluster.getsockname()[1]}")
        for command, code in [
            (["status", "--help"], 0),
            (["check", "-"], 0),
            (["manifests", "reporting"], 0),
            (["publish", "-"], 1),
            (["dev", ROOT / "tests/probe.py", "--cluster"], 2),
        ]:
            done = site.cli("--context", "prod", *command)
            assert (done.returncode, "using context" in done.stderr) == (code, False), done.stderr
        assert "never uses the cluster of --context" in done.stderr
        for words in ("kubereactor --context p", "kubereactor dead list --context p"):
            asked = {COMPLETING: "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
            assert site.cli(env=asked).stdout.split() == ["prod"]
        cluster.setblocking(False)
        with pytest.raises(BlockingIOError):
            cluster.accept()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--context", "", "status"], "needs the name of a context"),
        (["--context", "prod", "dead", "list", "--context=test"], "given twice"),
        (["--context", "prod ", "status"], "starts or ends with a space"),
        (["--context", "prod", "run", "reporting"], "needs --dry-run"),
        (["run", "reporting", "--require-approval", "--context=prod"], "needs --dry-run"),
        (["--context", "prod", "bridge"], "runs only in the install"),
        (["--context", "my prod", "dev", "a.py", "--cluster"], "--context 'my prod' run a.py --dry-run"),
        (["runs", "--context", "prd"], "there is no context 'prd'; it has prod"),
        (["status"], "`kubereactor --context NAME` finds that of a cluster"),
    ],
)
def test_a_wrong_or_missing_flag_is_one_line(site, words, said):
    done = site.cli(*words)
    assert (done.returncode, done.stderr.count("\n"), said in done.stderr) == (2, 1, True), done.stderr
