"""What an attempt has read stays out of what it shows and stores, also in parts."""

import base64
import json
import random
import string
from urllib.parse import quote

import pytest

from bus.model import diff
from bus.model.masking import MASK, Scrubber
from bus.model.secret_shapes import is_plain

TOKEN = "q8Zr3LmX0vTb7KcW2nYd5HsJ9pGf"
OTHER = "Vb6NxR1kPz4WqE8tYu2MhC7jLs"
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
PEM = f"-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\n{OTHER}==\n-----END PRIVATE KEY-----\n"


def b64(text):
    return base64.b64encode(text.encode()).decode()


def stored(kind, name="db", **fields):
    metadata = {"name": name, "namespace": "team-a", "uid": "0b9f6c1e-52a7-4d3b-9c1f-7e8a2d4b6f10"}
    return json.dumps(
        {"apiVersion": "v1", "kind": kind, "metadata": metadata, **fields}, separators=(",", ":")
    ).encode()


def after_secret(**entries):
    scrub = Scrubber()
    scrub.saw(stored("Secret", data={key: b64(value) for key, value in entries.items()}))
    return scrub


def after_pod(name="train-x7k2p9q4", **variables):
    scrub, env = Scrubber(), [{"name": key, "value": value} for key, value in variables.items()]
    scrub.saw(stored("Pod", name, spec={"containers": [{"image": "app:9fceb02d0ae5", "env": env}]}))
    return scrub


def assert_kept_in(scrub, part):
    assert part not in scrub(f"it failed with <{part}> again")
    assert scrub.finds_secret({"a": [f"it is {part}."]})
    assert scrub.finds_secret({part: 1})


@pytest.mark.parametrize(
    ("key", "value", "part"),
    [
        ("password", "swordfish", "swordfish"),
        ("password", "swordfish\n", b64("swordfish\n")),
        ("password", "p@ss w/rd", quote("p@ss w/rd", safe="")),
        ("password", 'it"s\\here', 'it\\"s\\\\here'),
        ("value", "correct-horse-battery", "correct-horse-battery"),
        ("key", "hunter2", "hunter2"),
        ("anything", TOKEN, TOKEN[:12]),
        ("anything", TOKEN, TOKEN[-15:]),
        ("config.json", json.dumps({"db": {"user": "admin", "pw": "swordfish"}}), "swordfish"),
        ("config.json", json.dumps({"hooks": [TOKEN]}), TOKEN),
        ("key.json", json.dumps({"private_key": PEM}), KEY_LINE),
        (".dockerconfigjson", json.dumps({"auths": {"r.io": {"auth": b64("me:swordfish")}}}), "swordfish"),
        ("tls.key", PEM, KEY_LINE),
        ("env", "HOST=db\nexport DB_PASS='swordfish'\n", "swordfish"),
        ("app.yaml", "db:\n  host: db\n  password: swordfish\n", "swordfish"),
        ("codes", "first-recovery-code\nsecond-recovery-code", "second-recovery-code"),
        (".netrc", "machine a.io\nlogin me password swordfish\n", "swordfish"),
        ("dsn", "host=db user=me password=swordfish", "swordfish"),
        ("url", "postgres://me:sword%21fish@db/shop", "sword!fish"),
        ("url", f"https://chat.example/hooks/{TOKEN}", f"/hooks/{TOKEN}"),
        ("header", f"Bearer {TOKEN}", TOKEN),
    ],
)
def test_a_part_of_a_secret_is_masked_and_found(key, value, part):
    assert_kept_in(after_secret(**{key: value}), part)


@pytest.mark.parametrize("part", [TOKEN, f"/services/T01/B02/{TOKEN}", "/services/T01/B02", OTHER])
def test_the_path_and_query_of_a_secret_url_are_masked(part):
    scrub = Scrubber([f"https://hooks.slack.com/services/T01/B02/{TOKEN}?x={OTHER}"])
    if part == "/services/T01/B02":
        assert scrub(f"hooks.slack.com refused {part}/{TOKEN}") == f"hooks.slack.com refused {MASK}"
    else:
        assert_kept_in(scrub, part)
    assert not scrub.finds_secret("hooks.slack.com services")


def test_a_secret_url_whose_path_is_words_is_masked_too():
    assert_kept_in(Scrubber(["http://127.0.0.1:8000/hooks/open-sesame"]), "/hooks/open-sesame")


@pytest.mark.parametrize(
    ("name", "value", "part"),
    [
        ("DB_PASS", "swordfish", "swordfish"),
        ("MYSQL_PWD", "hunter2", "hunter2"),
        ("HF_TOKEN", TOKEN, TOKEN),
        ("DATABASE", "mysql://me:swordfish@db/a", "swordfish"),
        ("REPO", f"https://{TOKEN}@git.example/a.git", TOKEN),
        ("IDENTITY", PEM, KEY_LINE),
    ],
)
def test_a_variable_that_plainly_is_a_credential_is_masked_and_found(name, value, part):
    assert_kept_in(after_pod(**{name: value}), part)


def test_an_odd_value_under_an_innocent_name_is_masked_but_not_refused():
    scrub = after_pod(LICENSE=TOKEN)
    assert scrub(f"bad {TOKEN}") == f"bad {MASK}"
    assert not scrub.finds_secret(TOKEN)


