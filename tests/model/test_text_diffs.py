"""A changed text is shown as the lines that changed, and a capture's decision is compared truthfully."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bus.admin.steering import state
from bus.model import diff
from bus.model.captures import Decision
from bus.model.masking import MASK, Scrubber
from bus.model.stored import Write

LINES = [f"the setting on line {number} is as it was" for number in range(1, 30)]


def described(old, new, secrets=()):
    old, new = ({"data": {"conf": "\n".join(each)}} for each in (old, new))
    return diff.describe(old, new, Scrubber(secrets)).split("\n")


def changed(lines):
    return [each for each in lines if each[0] in "+-"]


def test_one_line_of_a_file_is_shown_with_its_context():
    assert described(LINES, [*LINES[:14], "it is new", *LINES[15:]]) == [
        "@ data.conf: [... 29 lines ...]",
        "  (line 12)",
        *(f"  {each}" for each in LINES[11:14]),
        f"- {LINES[14]}",
        "+ it is new",
        *(f"  {each}" for each in LINES[15:18]),
    ]


def test_changes_far_apart_in_a_large_file_are_found():
    old = [f"line {number}" for number in range(20_000)]
    new = [*old[:10], "early", *old[10:9000], *old[9001:19_000], "late", *old[19_001:]]
    assert changed(described(old, new)) == ["+ early", "- line 9000", "- line 19000", "+ late"]


def test_a_change_in_the_middle_of_a_long_line_is_not_clipped_away():
    gone, come = changed(described(["a " * 900 + "old" + " z" * 900], ["a " * 900 + "new" + " z" * 900]))
    assert "a old z" in gone and "a new z" in come


def test_a_secret_in_a_text_stays_masked_and_its_change_is_shown():
    old, new = ["a", "use swordfish-1 here", "b", "c"], ["a", "use swordfish-2 here", "b", "d"]
    lines = described(old, new, ["swordfish-1", "swordfish-2"])
    assert changed(lines) == [f"- use {MASK} here", f"+ use {MASK} here", "- c", "+ d"]


@given(*[st.lists(st.sampled_from("abc"), min_size=2, max_size=40)] * 2)
def test_the_diff_turns_the_old_text_into_the_new(old, new):
    result, place = [], 0
    for line in described(old, new)[1:]:
        if skip := re.fullmatch(r"  \(line (\d+)\)", line):
            missing = int(skip[1]) - 1 - len(result)
            result, place = result + old[place : place + missing], place + missing
            continue
        if line[0] != "+":
            assert old[place] == line[2:]
            place += 1
        result += [line[2:]] * (line[0] != "-")
    assert result + old[place:] == new


def test_a_capture_of_an_earlier_release_is_the_same_decision():
    def decision(text, body=None):
        return Decision(outcome="done", writes=[Write("update", "ConfigMap", "ci", "a", body, text)])

    stored = decision('- data.conf: "a\\nb"\n+ data.conf: "a\\nc"')
    assert stored.is_same_as(decision("\n".join(described("ab", "ac"))))
    assert not stored.is_same_as(decision("\n".join(described("ab", "ad"))))
    clipped = decision('- data.conf: "the [... 990 bytes in all ...] was"', {"data": {"conf": "new"}})
    assert clipped.is_same_as(decision("@ data.conf: [... 1 line ...]", {"data": {"conf": "new"}}))
    assert not clipped.is_same_as(decision("@ data.conf: [... 1 line ...]", {"data": {"conf": "other"}}))


@pytest.mark.parametrize(
    ("replayed", "is_same"),
    [
        ("RuntimeError: port 5433 is closed", True),
        (f"RuntimeError: port {MASK} is closed", True),
        (f"ValueError: invalid literal for int() with base 10: '{MASK}'", False),
    ],
)
def test_a_replay_that_fails_for_another_cause_is_another_decision(replayed, is_same):
    captured = Decision(outcome="failed", error="RuntimeError: port 5432 is closed")
    assert Decision(outcome="failed", error=replayed).is_same_as(captured) is is_same


@pytest.mark.parametrize(
    ("key", "value", "shown"),
    [
        ("api-token", "swordfish-77", MASK),
        ("db", {"password": "swordfish-77", "port": 5432}, {"password": MASK, "port": 5432}),
        ("db", "postgres://app:swordfish-77@db/x", None),
        ("count", 3, 3),
        ("last", None, None),
    ],
)
def test_state_is_shown_masked(key, value, shown):
    found = state.masked(key, value)
    assert "swordfish" not in str(found) and shown in (None, found)
