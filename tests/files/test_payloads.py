"""A payload is no manifest: `publish` and `emit` deliver it as the gateway would."""

import pytest

from bus.admin.trials import publish
from bus.files import read_json, read_value
from bus.gateway.credentials import Secrets
from bus.gateway.events import event_of
from bus.model import envelope
from bus.model.errors import UserError

NUMBERS = '{"a": 10.0, "id": 123456789012345678901234, "e": 1e3, "n": [-0.0, 7, "10.0"]}'
POD = '{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"priority": 1.0}}'


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "body").write_text(text)
        return str(tmp_path / "body")

    return save


@pytest.mark.parametrize(
    "body",
    [
        '[{"a": 1}, {"a": 2}]',
        '{"kind": "AlertList", "items": [{"a": 1}, {"a": 2}]}',
        '{"kind": "AlertList", "items": 3}',
        '{"apiVersion": "audit.k8s.io/v1", "kind": "EventList", "metadata": {}, "items": [{"verb": "get"}]}',
        r'["a", "\ud83d\ude00"]',
        "[]",
        '"text"',
        "10.0",
        NUMBERS,
    ],
)
def test_a_body_arrives_as_through_the_gateway(saved, body):
    expected = repr(event_of("web/in", {}, body.encode(), Secrets([]), 2**20).payload())
    given = publish.read_bodies([saved(body)], "web/in")
    assert ([repr(event.payload()) for event in given.events], given.problems) == ([expected], [])
    assert repr(read_value(saved(body))) == repr(read_json(body, "--data")) == expected


def test_numbers_are_kept_in_yaml_and_in_a_cloud_event(saved):
    assert repr(read_value(saved("a: 10.0\nb: 123456789012345678901234"))) == repr(
        {"a": 10.0, "b": 123456789012345678901234}
    )
    sent = '{"specversion": "1.0", "id": "1", "source": "/a", "type": "b", "data": [10.0]}'
    assert repr(publish.read([saved(sent)]).events[0].payload()) == "[10.0]"


def test_a_list_of_objects_beside_a_body_is_still_its_world(saved):
    given = publish.read_bodies([saved(f'{{"kind": "List", "items": [{POD}]}}\n[1]')], "web/in")
    assert [event.type for event in given.events] == [envelope.CHANGED, envelope.WEBHOOK]
    assert repr(given.events[0].payload()["spec"]) == "{'priority': 1}"


@pytest.mark.parametrize(
    ("data", "cause"),
    [("[" * 5000 + "]" * 5000, "100 levels"), ("[" * 101 + "]" * 101, "100 levels"), ("a: 1", "not JSON")],
    ids=["5000 levels", "101 levels", "YAML"],
)
def test_data_that_would_not_arrive_whole_is_refused(data, cause):
    with pytest.raises(UserError, match=cause):
        read_json(data, "--data")
