"""`kubereactor dev` as its user sees it, on real servers."""

import shutil
import signal
import subprocess

import pytest

from bus.sandbox import KUBEREACTOR, clean_environment
from tests.conftest import lacking
from tests.dev.terminal import Terminal
from tests.proxies import ApiProxy

GADGETS = """\
from pydantic import BaseModel

import helper
from bus import Reactor


class Spec(BaseModel):
    size: int


reactor = Reactor("gadgets")
reactor.defines("dev.test/v1", "Gadget", spec=Spec)


@reactor.on("dev.test/v1", "Gadget", changes=["spec"])
async def look(event, ctx):
    print("woken", event.woken, end="")
    ctx.log.info("looking", spec=event.object["spec"])
    ctx.explain(helper.word())
"""
GADGET = "{apiVersion: dev.test/v1, kind: Gadget, metadata: {name: a}, spec: {size: 1}}"


def helper(body):
    return f"import os\nfrom bus import Reject\ndef word():\n    {body}\n"


@pytest.mark.slow
def test_each_save_has_the_objects_handled_again_whatever_the_old_code_did(tmp_path, sandbox):
    files = {"gadgets.py": GADGETS, "helper.py": helper("return 'first'"), "a.yaml": GADGET}
    # A reload that waited for a lease or a retry would never end.
    slow = {"KUBEREACTOR_LEASE": "600", "KUBEREACTOR_RETRY": "600"}
    with ApiProxy(sandbox) as users_cluster:
        env = slow | users_cluster.env | {"NATS_URL": "nats://127.0.0.1:1", "KUBEREACTOR_CONTEXT": "mine"}
        with Terminal("kubereactor dev gadgets.py -f a.yaml", tmp_path, env, files) as dev:
            dev.expect(r"look Gadget default/a: done, no writes \(first\)")
            dev.expect('info: Gadget default/a: looking spec={"size": 1}')
            for body, shown in (
                ("return 1 / 0", r"failed, again in 5m: helper.py:4: ZeroDivisionError"),
                ("raise Reject('never')", "dead: helper.py:4: never"),
                ("print('hanging')\n    while True: pass", "hanging"),
                ("os._exit(7)", "exited with code 7\n.* waiting for a save"),
                ("return (", r"SyntaxError.*helper.py, line 4.*\n.* waiting for a save"),
                ("import later; return later.word", "No module named 'later'"),
            ):
                dev.save("helper.py", helper(body))
                dev.expect(shown, 30)
            dev.save("later.py", "word = 'mended'")
            dev.expect(r"\| woken False\n(.*\n)*.*done, no writes \(mended\)", 30)
            assert dev.second("kubereactor dead list -o json").strip() == "[]"

            dev.edit("a.yaml", "size: 1", "size: 1, colour: red")
            dev.expect("a.yaml:1: cannot apply Gadget a: .*colour")
            dev.edit("gadgets.py", "size: int", "size: int\n    colour: str = ''")
            dev.expect('looking spec={"colour": "red", "size": 1}', 30)
            dev.save("a.yaml", "")
            dev.expect("a.yaml: there is no object to apply", 30)
            dev.stop(signal.SIGTERM)
        assert users_cluster.requests == []


WRITER = """\
from pydantic import BaseModel
from bus import Reactor

class Spec(BaseModel):
    size: int

reactor = Reactor("writer")
reactor.defines("GROUP/v1", "Gadget", spec=Spec)
reactor.writes("v1", "ConfigMap", "update")

@reactor.on("v1", "ConfigMap")
async def write(event, ctx):
    await ctx.update(await ctx.live(), {"data": {"seen": "yes"}})
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_armed", [False, True])
def test_a_real_cluster_is_changed_only_when_asked(tmp_path, stack, is_armed):
    config = stack.api.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": stack.namespace}}
    )
    group = f"{stack.prefix}.test"
    files = {
        "writer.py": WRITER.replace("GROUP", group),
        "b.yaml": f"{{apiVersion: v1, kind: Secret, metadata: {{name: b, namespace: {stack.namespace}}}}}",
    }
    line = f"kubereactor dev writer.py -f b.yaml --cluster {'--no-dry-run' * is_armed}"
    with Terminal(line, tmp_path, stack.env, files) as dev:
        dev.expect(f'\n  {"" if is_armed else "would "}update ConfigMap .*/a\n    \\+ data.seen: "yes"')
        if is_armed:
            dev.expect("applied Secret")
        assert "ConfigMap" in dev.second(f"kubereactor why cm {stack.namespace}/a")
        address = dev.expect(r"NATS_URL=nats://dev:\w{48}@(\S+)")[1]
        assert "authorization violation" in stack.cli("status", env={"NATS_URL": address}).stderr.lower()
        dev.stop(signal.SIGINT)
    changes = (
        stack.api.refresh(config).get("data"),
        stack.api.get("v1", "Secret", "b", stack.namespace),
        stack.api.get("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"gadgets.{group}"),
    )
    assert [bool(each) for each in changes] == [is_armed] * 3
    assert "no bridge or reactor has run" in stack.cli("status").stderr


HOOKED = """\
from bus import Reactor, Reject

reactor = Reactor("hooked")

@reactor.on_webhook("alerts")
async def alert(event, ctx):
    raise Reject("not yet")
"""


@pytest.mark.slow
def test_the_printed_curl_line_reaches_the_handler_and_a_save_replays_its_dead_letter(tmp_path, stack):
    if not shutil.which("curl"):
        lacking("curl is not installed")
    with Terminal("kubereactor dev hooked.py --cluster", tmp_path, stack.env, {"hooked.py": HOOKED}) as dev:
        dev.second(dev.expect("curl .*")[0] + " --fail-with-body")
        dev.expect("alert .*: dead: hooked.py:7: not yet")
        dev.edit("hooked.py", 'raise Reject("not yet")', "print('got', event.object)")
        dev.expect(r"\| got {}\n.*alert .*: done")
        dev.stop(signal.SIGINT)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["absent.py"], "absent.py: no such file"),
        (["absent"], "expected a file.py"),
        (["a.py", "-f", "absent.yaml"], "absent.yaml: no such file"),
        (["a.py", "-f", "-"], "stdin cannot be read again"),
        (["a.py", "--cluster"], "--cluster needs KUBECONFIG"),
        (["a.py", "--cluster", "--controllers"], "--controllers is for the sandbox"),
    ],
)
def test_a_wrong_command_line_is_refused(tmp_path, args, cause):
    (tmp_path / "a.py").touch()
    env = clean_environment({"KUBECONFIG": ""})
    done = subprocess.run([*KUBEREACTOR, "dev", *args], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 2
    assert cause in done.stderr
