"""Subjects, selectors, settings, refusals and printed text."""

import dataclasses
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.kube.errors import error_for
from bus.model import selectors
from bus.model.errors import UserError
from bus.model.keys import text_of, token
from bus.model.outcomes import outcome_of
from bus.model.settings import CoreSettings, parse_duration
from bus.model.text import clip, one_line

quick = settings(derandomize=True, deadline=None, max_examples=200)


@quick
@given(st.text())
def test_any_name_is_one_token_and_comes_back(name):
    assert re.fullmatch(r"[\w%-]+", token(name), re.ASCII)
    assert text_of(token(name)) == name


@quick
@given(st.text(st.characters(), max_size=300))
def test_printed_text_has_no_control_codes_and_clipped_text_fits(text):
    assert one_line(text).isprintable()
    assert len(clip(text, 100).encode()) <= 100


@pytest.mark.parametrize(
    ("labels", "fields", "selected"),
    [
        ("a", "", True),
        ("!a", "", False),
        ("a=1,empty=", "", True),
        ("b!=1", "", True),
        ("a in (2, 1),b notin (1)", "", True),
        ("a in (2)", "", False),
        ("", "status.phase=Running,spec.nodeName=", True),
        ("", "status.phase!=Running", False),
    ],
)
def test_selectors(labels, fields, selected):
    pod = {"metadata": {"labels": {"a": "1", "empty": ""}}, "status": {"phase": "Running"}}
    assert selectors.matches(pod, labels, fields) == selected


@pytest.mark.parametrize(
    ("text", "seconds"), [("30s", 30), ("5m", 300), ("1h30m", 5400), ("0.5", 0.5), (7, 7)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("LEASE", value) for value in ("0", "-1s", "nan", "inf", "soon", "5 parsecs")),
        ("PREFIX", "a.b"),
        ("NAMESPACES", "a,,b"),
        ("CONCURRENCY", "0"),
        ("DESTRUCTIVE_PER_MINUTE", "-1"),
    ],
)
def test_a_wrong_setting_is_named(name, value):
    with pytest.raises(UserError, match=f"KUBEREACTOR_{name}="):
        CoreSettings.from_environment({f"KUBEREACTOR_{name}": value})


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text()
    names = [f"`KUBEREACTOR_{field.name.upper()}`" for field in dataclasses.fields(CoreSettings)]
    assert [name for name in names if name not in page] == []


@pytest.mark.parametrize(
    ("code", "reason", "message", "outcome"),
    [
        (401, "Unauthorized", "Unauthorized", "outage"),
        (503, "", "", "outage"),
        (500, "InternalError", "etcdserver: leader changed", "outage"),
        (500, "InternalError", 'failed calling webhook "a": connection refused', "failed"),
        (500, "", "etcdserver: request is too large", "failed"),
        (403, "Forbidden", 'pods "a" is forbidden: User "u" cannot patch resource "pods"', "parked"),
        (403, "Forbidden", 'pods "a" is forbidden: exceeded quota', "failed"),
        (409, "Conflict", "the object has been modified", "conflict"),
        (409, "AlreadyExists", "exists", "failed"),
        (422, "Invalid", "spec.a: Invalid value", "failed"),
        (
            403,
            "Forbidden",
            'pods "webhook" is forbidden: User "webhook" cannot get resource "pods"',
            "parked",
        ),
        (403, "Forbidden", 'forbidden: User "u" cannot get path "/livez"', "parked"),
        (403, "Forbidden", 'pods "a" is forbidden: not yet ready to handle request', "outage"),
        (403, "Forbidden", 'roles "not yet ready to handle request" is forbidden: exceeded quota', "failed"),
        (
            403,
            "Forbidden",
            'pods "a" is forbidden: label is forbidden: User "u" cannot get resource x',
            "failed",
        ),
        (422, "Invalid", 'spec.a: Invalid value: "Too large resource version"', "failed"),
        (503, "ServiceUnavailable", "webhooks.acme.dev is shutting down", "outage"),
        (504, "Timeout", 'Timeout: could not read "too large"', "outage"),
        (500, "InternalError", 'Internal error occurred: bad value "etcdserver: shutting down"', "failed"),
        (
            500,
            "InternalError",
            'Internal error occurred: Post "https://webhook": connection refused',
            "outage",
        ),
        (
            500,
            "",
            "rpc error: code = ResourceExhausted desc = trying to send message larger than max",
            "failed",
        ),
    ],
)
def test_whose_fault_a_refusal_is(code, reason, message, outcome):
    assert outcome_of(error_for(code, {"reason": reason, "message": message})) == outcome
