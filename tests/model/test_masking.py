import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.model import envelope
from bus.model.declarations import Watch
from bus.model.masking import MASK, Scrubber, masked

POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}}
KEYS = st.sampled_from(["password", "token", "name", "value", "secretName", "a"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
)


def on_the_bus(obj, **watch):
    return json.loads(envelope.public_json(Watch(obj["apiVersion"], obj["kind"], **watch), obj))


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({"password": "x"}, {"password": MASK}),
        ({"client-secret": "x", "apiKey": 12}, {"client-secret": MASK, "apiKey": 0}),
        ({"credentials": {"user": "u", "list": ["x"]}}, {"credentials": {"user": MASK, "list": [MASK]}}),
        ({"env": [{"name": "DB_PASSWORD", "value": "x"}]}, {"env": [{"name": "DB_PASSWORD", "value": MASK}]}),
        ({"args": ["--token", "x", "--port", "1"]}, {"args": ["--token", MASK, "--port", "1"]}),
        ({"args": ["--password=x"]}, {"args": [f"--password={MASK}"]}),
        ({"url": "postgres://me:x@db/a"}, {"url": f"postgres://me:{MASK}@db/a"}),
        ({"secret": {"secretName": "a", "defaultMode": 420}}, None),
        ({"secretKeyRef": {"name": "a", "key": "b"}, "imagePullSecrets": [{"name": "a"}]}, None),
        ({"automountServiceAccountToken": False, "tokenizer": "bert", "max_tokens": 5}, None),
    ],
)
def test_secret_values_are_masked_and_references_are_kept(spec, expected):
    assert on_the_bus(POD | {"spec": spec})["spec"] == (expected or spec)


def shape(value):
    if isinstance(value, dict):
        return {key: shape(item) for key, item in value.items()}
    return [shape(item) for item in value] if isinstance(value, list) else type(value)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(JSON)
def test_masking_keeps_shape_and_types_and_is_stable(value):
    once = masked(value)
    assert shape(once) == shape(value)
    assert masked(once) == once


def test_a_secret_is_metadata_only_whatever_is_declared():
    copies = {"kubectl.kubernetes.io/last-applied-configuration": "x", "some.tool/copy": '{"data": "x"}'}
    metadata = {"name": "a", "managedFields": [{}], "annotations": copies | {"note": "kept"}}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"a": "x"}}
    for only in (None, ("data",)):
        assert on_the_bus(secret, only=only) == {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "a", "annotations": {"note": "kept"}},
        }


def test_a_watch_of_named_fields_publishes_only_those():
    pod = POD | {"spec": {"a": 1, "b": {"c": 2, "d": 3}}, "status": {"phase": "Running"}}
    assert on_the_bus(pod, only=("spec.b.c", "spec.missing", "status")) == POD | {
        "spec": {"b": {"c": 2}},
        "status": {"phase": "Running"},
    }


def test_text_is_scrubbed_of_what_the_attempt_has_read():
    scrub = Scrubber(["from-a-setting"])
    scrub.saw({"kind": "Secret", "metadata": {}, "data": {"a": "c2VzYW1l"}})
    assert (
        scrub("sesame c2VzYW1l from-a-setting Bearer abcdefgh1 plain")
        == f"{MASK} {MASK} {MASK} Bearer {MASK} plain"
    )
