"""What a handler sends arrives as it was given, and neither a secret nor the mask goes where it must not."""

import base64

import pytest

from bus import Reactor

PASSWORD, MASK = "kX9q2LmZ71wRtb4", "***masked***"
SECRET = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"pass": PASSWORD}}
CONFIG = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}
URL = "https://db.example.test/users"


@pytest.fixture
def after_reading_the_secret(harness):
    def run(effect):
        reactor = Reactor("test")
        reactor.reads("v1", "Secret")
        reactor.writes("v1", "ConfigMap", "status")

        @reactor.on("v1", "ConfigMap")
        async def handle(event, ctx):
            await ctx.get("v1", "Secret", "db", "default")
            await effect(ctx)

        world = harness(reactor, [SECRET])
        return world, world.deliver(CONFIG)

    return run


@pytest.mark.parametrize(
    "effect",
    [
        lambda ctx: ctx.emit("a", {"dsn": f"db/{PASSWORD}"}, id="1"),
        lambda ctx: ctx.emit("a", {}, id=f"rotated-{PASSWORD}"),
        lambda ctx: ctx.state.set("last", [PASSWORD], replaces=None),
        lambda ctx: ctx.state.set(f"seen/{PASSWORD}", True, replaces=None),
    ],
)
def test_a_secret_that_was_read_is_not_put_on_the_bus(after_reading_the_secret, effect):
    world, result = after_reading_the_secret(effect)
    assert (result.outcome, result.writes, world.state) == ("rejected", [], {})
    assert "a secret that this attempt has read" in result.error
    assert PASSWORD not in result.error + result.traceback


def test_an_emitted_payload_is_sent_as_given_and_shown_masked(after_reading_the_secret):
    payload = {"nextPageToken": "abcd1234efgh", "text": "Invalid password: 5 attempts"}
    [write] = after_reading_the_secret(lambda ctx: ctx.emit("a", payload, id="1"))[1].writes
    assert write.body == payload
    assert "abcd1234efgh" not in write.diff


def test_a_condition_whose_message_quotes_a_secret_is_set_without_it(after_reading_the_secret):
    async def effect(ctx):
        await ctx.condition(await ctx.live(), "Ready", False, reason="Refused", message=f"bad {PASSWORD}")

    world, _ = after_reading_the_secret(effect)
    assert world.get("v1", "ConfigMap", "a")["status"]["conditions"][0]["message"] == "bad (hidden)"


@pytest.mark.parametrize(
    "request_",
    [
        {"json": {"user": {"password": MASK}}},
        {"body": "password=%2A%2A%2Amasked%2A%2A%2A"},
        {"body": b"\xff" + MASK.encode()},
        {"headers": {"Authorization": f"Bearer {MASK}"}},
        {"headers": {"Authorization": "Basic " + base64.b64encode(f"ada:{MASK}".encode()).decode()}},
        {"url": f"{URL}?token={MASK}", "method": "GET"},
    ],
)
def test_a_request_that_holds_the_mask_is_not_sent(after_reading_the_secret, request_):
    _, result = after_reading_the_secret(lambda ctx: ctx.http(**{"method": "PUT", "url": URL} | request_))
    assert (result.outcome, result.writes, result.requests) == ("rejected", [], [])
    assert "holds a masked value" in result.error


def test_a_token_from_a_reply_is_masked_in_errors_and_may_be_stored(harness):
    reactor = Reactor("test")

    @reactor.on("v1", "ConfigMap")
    async def handle(event, ctx):
        token = (await ctx.http("GET", URL)).json()["access_token"]
        await ctx.state.set("page", token, replaces=None)
        raise ValueError(f"they did not like {token}")

    world = harness(reactor)
    world.reply("GET", URL, json={"access_token": PASSWORD})
    result = world.deliver(CONFIG)
    assert f"they did not like {MASK}" in result.error
    assert PASSWORD not in result.error + result.traceback
    assert world.state == {"page": PASSWORD}
