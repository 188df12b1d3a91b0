"""Our verdict on a pod template is the API server's, in both directions."""

from collections import Counter

import pytest

from bus.model.masking import masked
from reactors.validation import pod
from reactors.validation.rules import validate
from tests.validation.differential import comparison
from tests.validation.jobs import job
from tests.validation.templates import TEMPLATES


@pytest.fixture(scope="module")
def server():
    with comparison() as running:
        yield running


def test_the_templates_are_valid_before_they_are_mutated(server):
    assert [server.verdicts(template) for template in TEMPLATES] == [(None, [])] * len(TEMPLATES)


PAGES = {"limits": {"memory": "1Gi", "hugepages-2Mi": "4Mi"}}
OPPOSED = {"topologyKey": "a", "labelSelector": {}, "matchLabelKeys": ["a"], "mismatchLabelKeys": ["a"]}
NO_FILE = {"podCertificate": {"signerName": "example.com/a", "keyType": "ED25519"}}


@pytest.mark.parametrize(
    ("metadata", "spec"),
    [
        ({"annotations": {"a": "a" * 256 * 1024}}, {}),
        ({"finalizers": ["orphan", "foregroundDeletion"]}, {}),
        (
            {},
            {
                "resources": {"limits": PAGES["limits"] | {"memory": "2Gi"}},
                "containers": [{"name": n, "image": "a", "resources": PAGES} for n in "ab"],
            },
        ),
        ({}, {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [OPPOSED]}}}),
        ({}, {"volumes": [{"name": "a", "projected": {"sources": [NO_FILE]}}]}),
    ],
)
def test_both_refuse_what_mutations_hardly_reach(server, metadata, spec):
    refusal, errors = server.verdicts({"metadata": metadata, "spec": TEMPLATES[0]["spec"] | spec})
    assert refusal and len(errors) == 1


def test_masking_keeps_them_valid_so_they_need_no_live_read():
    assert [
        each for template in TEMPLATES for each in validate(masked(job(Worker={"template": template})))
    ] == []


@pytest.mark.slow
def test_mutated_templates_get_the_verdict_of_the_server(server):
    results = list(server.run(range(1500)))
    assert [report for _, report in results if report] == []
    outcomes = Counter(outcome for outcome, _ in results)
    assert min(outcomes["both accept"], outcomes["both refuse"]) > 400


@pytest.mark.slow
def test_the_comparison_notices_a_missing_rule_and_a_false_one(server, monkeypatch):
    monkeypatch.delitem(pod.RULES, "Container")
    monkeypatch.setitem(pod.RULES, "Toleration", lambda place: [place.error("is wrong")])
    assert {"missed", "false error"} <= {outcome for outcome, _ in server.run(range(200))}
