"""`validation` with KUBEREACTOR_VALIDATION_REFUSE."""

import runpy

import pytest

from bus.model.objects import merged
from reactors.validation import reactor as module
from tests.validation.jobs import CASES, job, role

BAD = job(Worker=role("tensorlow"))


@pytest.fixture
def world(harness, monkeypatch):
    monkeypatch.setenv("KUBEREACTOR_VALIDATION_REFUSE", "true")
    return harness(runpy.run_path(module.__file__)["reactor"])


def test_it_refuses_what_it_would_flag(world):
    for case in CASES:
        if case["object"]["kind"] != "ShinyProxy":
            assert bool(world.admit(case["object"]).refusal) is not case["valid"], case["name"]
        else:
            assert (verdict := world.admit(case["object"])).error == ""
            assert bool(verdict.refusal or verdict.warnings) is not case["valid"], case["name"]
    assert "did you mean to rename `tensorlow`?" in world.admit(BAD).refusal


def test_an_edit_is_refused_only_for_the_errors_that_it_adds(world):
    world.put(BAD)
    assert not world.admit(merged(BAD, {"spec": {"runPolicy": {"suspend": True}}})).refusal
    refusal = world.admit(merged(BAD, {"spec": {"runPolicy": {"backoffLimit": -1}}})).refusal
    assert "backoffLimit" in refusal and "tensorlow" not in refusal


def test_the_annotation_lets_a_job_through_and_nothing_is_refused_by_default(world, harness):
    assert not world.admit(merged(BAD, {"metadata": {"annotations": {"kubereactor/ignore": ""}}})).refusal
    assert not harness(module.reactor).admit(BAD).refusal
