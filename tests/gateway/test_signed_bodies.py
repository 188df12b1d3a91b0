"""A signature covers only the body, so a body makes one event whatever its headers say."""

import concurrent.futures
import json

import pytest

from bus.jetstream.stream import Stream
from bus.sandbox import NatsServer
from tests.gateway.sending import BEARER, signed
from tests.gateway.test_serving import Running

PUSH = {"X-GitHub-Delivery": "d1", "X-GitHub-Event": "push"}
ORDER = {"specversion": "1.0", "id": "7", "source": "/shop", "type": "order"}
BINARY = {f"ce-{name}": value for name, value in ORDER.items()} | {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    folder = tmp_path_factory.mktemp("signed")
    with NatsServer(folder / "nats") as nats, Running(folder, nats) as running:
        yield running


@pytest.fixture
def body(gateway, request):
    """One that no other test sends. The log starts empty."""
    gateway.with_log(lambda log: log.purge(">"))
    return json.dumps(ORDER | {"data": request.node.name}).encode()


def send(gateway, body, headers):
    return gateway.post(body, signed(body) | headers)


@pytest.mark.parametrize(
    ("first", "again"),
    [
        (PUSH, PUSH | {"X-GitHub-Delivery": "d2"}),
        (PUSH, PUSH | {"X-GitHub-Event": "delete"}),
        (PUSH, PUSH | {"Idempotency-Key": "comes first"}),
        (PUSH, {}),
        ({}, PUSH),
        (PUSH, BINARY),
        ({"Content-Type": "application/cloudevents+json"}, {"Idempotency-Key": "7"}),
        *((BINARY, BINARY | {f"ce-{name}": "other"}) for name in ("id", "source", "type", "subject")),
        (BINARY, BINARY | {"ce-time": "2026-01-05T10:00:00Z"}),
        (BINARY, BINARY | {"Content-Type": "text/plain"}),
    ],
)
def test_other_headers_are_refused_with_the_reason(gateway, body, first, again):
    assert send(gateway, body, first).status == 202
    stored = gateway.events()
    for _ in range(2):
        answer = send(gateway, body, again)
        assert answer.status == 409
        assert "came before with another id, type" in answer.body["error"]
    assert len(stored) == 1 and gateway.events() == stored


@pytest.mark.parametrize("headers", [PUSH, BINARY, {"Content-Type": "application/cloudevents+json"}])
def test_a_redelivery_is_a_repeat_even_after_its_event_has_left_the_log(gateway, body, headers):
    retried = headers | {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01", "User-Agent": "another"}
    assert [send(gateway, body, each).body["repeat"] for each in (headers, retried)] == [False, True]
    gateway.with_log(lambda log: log.purge(">"))
    assert send(gateway, body, retried).body["repeat"] is True
    assert gateway.events() == []


def test_without_an_id_a_second_request_is_told_that_it_made_no_event(gateway, body):
    first, second = send(gateway, body, {}), send(gateway, body, {})
    assert (first.status, second.status) == (202, 409)
    assert f"already stored as the event {first.body['id']}" in second.body["error"]
    assert len(gateway.events()) == 1


@pytest.mark.parametrize("headers", [PUSH, {}])
def test_a_request_whose_event_was_not_stored_can_be_sent_again(gateway, body, headers):
    def set_largest(size):
        async def update(log):
            await log.api("STREAM.UPDATE", (await log.info())["config"] | {"max_msg_size": size})

        gateway.with_log(update)

    set_largest(10)
    try:
        assert send(gateway, body, headers).status == 503
    finally:
        set_largest(-1)
    assert send(gateway, body, headers).body["repeat"] is False
    assert len(gateway.events()) == 1


def test_of_requests_that_race_one_is_stored(gateway, body):
    with concurrent.futures.ThreadPoolExecutor(20) as pool:
        answers = pool.map(lambda number: send(gateway, body, {"Webhook-Id": str(number)}), range(20))
        assert sorted(each.status for each in answers) == [202] + [409] * 19
    assert len(gateway.events()) == 1


def test_a_token_may_send_one_body_as_often_as_it_likes(gateway, body):
    assert [gateway.post(body, BEARER).status for _ in range(2)] == [202, 202]
    assert len(gateway.events()) == 2


def test_a_lost_stream_is_made_again(gateway, body):
    async def delete(log):
        await Stream(log.connection, gateway.env["KUBEREACTOR_PREFIX"], "signed").api("STREAM.DELETE")

    assert send(gateway, body + b" ", {}).status == 202
    gateway.with_log(delete)
    assert [send(gateway, body, {"Webhook-Id": each}).status for each in "aab"] == [503, 202, 409]