def test_ordinary_variables_are_neither_masked_nor_found():
    variables = {
        "LOG_LEVEL": "info",
        "NAMESPACE": "team-a",
        "JOB": "train-x7k2p9q4",
        "GIT_SHA": "9fceb02d0ae5",
        "PWD": "/srv/shop",
        "MODEL": "meta-llama/Llama-3.1-8B",
        "API": "http://api.shop.svc:8080/v1",
        "DB_PASS": "$(FROM_ELSEWHERE)",
        "SSH_KEY": "/etc/keys/id_rsa",
        "USE_AUTH": "basic",
        "PORT": "5432",
    }
    scrub, text = after_pod(**variables), " ".join(variables.values())
    assert scrub(text) == text
    assert not scrub.finds_secret(text)


def test_the_harmless_parts_of_a_secret_are_not_found():
    entries = {"username": "administrator", "host": "db.team-a.svc", "port": "5432", "tls": "true"}
    entries |= {"environment": "production", "url": "https://api.example.com/v1", "dbname": "shop-orders"}
    for scrub in (
        after_secret(**entries, password="test"),
        after_secret(config=json.dumps(entries | {"password": "test"})),
        after_secret(config="\n".join(f"{key}={value}" for key, value in entries.items())),
    ):
        assert not scrub.finds_secret([*entries.values(), 5432, True, "latest"])


def test_plain_fields_of_a_secret_file_are_masked_but_not_refused():
    fields = {
        "image": "nginx:1.25.3",
        "size": "large-instance",
        "at": "2026-01-05T10:00:00Z",
        "a": "swordfish",
    }
    scrub = after_secret(values=json.dumps(fields))
    assert [scrub(value) for value in fields.values()] == [MASK] * 4
    assert not scrub.finds_secret(fields)


def test_a_name_alone_is_no_reason_to_refuse():
    scrub = after_secret(password=TOKEN)
    fields = {"secretId": OTHER, "nextPageToken": OTHER[::-1], "secret": "db-g2hdhfc6tk"}
    scrub.saw(stored("Sync", status=fields))
    scrub.saw({"password": "from-a-request"})
    assert not scrub.finds_secret(fields | {"password": "from-a-request"})


def test_a_field_of_a_live_object_that_plainly_is_a_credential_is_found():
    scrub = Scrubber()
    scrub.saw(stored("Shop", spec={"db": {"pass": "swordfish"}, "args": [f"--api-key={TOKEN}"]}))
    assert_kept_in(scrub, "swordfish")
    assert_kept_in(scrub, TOKEN)


def test_what_came_in_the_payload_is_masked_but_may_be_passed_on():
    scrub = Scrubber()
    scrub.saw_in_payload(json.dumps({"password": TOKEN}).encode())
    scrub.saw(stored("Secret", data={"new": b64(TOKEN), "old": b64(OTHER)}))
    assert scrub(f"set {TOKEN}") == f"set {MASK}"
    assert not scrub.finds_secret({"password": TOKEN})
    assert scrub.finds_secret({"password": OTHER})


def test_a_request_shows_its_shape_and_words_but_nothing_that_could_be_a_credential():
    scrub = Scrubber()
    scrub.saw_on_the_bus(stored("Pod", "train-x7k2p9q4"))
    body = {
        "text": f"Pod team-a/train-x7k2p9q4 failed: BackoffLimitExceeded, see {TOKEN}",
        "force": True,
        "count": 3,
        "user": {"pw": "swordfish", "code": 83920174, OTHER: "x"},
    }
    assert diff.describe_request(body, scrub).splitlines() == [
        f'+ text: "Pod team-a/train-x7k2p9q4 failed: BackoffLimitExceeded, see {MASK}"',
        "+ force: true",
        "+ count: 3",
        f'+ user.pw: "{MASK}"',
        f'+ user.code: "{MASK}"',
        f'+ user.{MASK}: "x"',
    ]


@pytest.mark.parametrize(
    ("body", "shown"),
    [
        (None, ""),
        ("#ops 日本語のメッセージ。", '+ body: "#ops 日本語のメッセージ。"'),
        ("user=me&pass=swordfish", f'+ user: "me"\n+ pass: "{MASK}"'),
        ('{"pwd": "swordfish"}', f'+ pwd: "{MASK}"'),
        (f"restart it with {TOKEN}", f'+ body: "restart it with {MASK}"'),
    ],
)
def test_a_request_that_is_sent_as_text(body, shown):
    assert diff.describe_request(body, Scrubber()) == shown


@pytest.mark.parametrize(
    "alphabet",
    [string.ascii_letters + string.digits, "0123456789abcdef", string.ascii_lowercase + string.digits],
)
def test_generated_credentials_do_not_pass_for_words(alphabet):
    choose = random.Random(1).choices
    assert sum(is_plain("".join(choose(alphabet, k=20))) for _ in range(2000)) <= 10


@pytest.mark.parametrize("body", [b"\xff token=abc", b'{"token": 1e999}', b"[" * 5000 + b'"token"'])
def test_data_that_is_not_json_does_not_break_the_scrubber(body):
    scrub = Scrubber([TOKEN])
    scrub.saw(body)
    scrub.saw_in_payload(body)
    assert scrub.only_harmless(f"a {TOKEN} {OTHER}") == f"a {MASK} {MASK}"


def test_a_public_name_stays_whole_though_a_variable_begins_like_it():
    namespace = "test-t6766a910"
    pod = {
        "metadata": {"name": "a", "uid": "1", "annotations": {}},
        "spec": {"alsoIn": f"{namespace}-far", "env": [{"name": "REALM", "value": f"{namespace}-x7k2p9q4"}]},
    }
    scrub = Scrubber()
    scrub.saw(pod)
    assert scrub(f"in {namespace}-far, as {namespace}-x7k2p9q4") == f"in {namespace}-far, as {MASK}"
