"""CloudEvents from other senders, as the `cloudevents` package and the NATS binding write them."""

import json

import msgspec
import pytest
from cloudevents.core.bindings import http
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

from bus.model import envelope

FOREIGN = {"specversion": "1.0", "id": "1", "source": "/shop", "type": "com.example.order"}
HEADERS = {f"ce-{name}": value for name, value in FOREIGN.items()}
OURS = FOREIGN | {"type": envelope.CHANGED}


def decode(event):
    return envelope.decode(json.dumps(event).encode())


def in_structured_mode(event):
    return envelope.structured(JSONFormat().write(event), {"Content-Type": envelope.CONTENT_TYPE})


def in_binary_mode(event):
    """The package has no NATS binding. Its HTTP one differs only in the header for the content type."""
    message = http.to_binary(event, JSONFormat())
    headers = {name.replace("content-type", "ce-datacontenttype"): v for name, v in message.headers.items()}
    return envelope.structured(message.body, headers)


@pytest.mark.parametrize("send", [in_structured_mode, in_binary_mode])
@pytest.mark.parametrize(
    ("content_type", "data", "payload"),
    [
        ("application/json", {"a": "é"}, {"a": "é"}),
        ("application/json", b'{"a": 1}', {"a": 1}),
        ("Application/Vnd.Shop+JSON; charset=utf-8", b"[1]", [1]),
        ("application/json", None, None),
        (None, {"a": 1}, {"a": 1}),
        (None, b"\xff\x00", b"\xff\x00"),
        ("text/plain", '{"a": "é"}', '{"a": "é"}'),
        ("application/xml; charset=UTF-8", "<é/>".encode(), "<é/>"),
        ("text/plain; charset=utf-16-le", b"a\x00", b"a\x00"),
        ("text/plain", b"\xe9", b"\xe9"),
        ("application/octet-stream", b"123", b"123"),
    ],
)
def test_content_arrives_by_its_type(send, content_type, data, payload):
    attributes = (
        FOREIGN | {"id": 'Euro € "100%"'} | ({"datacontenttype": content_type} if content_type else {})
    )
    event = envelope.decode(send(CloudEvent(attributes, data)))
    assert (event.id, event.type, event.payload()) == (attributes["id"], FOREIGN["type"], payload)
    assert envelope.decode(msgspec.json.encode(event)).payload() == payload


@pytest.mark.parametrize("name", ["reference", "finalstateunknown", "formatversion"])
@pytest.mark.parametrize("value", ["order-7", True, 99, 1.5, None, {"a": []}])
def test_a_foreign_attribute_that_shares_a_name_with_ours_means_nothing(name, value):
    binary = envelope.structured(b"7", HEADERS | {f"ce-{name}": str(value)})
    for event in (decode(FOREIGN | {name: value, "data": 7}), envelope.decode(binary)):
        assert (event.payload(), event.reference, event.finalstateunknown) == (7, False, False)


def test_on_our_own_events_those_attributes_count():
    assert decode(OURS | {"reference": True, "finalstateunknown": None}).reference
    headers = HEADERS | {"ce-type": envelope.CHANGED, "ce-reference": "true", "ce-formatversion": "1"}
    assert envelope.decode(envelope.structured(b"{}", headers)).reference
    with pytest.raises(ValueError, match="reference"):
        decode(OURS | {"reference": "yes"})
    for newer in (OURS | {"id": ["reshaped"]}, FOREIGN | {"source": "/kubereactor/reporting"}):
        with pytest.raises(envelope.NewerFormat):
            decode(newer | {"formatversion": 2})


def test_our_events_carry_the_time_in_milliseconds(monkeypatch):
    for nanoseconds, text in ((1_007_900_000, "00:00:01.007"), (61_999_999_999, "00:01:01.999")):
        monkeypatch.setattr("time.time_ns", lambda value=nanoseconds: value)
        assert envelope.new("a", "1", "/b", b"1").time == f"1970-01-01T{text}+00:00"


def test_header_names_have_any_case_and_values_may_be_quoted():
    headers = {name.title(): value for name, value in HEADERS.items()}
    headers |= {"Ce-Id": r'"a \"b\" %2541"', "Content-Type": "text/plain", "ce-data": "forged"}
    event = envelope.decode(envelope.structured(b"1", headers))
    assert (event.id, event.payload()) == ('a "b" %41', "1")


@pytest.mark.parametrize(
    "headers",
    [
        None,
        {},
        {"Nats-Msg-Id": "1"},
        HEADERS,
        HEADERS | {"ce-id": "2", "content-type": envelope.CONTENT_TYPE},
    ],
)
def test_a_structured_event_is_passed_on_as_it_is(headers):
    data = json.dumps(FOREIGN).encode()
    assert envelope.structured(data, headers) is data


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (b"{", HEADERS | {"ce-datacontenttype": "application/json"}, "not the JSON"),
        (b'"\xff"', HEADERS | {"ce-datacontenttype": "application/json"}, "not the JSON"),
        (b"[" * 100_000, HEADERS | {"ce-datacontenttype": "application/json"}, "not the JSON"),
        (b"1", HEADERS | {"ce-id": "%C0%A0"}, r"\$.id"),
        (b"1", {"ce-specversion": "1.0"}, "missing required field"),
        (b"1", HEADERS | {"ce-specversion": "0.3"}, "specversion"),
        (json.dumps(FOREIGN | {"data_base64": "!"}).encode(), None, "base64"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_message_is_refused_with_its_cause(body, headers, cause):
    data = envelope.structured(body, headers)
    with pytest.raises(ValueError, match=cause):
        envelope.decode(data)
