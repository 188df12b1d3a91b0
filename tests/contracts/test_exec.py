"""`ctx.exec` in the harness and through a real API server. tests/node has it under a real kubelet."""

import asyncio
import base64

import msgspec
import pytest

from bus import ExecResult, Reactor
from bus.api.bound import BoundReactor
from bus.attempt.run import Attempt
from bus.backends.fake.deliveries import object_event
from bus.backends.preview.dry_run import DryRun
from bus.manifests.roles import rules_for
from bus.model import envelope
from bus.model.errors import ExecFailed, surely_failed
from bus.model.settings import CoreSettings
from bus.sandbox import wait_until
from bus.testing import Harness, verify
from tests.contracts.backends import live_backend
from tests.kubelet import Kubelet

PASSWORD = "correct-horse"


def pod_with(*containers, **spec):
    spec["containers"] = [{"name": name, "image": "a"} for name in containers]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "db"}, "spec": spec}


def running(body):
    reactor = Reactor("flusher")
    reactor.writes("v1", "Pod", "exec")
    reactor.reads("v1", "Secret", "get")

    @reactor.on("v1", "Pod", only=[])
    async def flush(event, ctx):
        ctx.explain(repr(await body(event, ctx, await ctx.live())))

    return reactor


def attempt(runner, backend, bound, pod):
    event = msgspec.json.encode(object_event(envelope.CHANGED, pod))
    return runner.run(Attempt(bound, backend, bound.routes[0], event).run(woken=False, parent=None))


def test_a_real_api_server_passes_commands_on(stack):
    options = {}

    async def body(event, ctx, pod):
        if options.pop("replaced", False):
            stack.api.request(
                "DELETE", stack.api.path("v1", "Pod", "db", stack.namespace) + "?gracePeriodSeconds=0"
            )
            stack.api.create(wanted)
        return await ctx.exec(pod, ["echo", "a b&c=☃", ""], **options)

    bound = BoundReactor(running(body), CoreSettings())
    with (
        Kubelet(stack.box) as kubelet,
        asyncio.Runner() as runner,
        live_backend(runner, stack, bound) as live,
    ):
        wanted = pod_with("db", nodeName=kubelet.node) | {
            "metadata": {"name": "db", "namespace": stack.namespace}
        }
        pod = stack.api.create(wanted)

        def run(backend=live, **given):
            options.clear()
            options.update(given)
            return attempt(runner, backend, bound, pod)

        kubelet.answer_exec = lambda *_: (3, "the long end", "no")
        assert run(max_bytes=3).explanation == repr(ExecResult(3, "end", "no", truncated=True))
        assert kubelet.commands == [("db", "db", ["echo", "a b&c=☃", ""])]

        dry = run(DryRun(live, bound.name))
        assert (dry.explanation, len(dry.writes), len(kubelet.commands)) == (repr(ExecResult()), 1, 1)
        read = run(DryRun(live, bound.name), read_only=True)
        assert (read.explanation, read.writes) == (repr(ExecResult(3, "the long end", "no")), [])

        kubelet.answer_exec = lambda *_: None
        lost = run()
        assert (lost.outcome, lost.can_pass, len(lost.writes)) == ("failed", True, 1)
        assert "the connection was lost before echo in Pod" in lost.error

        assert (run(replaced=True).outcome, len(kubelet.commands)) == ("conflict", 3)

        kubelet.answer_exec, pod = lambda *_: ..., stack.api.refresh(wanted)
        # Under load, the time can run out before the command has started.
        slow = wait_until(lambda: (each := run(timeout=0.5)).outcome == "rejected" and each, "a dead letter")
        assert (slow.can_pass, len(slow.writes), "may still be running" in slow.error) == (False, 1, True)
        slow = run(timeout=0.5, read_only=True)
        assert (slow.outcome, slow.can_pass) == ("failed", True)


def test_a_command_without_an_exit_code_counts_towards_the_cap():
    assert not surely_failed(ExecFailed("the connection was lost"))


def test_the_role_allows_exec_and_nothing_that_edits_a_pod():
    access = BoundReactor(running(None), CoreSettings()).declaration().access
    rules = {(*each["resources"], *each["verbs"]) for each in rules_for(access)}
    assert rules == {("pods", "secrets", "get"), ("pods/exec", "create", "get")}


def test_the_command_is_recorded_without_secrets():
    async def body(event, ctx, pod):
        secret = await ctx.get("v1", "Secret", "db", "default")
        password = base64.b64decode(secret["data"]["password"]).decode()
        command = ["mysql", f"-p{password}", "--token", "sesame", "Zq8xK2mP9vLw4Rt7", "-e", "FLUSH TABLES"]
        await ctx.exec(pod, command, stdin=password, destructive="it locks the tables")

    data = {"password": base64.b64encode(PASSWORD.encode()).decode()}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "data": data}
    [write] = Harness(running(body), [secret]).deliver(pod_with("db")).writes
    assert (write.verb, write.name, write.reason) == ("exec", "db", "it locks the tables")
    assert "mysql" in write.diff and "FLUSH TABLES" in write.diff and "13 bytes" in write.diff
    assert not [each for each in (PASSWORD, "sesame", "Zq8x") if each in write.diff]


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        ("ok", ExecResult(0, "ok")),
        (ExecResult(1, stderr="no"), ExecResult(1, "", "no")),
        ({"code": 2}, ExecResult(2)),
        (lambda pod, command, stdin: f"{pod} {command[1]} {stdin}", ExecResult(0, "db -n hi")),
    ],
)
def test_a_stub_answers(answer, result):
    world = Harness(
        running(lambda event, ctx, _: ctx.exec(event.object, ["cat", "-n"], stdin="hi", read_only=True))
    )
    world.stub("exec cat", answer)
    delivered = world.deliver(pod_with("db"))
    assert (delivered.explanation, delivered.writes) == (repr(result), [])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda event, ctx, pod: ctx.exec(pod, "ls -l"), "runs no shell"),
        (lambda event, ctx, pod: ctx.exec(pod, ["sleep", 1]), "a list of texts"),
        (lambda event, ctx, pod: ctx.exec(pod, ["ls"]), "several containers: give one of db, proxy"),
        (lambda event, ctx, pod: ctx.exec(pod, ["ls"], container="web"), "has no container 'web'"),
        (lambda event, ctx, pod: ctx.exec(event.object, ["ls"]), "only what was read live"),
        (lambda event, ctx, pod: ctx.exec(pod, ["ls"], timeout=0), "above zero"),
        (lambda event, ctx, pod: ctx.exec(pod, ["ls"], container="db", stdin="***masked***"), "masked value"),
        (lambda event, ctx, pod: ctx.exec(pod, ["ls"], read_only=True, destructive="x"), "both"),
    ],
)
def test_a_wrong_call_is_rejected_with_its_cause(body, cause):
    result = Harness(running(body)).deliver(pod_with("db", "proxy"))
    assert (result.outcome, result.writes) == ("rejected", []) and cause in result.error


def test_verify_finds_a_command_that_is_not_safe_to_repeat():
    def story(world):
        lines = []
        world.stub("exec append", lambda *_: lines.append("a line"))
        world.deliver(pod_with("db"))
        return lines

    with pytest.raises(AssertionError, match="exec append in Pod default/db"):
        verify(running(lambda event, ctx, pod: ctx.exec(pod, ["append"])), story)
