"""No environment variable's value, private key or URL's credential goes on the bus."""

import base64
import json

import pytest

from bus.model import applied, diff, envelope, relevance
from bus.model.captures import Decision
from bus.model.declarations import Route, Watch
from bus.model.masking import MASK, Scrubber, masked
from bus.model.objects import merged
from bus.model.stored import Write
from tests.model.test_masking import POD, calls, on_the_bus

KEY = "-----BEGIN {0}PRIVATE KEY-----\nswordfish\n-----END {0}PRIVATE KEY-----\n"
SWORD = {"name": "FOO", "value": "swordfish"}


def with_variables(base=POD, **variables):
    env = [{"name": name, "value": value} for name, value in variables.items()]
    return base | {"spec": {"containers": [{"name": "app", "env": env}]}}


@pytest.mark.parametrize(
    "spec",
    [
        {"containers": [{"env": [SWORD]}]},
        {"tfReplicaSpecs": {"Worker": {"template": {"spec": {"initContainers": [{"env": [SWORD]}]}}}}},
        *({field: [SWORD]} for field in ("envs", "extraEnv", "extraEnvVars", "env_vars", "environment")),
        {"container-env": {"FOO": "swordfish"}},
        {"env": {"http_proxy": {"value": "swordfish"}}},
        {"env": ["FOO=swordfish"]},
        {"env": [{"name": "FOO", "value": ["swordfish"]}]},
        {"patches": [{"op": "add", "path": "/spec/containers/0/env/-", "value": SWORD}]},
        {"patches": [{"op": "replace", "path": "/spec/containers/0/env/1/value", "value": "swordfish"}]},
        {"copy": json.dumps({"env": [{"name": "A", "value": 'a"b'}, SWORD]})},
        {"manifest": "env:\n- name: A\n  value: |\n    a\n    swordfish\n- name: B\n  value: a swordfish\n"},
        *({"a": KEY.format(kind)} for kind in ("", "RSA ", "OPENSSH ", "ENCRYPTED ")),
        {"a": json.dumps({"pem": KEY.format("")})},
        {"a": "-----BEGIN EC PRIVATE KEY-----\nswordfish"},
        {"args": ["git clone https://swordfish@git.example/a.git"]},
        {"a": "redis://:swordfish@cache"},
        {"a": "amqp://me:p@swordfish@queue/a"},
        {"a": "postgres://me:a/swordfish@db/a"},
        {"a": "https://X9swordfishQ2zK7vLp:x-oauth-basic@git.example"},
        {"a": "http://a.example,http://swordfish@b.example"},
        {"a": "https://hooks.slack.com/services/T01/B02/swordfish"},
        {"a": "https://discord.com/api/webhooks/1/swordfish"},
        {"a": "https://a.blob.example/c?sv=1&sig=Zq3swordfish9XkT"},
        {"a": "jdbc:mysql://db/a?user=me&pwd=swordfish"},
        {"command": ["sh", "-c", "cd /a && MYSQL_PWD=swordfish mysql"]},
        {"command": ["export DB_PASS='a swordfish'; run --db-pass swordfish --env=DB_PASS=swordfish"]},
        {"args": ["--db-pass", "swordfish"], "db": {"pass": "swordfish", "adminPwd": "swordfish"}},
        {"https://swordfish@git.example": "a key"},
    ],
)
def test_it_stays_off_the_bus(spec):
    public = on_the_bus(POD | {"spec": spec})
    assert "swordfish" not in json.dumps(public)
    assert masked(spec) == public["spec"]
    assert on_the_bus(public) == public


@pytest.mark.parametrize("kind", ["", "EC ", "RSA ", "OPENSSH "])
def test_a_private_key_in_base64_stays_off_the_bus(kind):
    encoded = base64.b64encode(KEY.format(kind).encode()).decode()
    assert on_the_bus(POD | {"spec": {"a": f"data: {encoded}"}})["spec"] == {"a": f"data: {MASK}"}


