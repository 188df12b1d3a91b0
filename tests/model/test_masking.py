import gc
import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.model import diff, envelope
from bus.model.declarations import Watch
from bus.model.masking import MASK, Scrubber, masked, may_hold_secrets
from bus.model.objects import MAX_DEPTH, decode_json, merged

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
        ({"client-secret": "x", "apiKey": 12}, {"client-secret": MASK, "apiKey": MASK}),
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
    return [shape(item) for item in value] if isinstance(value, list) else None


def leaves(value):
    if isinstance(value, dict | list):
        return [
            leaf for item in (value.values() if isinstance(value, dict) else value) for leaf in leaves(item)
        ]
    return [value]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(JSON)
def test_masking_keeps_shape_changes_nothing_but_to_the_mask_and_is_stable(value):
    once = masked(value)
    assert shape(once) == shape(value)
    for before, after in zip(leaves(value), leaves(once), strict=True):
        assert MASK in str(after) or (type(after), after) == (type(before), before)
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


@pytest.mark.parametrize(
    "spec",
    [
        {"maxTokens": 4096, "tokenTTLSeconds": 3600, "maxToken": 8192, "tokensPerMinute": 100000},
        {"passwordMinLength": 12, "secretVersion": 20240101, "TOKEN_EXPIRY": 86400, "eos_token_id": 50256},
        {"costPerToken": 0.002, "tokenRefill": 50, "secrets": 3},
        {"credentials": {"port": 5432, "timeoutMs": 30000}, "tokens": [101, 2054]},
        {"params": [{"name": "TOKEN_TTL_SECONDS", "value": "3600"}], "args": ["--token-ttl", "3600"]},
        {"config": "maxTokens: 4096\ntokenTTLSeconds=3600"},
    ],
)
def test_quantities_arrive_as_they_are_in_events_and_emits_and_are_not_scrubbed_from_text(spec):
    assert on_the_bus(POD | {"spec": spec})["spec"] == spec
    scrub = Scrubber()
    scrub.saw(spec)
    assert scrub.data(spec) == spec
    assert scrub("4096 3600") == "4096 3600"


@pytest.mark.parametrize(
    "spec",
    [
        *({name: 123456} for name in ("password", "token", "rateLimitApiKey", "passwordProd", "secret2")),
        {"passwords": [123456]},
        {"credentials": {"pin": 123456}},
        {"tokens": {"alice": 123456}},
        {"passwords": {"max": "123456"}},
        {"name": "DB_PASSWORD", "value": 123456},
        {"tokenLimit": "x123456"},
        {"config": "password: 123456"},
    ],
)
def test_a_secret_number_becomes_the_text_mask(spec):
    shown = json.dumps(on_the_bus(POD | {"spec": spec}))
    assert MASK in shown
    assert "123456" not in shown


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\u0130\u0130 PassWord = 'A b' c", f"\u0130\u0130 PassWord = '{MASK}' c"),
        ('{"name": "API_KEY", "value": "x"}', f'{{"name": "API_KEY", "value": "{MASK}"}}'),
        ("Authorization: Basic YWJjOmRlZg==", f"Authorization: Basic {MASK}"),
        ("x" * 200 + " access-key=x", "x" * 200 + f" access-key={MASK}"),
        ("secretName: a, cupbearer abcdefghi", None),
    ],
)
def test_secrets_inside_text(text, expected):
    assert on_the_bus(POD | {"spec": {"a": text}})["spec"]["a"] == (expected or text)


def test_secrets_that_overlap_leave_no_part_behind():
    assert Scrubber(["abcdef", "defghi", "bcde"])("<abcdefghi> abcde") == f"<{MASK}> a{MASK}"


def test_text_that_resembles_too_many_secrets_is_masked_whole():
    scrub = Scrubber("a" * length + "b" for length in range(4, 1000))
    assert scrub("a" * 100_000) == MASK
    assert scrub("later aaaab") == f"later {MASK}"


def test_a_diff_shows_changes_in_order_and_masks_by_what_stands_beside_them():
    old = POD | {"spec": {"a": 1, "gone": [1], "env": {"name": "TOKEN", "value": "first"}, "b": "same"}}
    new = merged(old, {"spec": {"a": 2, "gone": None, "env": {"value": "second"}, "c": ["known", {}]}})
    assert diff.describe(old, new, Scrubber(["known"])).splitlines() == [
        "- spec.a: 1",
        "+ spec.a: 2",
        f'- spec.env.value: "{MASK}"',
        f'+ spec.env.value: "{MASK}"',
        f'+ spec.c[0]: "{MASK}"',
        "+ spec.c[1]: {}",
        "- spec.gone[0]: 1",
    ]
    secret = {"kind": "Secret", "metadata": {}, "data": {"a": "eA=="}}
    assert diff.describe(secret, merged(secret, {"data": {"b": "eQ=="}}), Scrubber()) == f'+ data.b: "{MASK}"'


def test_a_long_diff_is_cut_and_says_so():
    text = diff.describe(None, {"long": "x" * 20_000, "many": list(range(5000))}, Scrubber())
    assert text.startswith("+ long: [... 20000 characters ...]\n+ many[0]: 0\n")
    assert text.endswith("more changes ...]")
    assert len(text) <= 8192


def test_nesting_beyond_what_python_decodes_is_cut_off():
    value = decode_json(b'{"a":"]\\"[","b":' + b"[" * 200_000 + b"]" * 200_000 + b',"c":1}')
    assert json.dumps(value["b"]) == "[" * (MAX_DEPTH - 1) + "null" + "]" * (MAX_DEPTH - 1)
    assert (value["a"], value["c"]) == (']"[', 1)


def calls(action):
    """The number of Python and C functions that it calls."""
    events = []
    # A collection would add the calls of other tests' finalizers.
    gc.disable()
    sys.setprofile(lambda frame, event, arg: events.append(event))
    try:
        action()
    finally:
        sys.setprofile(None)
        gc.enable()
    return events.count("call") + events.count("c_call")


def write(old, patch, others=()):
    scrub = Scrubber()
    for obj in (old, *others):
        scrub.saw(json.dumps(obj, separators=(",", ":")).encode())
    new = merged(old, patch)
    return calls(lambda: diff.describe(old, new, scrub))


def test_the_work_of_an_update_grows_no_faster_than_its_passwords():
    def work(count):
        data = {f"password{n}": f"value-{n}" for n in range(count)}
        return write(POD | {"data": data}, {"data": dict.fromkeys(data, "another")})

    assert work(600) < 2.2 * work(300)


def test_a_write_with_no_secret_costs_the_same_for_an_object_of_any_size():
    small, large = (POD | {"spec": {f"k{n}": [n] for n in range(count)}} for count in (100, 5000))
    write(small, {"status": {"phase": "Done"}})  # fills the caches of names
    assert write(large, {"status": {"phase": "Done"}}) == write(small, {"status": {"phase": "Done"}}) < 300


def test_ordinary_pods_and_config_maps_are_not_walked():
    def work(variables):
        env = [{"name": f"A{n}", "valueFrom": {"secretKeyRef": {"key": "k"}}} for n in range(variables)]
        spec = {
            "volumeMounts": [{"mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
            "sources": [{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}],
            "env": env,
            "image": "example/image@sha256:1",
        }
        return write(POD, {"status": "Done"}, [POD | {"spec": spec}] * 100)

    work(1)  # fills the caches of names
    assert work(100) == work(1) < 100 * 60
    assert not may_hold_secrets(b'{"data":{"a":"the key = a value, passed to me@example.com"}}')
    assert may_hold_secrets(rb'{"url":"db:\/\/me:x@host"}')
