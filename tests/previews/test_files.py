"""What a capture keeps and hides, and that it survives being a file."""

import asyncio
import json

import msgspec
import pydantic
import pytest

from bus import Reactor, Settings
from bus.admin.trials.capture import as_file
from bus.backends.preview.redaction import redacted
from bus.files import read_bytes
from bus.model import captures, envelope
from bus.model.captures import Capture, Decision, Read
from bus.model.masking import Scrubber
from bus.model.stored import Write
from bus.testing import Harness

SECRET = "hunter2+/x"
MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "n", "uid": "u"}}
COPY = {"kubectl.kubernetes.io/last-applied-configuration": '{"stringData":{"k":"hunter2"}}'}
A_SECRET = {**MAP, "kind": "Secret", "data": {"k": "hunter2"}}


def capture_of(*reads, **fields):
    event = {"specversion": "1.0", "id": "1", "source": "/", "type": envelope.CHANGED, "data": MAP}
    given = {"format": 1, "reactor": "r", "handler": "h", "object": "a", "reproduces": True, "event": event}
    given |= {"decision": Decision(outcome="done"), "now": 1e9, "installed_at": 0, "reads": list(reads)}
    return Capture(**given | fields)


@pytest.mark.parametrize(
    ("read", "known"),
    [
        (Read("get", "a", A_SECRET), []),
        (Read("list", "a", [{**A_SECRET, "metadata": {"name": "a", "annotations": COPY}}]), []),
        (Read("http", "GET http://h/", {"status": 200, "json": {"items": [A_SECRET]}}), []),
        (Read("http", "GET http://h/", {"status": 200, "json": {"metadata": {"token": SECRET}}}), []),
        (Read("http", "GET http://h/", {"status": 200, "json": {SECRET: 1}}), [SECRET]),
        (Read("http", "GET http://h/", {"status": 200, "headers": {"x-api-key": SECRET}}), []),
        (Read("http", "GET http://h/?token=hunter2"), []),
        (Read("http", "GET http://me:hunter2@h/"), []),
        (Read("http", "GET http://h/hunter2%2B%2Fx"), [SECRET]),
        (Read("logs", "a", f"signed in with {SECRET}"), [SECRET]),
        (Read("state", "value api-token", {"value": SECRET, "expires": None}), []),
        (Read("state-list", "value", {"password": {"value": SECRET, "expires": None}}), []),
        (Read("call", "fetch", {"harmless": [SECRET]}), []),
        (Read("get", "a", {**MAP, "data": {"harmless": SECRET}}), [SECRET]),
    ],
)
def test_no_secret_is_kept(read, known):
    assert b"hunter2" not in msgspec.json.encode(redacted(capture_of(read), Scrubber(known), ()))


def test_a_secret_from_a_call_is_hidden_wherever_it_went_and_public_text_stays():
    decision = Decision(outcome="done", explanation=f"got {SECRET}")
    reads = [
        Read("call", "fetch", ["ConfigMap", 3, SECRET]),
        Read("http", f"GET http://h/{SECRET}"),
    ]
    found = redacted(capture_of(*reads, decision=decision), Scrubber(), ())
    assert b"hunter2" not in msgspec.json.encode(found)
    assert found.reads[0].answer[:2] == ["ConfigMap", 3]


@pytest.mark.parametrize("line_break", ["\u2029", "\x85"])
def test_odd_values_survive_the_file_and_an_editor(line_break):
    texts = [
        "",
        " a\n",
        "a\r\nb",
        "no",
        "1e3",
        "0o7",
        "1:30",
        "~",
        "2026-01-01",
        line_break,
        "a\u2028b\n",
        "\0\x1b",
    ]
    texts += ["\ufeff", "é😀", "---\n...\n", "a\n\n", "<<", "=", "\ta\n", "null", "#a", "a \nb", "x" * 300]
    values = [*texts, 1e20, 0.1, 1e-7, -1, 2**53, True, None, [], {}, dict.fromkeys(texts, 1)]
    capture = capture_of(Read("call", "odd", values))
    data = asyncio.run(as_file(capture))
    for saved in (data, b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"), data.decode().encode("utf-16")):
        (document,) = read_bytes(saved, "file")
        assert captures.unpacked(captures.packed(captures.from_document(document.value))) == capture


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"kind": "Pod"}, "not a file that"),
        ({"format": 2}, "upgrade"),
        ({"now": "today"}, "not a whole capture"),
        ({"reactor": "a b.>"}, "not a whole capture"),
        ({"reactor": "other"}, "of the reactor other"),
        ({"handler": "gone"}, "no handler named"),
        ({"event": {}}, "not a CloudEvent"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(tmp_path, change, cause):
    reactor = Reactor("r")

    @reactor.on("v1", "ConfigMap")
    async def h(event, ctx):
        pass

    (path := tmp_path / "c.json").write_text(json.dumps(captures.as_document(capture_of()) | change))
    with pytest.raises(ValueError, match=cause):
        Harness(reactor).replay(path)


def test_only_the_present_is_no_difference():
    def stamping(time, moment):
        write = Write("update", "Pod", "n", "a", diff=f'+ at: "1970-01-01T00:{time}Z"')
        return Decision(outcome="done", writes=[write], present=[(moment, moment)])

    assert stamping("01:00", 60).is_same_as(stamping("02:00", 120))
    assert not stamping("01:00", 60).is_same_as(stamping("02:00", 60))


@pytest.mark.parametrize(
    ("of", "is_answered"),
    [("GET http://h/path/***masked***", True), ("GET http://h/p***masked***", False)],
)
def test_a_crafted_capture_cannot_guess_a_url_or_a_secret_setting(tmp_path, of, is_answered):
    class Own(Settings):
        key: pydantic.SecretStr

    reactor = Reactor("r", settings=Own)

    @reactor.on("v1", "ConfigMap")
    async def h(event, ctx):
        key = ctx.settings.key.get_secret_value()
        ctx.explain(str(await ctx.state.get(key)))
        await ctx.http("GET", f"http://h/path/{key}")

    guess = Read("state", "value hun***masked***", {"value": 1, "expires": None})
    capture = capture_of(guess, Read("http", of, {"status": 200}))
    (path := tmp_path / "c.json").write_text(json.dumps(captures.as_document(capture)))
    result = Harness(reactor, settings={"key": "hunter2"}).replay(path, same=False)
    assert (result.outcome == "done", result.explanation) == (is_answered, "None")
