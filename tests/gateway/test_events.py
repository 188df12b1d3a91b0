"""What is stored for a request."""

import gzip
import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.gateway.credentials import Secrets
from bus.gateway.events import DEEPEST, event_of
from bus.gateway.refusal import Refusal
from bus.model import envelope
from bus.model.masking import MASK
from tests.gateway.sending import SECRET

STRUCTURED = {"content-type": "Application/CloudEvents+JSON; charset=utf-8"}
ORDER = {"specversion": "1.0", "id": "7", "source": "/shop", "type": "order"}
BINARY = {f"ce-{name}": value for name, value in ORDER.items()}
GZIP = {"content-encoding": "gzip"}
PARENT = f"00-{'a' * 32}-{'b' * 16}-01"
LARGEST_BODY = 256 * 1024


def stored(body, headers=(), secrets=(SECRET,)):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    data = msgspec.json.encode(event_of("web/in", dict(headers), body, Secrets(secrets), LARGEST_BODY))
    envelope.decode(data)
    return json.loads(data)


def nested(depth):
    return b"[" * depth + b"]" * depth


def text_of(size):
    return b'"' + b"a" * (size - 2) + b'"'


@pytest.mark.parametrize("body", [{"a": [1, 2.5, None, True, "é"]}, [], "text", 2**70, None, ORDER])
def test_plain_json_is_the_data_under_a_new_id(body):
    first, second = stored(body), stored(body)
    assert (first["type"], first["source"], first.get("data")) == (
        "kubereactor.webhook",
        "/hooks/web/in",
        body,
    )
    assert first["id"] != second["id"]


@pytest.mark.parametrize("header", ["idempotency-key", "x-github-delivery", "x-gitea-delivery", "webhook-id"])
def test_the_sender_can_give_the_id(header):
    assert stored({}, {header: "a.b *>"})["id"] == "a.b *>"
    assert stored({}, {header: ""})["id"]


def test_githubs_kind_of_event_is_the_type():
    assert stored({}, {"x-github-event": "pull_request"})["type"] == "com.github.pull_request"


def test_both_modes_of_a_cloud_event_keep_its_attributes_and_no_extension():
    kept = ORDER | {"subject": "a b", "time": "2026-01-05T10:00:00.123456789Z", "traceparent": PARENT}
    sent = kept | {
        "reference": "true",
        "finalstateunknown": "true",
        "formatversion": "9",
        "kubereactortick": "x",
    }
    wanted = kept | {"datacontenttype": "application/json", "formatversion": 1, "data": {"total": 7}}
    assert stored(sent | {"data": {"total": 7}}, STRUCTURED | {"idempotency-key": "other"}) == wanted
    headers = {f"ce-{name}": value.replace(" ", "%20") for name, value in sent.items()}
    assert stored({"total": 7}, headers | {"content-type": "application/json"}) == wanted


def test_a_cloud_event_may_hold_text_or_nothing():
    assert stored(b"hello", BINARY | {"content-type": "text/plain"})["data"] == "hello"
    assert stored(b"", BINARY).get("data") is None


@pytest.mark.parametrize("parent", ["", "junk", PARENT + "0", PARENT.replace("a", "0"), "\udcff"])
def test_a_broken_traceparent_is_dropped(parent):
    assert "traceparent" not in stored({}, {"traceparent": parent})


def test_the_body_is_stored_as_sent():
    body = b'{"secretId": "a", "password": "hunter2", "text": "Invalid password: 5 attempts", "price": 1.10}'
    assert bytes(event_of("web/in", {}, body, Secrets([SECRET]), LARGEST_BODY).data) == body
    assert stored(ORDER | {"subject": "token=1"}, STRUCTURED)["subject"] == "token=1"


@pytest.mark.parametrize("body", [f'{{"a": "{SECRET}", "a": 1}}', f'{{"a": "\\u0063{SECRET[1:]}"}}'])
def test_the_hooks_secret_is_found_however_the_json_spells_it(body):
    assert SECRET[1:].encode() not in bytes(
        event_of("web/in", {}, body.encode(), Secrets([SECRET]), LARGEST_BODY).data
    )


def test_ids_that_look_like_secrets_stay_apart():
    assert (
        stored({}, {"idempotency-key": "token=1"})["id"] != stored({}, {"idempotency-key": "token=2"})["id"]
    )


