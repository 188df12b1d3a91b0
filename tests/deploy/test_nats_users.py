"""What each user of the bundled NATS may do, tried with a bare client and with the commands."""

import asyncio
import contextlib
import json

import nats
import pytest

from bus.sandbox import Sandbox, wait_until
from tests.deploy.generated import ROOT
from tests.deploy.install import NAMESPACE, install, kubectl
from tests.deploy.pods import Node

AS_THE_BRIDGE = [
    "kubereactor.event.watch.namespace.name.uid",
    "kubereactor.control.cluster",
    "kubereactor.control.leader",
    "kubereactor.control.report",
]
DESTROYING = [
    f"$JS.API.STREAM.{operation}.kubereactor_{stream}"
    for operation in ("DELETE", "PURGE", "UPDATE", "MSG.DELETE")
    for stream in ("event", "audit")
]
AS_THE_GATEWAY = ["kubereactor.emit._hook.website.alerts.id", "kubereactor.signed.hook.digest"]
AS_A_REACTOR = ["kubereactor.emit.type.id", "kubereactor.inbox.x.y", "kubereactor.control.reactor.x"]
READING = ["$JS.API.STREAM.MSG.GET.kubereactor_event", "$JS.API.CONSUMER.CREATE.kubereactor_event.a.b"]
STEERING = [
    "kubereactor.control.paused.termination",
    "kubereactor.control.answer.termination.0123456789abcdef",
]


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("users")
    with Sandbox() as box, Node(box, folder / "node") as own:
        install(box, folder)
        # As in an install from before there was a gateway.
        kubectl(box, "-n", NAMESPACE, "delete", "secret", "nats-gateway")
        own.start_nats()
        # The reactor comes first, so it has to create the streams.
        for name in ("reporting", "bridge"):
            own.start(name).wait_until_ready()
        yield own


def test_each_write_is_synced_before_it_is_acknowledged(node):
    assert json.loads(node.pods[0].get("/varz", "monitor")[1])["jetstream"]["config"]["sync_always"] is True


def refused(node, user, action, subjects):
    """Those of the subjects that the server would not let this user publish or subscribe to."""
    env, errors = node.credentials(user), []

    async def note(error):
        errors.append(str(error))

    async def attempt():
        client = await nats.connect(env["NATS_URL"], user=user, password=env["NATS_PASSWORD"], error_cb=note)
        for subject in subjects:
            await getattr(client, action)(subject)
        # The first flush may overtake the client's own buffer.
        for _ in range(2):
            await client.flush(timeout=30)
        await client.close()

    asyncio.run(attempt())
    return [subject for subject in subjects if any(f'"{subject.lower()}"' in error for error in errors)]


@pytest.mark.parametrize(
    ("user", "allowed", "forbidden"),
    [
        ("reactor", "$JS.API.STREAM.INFO.kubereactor_event", AS_THE_BRIDGE + DESTROYING + STEERING),
        ("reactor", "kubereactor.emit.type.id", AS_THE_GATEWAY),
        ("tester", "kubereactor.ping", AS_THE_GATEWAY),
        ("tester", "kubereactor.test.x", AS_THE_BRIDGE + DESTROYING + STEERING + AS_A_REACTOR + READING),
        ("operator", "$JS.API.STREAM.NAMES", AS_THE_BRIDGE[:1]),
    ],
)
def test_what_a_user_may_publish(node, user, allowed, forbidden):
    assert refused(node, user, "publish", [allowed, *forbidden]) == forbidden


@pytest.mark.parametrize("user", ["reactor", "tester"])
def test_a_user_hears_only_its_own_replies(node, user):
    others = [">", "_INBOX.>", "_INBOX.bridge.>", "_INBOX.operator.>", "kubereactor.event.>"]
    assert refused(node, user, "subscribe", [f"_INBOX.{user}.a", *others]) == others


@pytest.mark.parametrize(
    ("name", "password"),
    [
        *(("operator", each) for each in (None, "wrong", "$OPERATOR_PASSWORD", "$(OPERATOR)")),
        *(("gateway", each) for each in ("", "$GATEWAY_PASSWORD", "$(GATEWAY)", "$(BRIDGE)$(OPERATOR)")),
    ],
)
def test_nobody_gets_in_without_the_password(node, name, password):
    async def attempt():
        client = nats.NATS()
        try:
            url, user = node.credentials("operator")["NATS_URL"], None if password is None else name
            await client.connect(url, user=user, password=password, allow_reconnect=False)
        finally:
            with contextlib.suppress(Exception):
                await client.close()

    with pytest.raises(nats.errors.Error, match="Authorization Violation"):
        asyncio.run(attempt())


@pytest.mark.slow
def test_a_tester_can_send_a_test_event_but_not_look_around(node):
    done = node.cli("tester", "publish", ROOT / "examples/events/reporting.yaml", "-o", "json")
    assert done.returncode == 0, done.stderr
    assert [answer["reactor"] for answer in json.loads(done.stdout)] == ["reporting"]
    for command in (["runs"], ["dead", "list"], ["pause", "reporting"]):
        done = node.cli("tester", *command)
        assert (done.returncode, "lacks a permission" in done.stderr) == (2, True)


def test_answers_go_to_an_inbox_and_never_into_a_stream(node):
    async def signed_in(user):
        env = node.credentials(user)
        password = env["NATS_PASSWORD"]
        return await nats.connect(
            env["NATS_URL"], user=user, password=password, inbox_prefix=f"_INBOX.{user}"
        )

    async def stored_answers():
        tester, operator = await signed_in("tester"), await signed_in("operator")
        for subject in ("kubereactor.ping", "kubereactor.test.reporting"):
            await tester.publish(subject, b"[]", reply="kubereactor.state.reporting.value.a")
            await tester.request(subject, b"[]", timeout=30)
        await asyncio.sleep(0.5)
        info = await operator.jetstream().stream_info("kubereactor_state")
        await asyncio.gather(tester.close(), operator.close())
        return info.state.messages

    assert asyncio.run(stored_answers()) == 0


@pytest.mark.slow
def test_an_operator_can_run_the_runbook(node):
    with contextlib.suppress(TimeoutError):
        wait_until(lambda: node.cli("operator", "status").returncode == 0, "a healthy status")
    status = json.loads(node.cli("operator", "status", "-o", "json").stdout)
    assert (status["bridges"], [each["replicas"] for each in status["reactors"]]) == (1, [1])
    for command in (
        "status",
        "status --plan",
        "pause reporting",
        "resume reporting",
        "dead list",
        "dead replay --all",
        "runs",
    ):
        done = node.cli("operator", *command.split())
        assert done.returncode == 0, done.stdout + done.stderr
