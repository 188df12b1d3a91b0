"""Sentences that are put together from counts and verbs."""

from types import SimpleNamespace

import pytest

from bus.admin.health import status
from bus.admin.journal import history
from bus.model.settings import CoreSettings
from bus.store.backlog import Tally

REACTOR = SimpleNamespace(name="r", dry_run=False)


@pytest.mark.parametrize(
    ("count", "phrases"),
    [
        (1, ["1 event has waited", "1 dead letter:", "1 waits for", "1 deleted object waits"]),
        (2, ["2 events have waited", "2 dead letters:", "2 wait for", "2 deleted objects wait"]),
    ],
)
def test_status_agrees_with_its_counts(count, phrases):
    tally = Tally(backlog=count, dead_letters=count, awaiting_approval=count, finalizing=count)
    about = REACTOR, status.ReactorState.STOPPED, tally, CoreSettings()
    findings = [*status._problems_of(*about), *status._notes_on(*about)]
    for phrase, finding in zip(phrases, findings, strict=True):
        assert phrase in finding.text


@pytest.mark.parametrize(
    ("verb", "dry_run", "said"),
    [
        ("status", False, "r updated its status"),
        ("status", True, "r (dry run) would update its status"),
        ("apply", False, "r applied it"),
        ("evict", False, "r evicted it"),
        ("delete", False, "r deleted it"),
    ],
)
def test_why_names_a_write(verb, dry_run, said):
    entry = SimpleNamespace(
        reactor="r", dry_run=dry_run, outcome="done", object="Pod a/b", at=None, explanation=""
    )
    target = SimpleNamespace(kind=SimpleNamespace(name="Pod"), namespace="a", name="b")
    assert history._of_write(entry, SimpleNamespace(verb=verb, reason=""), target) == said