@pytest.mark.parametrize("secret", [SECRET, "8675309", "xyz", 'quo"te', "pâté-en-croûte"])
def test_the_hooks_secret_is_nowhere(secret):
    data = {secret: [f"({secret})"], "metadata": {"name": secret}, "n": 8675309}
    attributes = dict.fromkeys(("id", "source", "type", "subject"), f"x{secret}")
    for body, headers in (
        (ORDER | attributes | {"data": data}, STRUCTURED),
        (data, {"idempotency-key": secret, "x-github-event": secret}),
    ):
        event = stored(body, headers, [secret, "8675309"])
        assert event["data"] == {MASK: [f"({MASK})"], "metadata": {"name": MASK}, "n": MASK}
        assert secret not in repr(event)


def test_nor_is_it_in_a_trace_or_an_error():
    assert "traceparent" not in stored({}, {"traceparent": PARENT}, ["a" * 32])
    with pytest.raises(Refusal, match="specversion is") as refused:
        stored(ORDER | {"specversion": SECRET}, STRUCTURED)
    assert SECRET not in str(refused.value)


def test_the_limits_themselves_are_allowed():
    assert stored(nested(DEEPEST))["data"] == json.loads(nested(DEEPEST))
    assert len(stored(gzip.compress(text_of(LARGEST_BODY)), GZIP)["data"]) == LARGEST_BODY - 2


REFUSED = [
    (b"", {}, 400, "not JSON"),
    (b"payload=%7B%7D", {}, 400, "not JSON"),
    (b'"\xff"', {}, 400, "not JSON"),
    (b'"\\ud800"', {}, 400, "not JSON"),
    (b"[NaN]", {}, 400, "not JSON"),
    (b"1e999", {}, 400, "not JSON"),
    (b"9" * 100_000, {}, 400, "not JSON"),
    (nested(DEEPEST + 1), {}, 400, "nested"),
    (nested(100_000), {}, 400, "nested"),
    (nested(100_000), BINARY | {"content-type": "application/json"}, 400, "not the JSON"),
    (b'{"data":' + nested(100_000) + b"}", STRUCTURED, 400, "not a CloudEvent"),
    (gzip.compress(text_of(LARGEST_BODY + 1)), GZIP, 413, "unpacked"),
    (gzip.compress(b"{}")[:-3], GZIP, 400, "gzip"),
    (b"{}", GZIP, 400, "gzip"),
    (b"{}", {"content-encoding": "br"}, 415, "gzip"),
    (b'"' * 200_000, BINARY | {"content-type": "text/plain"}, 413, "as JSON"),
    ({}, {"idempotency-key": "a" * 1025}, 400, "id must be"),
    ({}, {"idempotency-key": "\udcff"}, 400, "id must be"),
    ({}, BINARY | {"ce-id": "%FF"}, 400, "id"),
    ({}, BINARY | {"ce-id": "\udcff"}, 400, "id"),
    ({}, {"ce-specversion": "1.0"}, 400, "missing"),
    (ORDER | {"id": ""}, STRUCTURED, 400, "id must be"),
    (ORDER | {"source": "a\nb"}, STRUCTURED, 400, "source must be"),
    (ORDER | {"time": "noon"}, STRUCTURED, 400, "time must be"),
    (ORDER | {"specversion": "0.3"}, STRUCTURED, 400, "specversion"),
    (ORDER | {"type": envelope.DELETED}, STRUCTURED, 400, "reserved"),
    (ORDER | {"source": "/kubereactor/recycling"}, STRUCTURED, 400, "reserved"),
    (ORDER | {"type": envelope.CHANGED, "formatversion": 2}, STRUCTURED, 400, "reserved"),
    ([ORDER], {"content-type": "application/cloudevents-batch+json"}, 415, "one CloudEvent"),
    (b"\x00\x01", BINARY | {"content-type": "image/png"}, 415, "masked"),
]


@pytest.mark.parametrize(("body", "headers", "status", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_what_is_refused(body, headers, status, cause):
    with pytest.raises(Refusal, match=cause) as refused:
        stored(body, headers)
    assert refused.value.status == status


NAMES = ["id", "type", "source", "subject", "time", "traceparent", "data", "data_base64", "datacontenttype"]
ODD = st.text(st.characters() | st.sampled_from('%"\udcff'), max_size=6) | st.just(SECRET)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.sampled_from(NAMES), ODD, max_size=2), st.booleans())
def test_odd_attributes_are_stored_clean_or_refused(attributes, is_binary):
    headers = BINARY | {f"ce-{name}": value for name, value in attributes.items()}
    try:
        result = stored({}, headers) if is_binary else stored(ORDER | attributes, STRUCTURED)
    except Refusal as refusal:
        result = str(refusal)
    assert SECRET not in repr(result)