@pytest.mark.parametrize(
    "spec",
    [
        {"env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "a"}}}, {"name": "B", "value": ""}]},
        {"env": "prod", "nodeSelector": {"env": "prod"}, "environment": {"name": "prod", "region": "eu"}},
        {"params": [{"name": "IMAGE", "value": "a"}], "tolerations": [{"key": "env", "value": "prod"}]},
        {"a": "docker-pullable://nginx@sha256:ab", "b": "oci://r.example:5000/a:v1@sha256:ab"},
        {"a": "ssh://git@git.example/a.git", "b": "abfss://data@shop.dfs.example/a"},
        {"a": "https://a.example/@me?key=name&mail=me@a.example", "b": "https://a.example/p:q@r"},
        {"a": "PWD=/srv bypass=cache --pass=2 DB_PASS=$FROM_ELSEWHERE pass it on", "storageClass": "fast"},
        {"a": "-----BEGIN CERTIFICATE-----\nabc\n-----END CERTIFICATE-----"},
    ],
)
def test_what_only_resembles_them_is_kept(spec):
    assert on_the_bus(POD | {"spec": spec})["spec"] == spec


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("spec.containers.env", ["a", "b"]),
        ("spec.containers.env.value", ["a", "b"]),
        ("spec.containers.env.MODE", ["a", MASK]),
        ("spec.initContainers.env", [MASK, MASK]),
    ],
)
def test_unmasked_names_all_variables_or_one(path, expected):
    [container] = on_the_bus(with_variables(MODE="a", OTHER="b"), unmasked=(path,))["spec"]["containers"]
    assert [each["value"] for each in container["env"]] == expected


def test_an_edit_of_a_masked_value_is_a_change_but_a_pods_status_is_none():
    def fingerprint(base, version, **metadata):
        obj = merged(with_variables(base, A="a"), {"metadata": {"resourceVersion": version, **metadata}})
        watch = Watch(base["apiVersion"], base["kind"])
        return relevance.fingerprint(Route("a", watch, changes=("spec",)), on_the_bus(obj))

    job = POD | {"kind": "Job"}
    assert fingerprint(job, "1", generation=1) == fingerprint(job, "2", generation=1)
    assert fingerprint(job, "1", generation=1) != fingerprint(job, "2", generation=2)
    assert fingerprint(POD, "1") == fingerprint(POD, "2")


def test_a_stored_diff_names_each_variable_and_shows_only_values_that_give_nothing_away():
    scrub = Scrubber()
    scrub.saw_on_the_bus({"spec": {"theme": "midnight"}})
    old = with_variables(LEVEL="info", FOO="a", THEME="8", PIN="1")
    new = with_variables(LEVEL="debug", FOO="swordfish", THEME="midnight", PIN="2")
    lines = diff.describe(old, new, scrub).replace("spec.containers[0].", "").splitlines()
    assert lines == [
        *('  env[0].name: "LEVEL"', '- env[0].value: "info"', '+ env[0].value: "debug"'),
        *('  env[1].name: "FOO"', f'- env[1].value: "{MASK}"', f'+ env[1].value: "{MASK}"'),
        *('  env[2].name: "THEME"', '- env[2].value: "8"', '+ env[2].value: "midnight"'),
        *('  env[3].name: "PIN"', f'- env[3].value: "{MASK}"', f'+ env[3].value: "{MASK}"'),
    ]
    scrub.is_for_storage = False
    assert '+ spec.containers[0].env[1].value: "swordfish"' in diff.describe(old, new, scrub)


def test_an_earlier_capture_is_the_same_decision_although_it_shows_more():
    def decision(*lines):
        return Decision(outcome="done", writes=[Write("update", "Pod", None, "a", diff="\n".join(lines))])

    now = decision('  env[0].name: "DB_PASS"', f'+ env[0].value: "{MASK}"', "+ replicas: 2")
    assert now.is_same_as(decision('+ env[0].value: "swordfish"', "+ replicas: 2"))
    assert not now.is_same_as(decision('+ env[0].value: "swordfish"', "+ replicas: 3"))
    assert not now.is_same_as(decision('+ env[1].value: "swordfish"', "+ replicas: 2"))


def test_the_stamp_of_ccaecf3_still_fits_and_a_changed_value_changes_it():
    def stamp(**variables):
        wanted = with_variables(A="a", URL="https://me@a.example", **variables)
        return applied.stamped(wanted, "shop")["metadata"]["annotations"]["kubereactor/applied.shop"]

    assert stamp(DB_PASS="b") == "7146c6fd963490cff844"
    assert stamp(DB_PASS="c") != stamp(DB_PASS="b")


def test_a_stamp_that_covers_a_password_stays_off_the_bus():
    def stamps(**variables):
        return list(
            on_the_bus(applied.stamped(with_variables(**variables), "shop"))["metadata"][
                "annotations"
            ].values()
        )

    assert stamps(DB_PASS="b") == [MASK] != stamps(MODE="b")


@pytest.mark.parametrize(
    "piece",
    [
        "://",
        "://a:",
        "a://b@",
        "-----BEGIN PRIVATE KEY-----",
        "LS0tLS1CRUdJTi ",
        "env: name: a value: ",
        '"nv',
    ],
)
def test_the_work_grows_no_faster_than_the_text(piece):
    def work(count):
        obj = with_variables(A="a") | {"status": piece * count}
        return calls(lambda: envelope.public_json(Watch("v1", "Pod"), obj))

    assert work(2000) < 2.2 * work(1000)
