"""Selectors, affinity, tolerations and spread."""

import json
from collections.abc import Iterator

from reactors._shared.findings import Finding
from reactors.validation.checks import (
    Check,
    at_least,
    between,
    dns_label,
    each,
    filled,
    label_key,
    label_value,
    one_of,
    required,
    rule,
    subdomain,
)
from reactors.validation.place import Place, quote
from reactors.validation.pod.metadata import labels
from reactors.validation.typecheck import check_fields, pod_tables

_SET_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_inclusion = filled(one_of("Honor", "Ignore"))
_weighted = rule(weight=between(1, 100))


def distinct_spreads(constraints: Place) -> Iterator[Finding]:
    seen = set()
    for constraint in constraints:
        pair = constraint["topologyKey"].text, constraint["whenUnsatisfiable"].text
        if pair in seen:
            yield constraint.error("repeats an earlier topologyKey and whenUnsatisfiable; keep one")
        seen.add(pair)


def annotated_tolerations(template: Place) -> Iterator[Finding]:
    """Their form before Kubernetes 1.6, which has no effect any more and is still validated."""
    annotation = template["metadata"]["annotations"].entry("scheduler.alpha.kubernetes.io/tolerations")
    try:
        tolerations = Place(json.loads(annotation.text or "[]"))
    except (ValueError, RecursionError):
        tolerations = Place("")
    findings = check_fields(tolerations, "[]Toleration", pod_tables(), RULES) if tolerations else []
    if any(finding.severity == "error" for finding in findings):
        yield annotation.error("is not a JSON list of tolerations; use spec.tolerations")


def _toleration(toleration: Place) -> Iterator[Finding]:
    exists = toleration["operator"].text == "Exists"
    if exists and toleration["value"].text:
        yield toleration["value"].error("has no meaning with Exists; remove it or use Equal")
    if not exists and not toleration["key"].text:
        yield toleration["operator"].error("a toleration with no key needs Exists; set that or add a key")
    if toleration["tolerationSeconds"] and toleration["effect"].text != "NoExecute":
        yield toleration["effect"].error("tolerationSeconds needs NoExecute; set that or remove the seconds")


def _operands(requirement: Place) -> Iterator[Finding]:
    operator, values = requirement["operator"].text, requirement["values"]
    if operator in ("In", "NotIn") and not values.value:
        yield values.error(f"{operator} needs values; add one")
    if operator in ("Exists", "DoesNotExist") and values.value:
        yield values.error(f"{operator} takes no values; remove them")
    if operator in ("Gt", "Lt"):
        yield from _one_value(values)


def _one_value(values: Place) -> Iterator[Finding]:
    if len(list(values)) != 1:
        yield values.error("must hold exactly one value here")


def _label_keys(*fields: str) -> Check:
    """Keys whose values the API server takes from the pod's labels, and adds to the selector."""

    def check(term: Place) -> Iterator[Finding]:
        for field in fields:
            if term[field].value and not term["labelSelector"]:
                yield term[field].error("needs a labelSelector; add one")
            yield from each(filled(label_key))(term[field])
        opposed = {key.text for key in term["mismatchLabelKeys"]} if "mismatchLabelKeys" in fields else ()
        for key in term["matchLabelKeys"]:
            if key.text in opposed:
                yield key.error(f"{quote(key.text)} is in mismatchLabelKeys as well; keep one")

    return check


def selected_once(template: Place) -> Iterator[Finding]:
    """A key of matchLabelKeys may not end up twice in the selector to which it is added."""
    own_labels = {key for key, value in template["metadata"]["labels"].entries().items() if value}
    routes = [
        f"affinity.{kind}.{terms}"
        for kind in ("podAffinity", "podAntiAffinity")
        for terms in (
            "requiredDuringSchedulingIgnoredDuringExecution.*",
            "preferredDuringSchedulingIgnoredDuringExecution.*.podAffinityTerm",
        )
    ]
    for term in (
        term for route in (*routes, "topologySpreadConstraints.*") for term in template["spec"].at(route)
    ):
        keys = {key.text: key for key in term["matchLabelKeys"]}
        selector = term["labelSelector"]
        seen = {key for key, value in selector["matchLabels"].entries().items() if value}
        added = [key for key in term["matchLabelKeys"] if key.text in own_labels]
        for key in (*selector.at("matchExpressions.*.key"), *added):
            if key.text in keys and key.text in seen:
                yield keys[key.text].error(f"{quote(key.text)} is in the labelSelector as well; keep one")
            seen.add(key.text)


def _min_domains(constraint: Place) -> Iterator[Finding]:
    if constraint["minDomains"] and constraint["whenUnsatisfiable"].text != "DoNotSchedule":
        yield constraint["minDomains"].error("needs whenUnsatisfiable: DoNotSchedule; set that or remove it")


RULES: dict[str, Check] = {
    "Toleration": rule(
        _toleration,
        key=label_key,
        value=label_value,
        operator=one_of("Equal", "Exists", "Lt", "Gt"),
        effect=one_of("NoSchedule", "PreferNoSchedule", "NoExecute"),
    ),
    "LabelSelector": rule(matchLabels=labels),
    "LabelSelectorRequirement": rule(
        _operands, key=label_key, operator=one_of(*_SET_OPERATORS), values=each(label_value)
    ),
    # Only the required terms have their values checked.
    "NodeSelector": rule(nodeSelectorTerms=each(rule(matchExpressions=each(rule(values=each(label_value)))))),
    "NodeSelectorTerm": rule(
        matchExpressions=each(rule(_operands, key=label_key, operator=one_of(*_SET_OPERATORS, "Gt", "Lt"))),
        matchFields=each(
            rule(
                key=one_of("metadata.name"),
                operator=one_of("In", "NotIn"),
                values=required(_one_value, each(filled(subdomain))),
            )
        ),
    ),
    "PreferredSchedulingTerm": _weighted,
    "WeightedPodAffinityTerm": _weighted,
    "PodAffinityTerm": rule(
        _label_keys("matchLabelKeys", "mismatchLabelKeys"),
        topologyKey=label_key,
        namespaces=each(filled(dns_label)),
    ),
    "TopologySpreadConstraint": rule(
        _label_keys("matchLabelKeys"),
        _min_domains,
        maxSkew=at_least(1),
        minDomains=at_least(1),
        whenUnsatisfiable=one_of("DoNotSchedule", "ScheduleAnyway"),
        nodeAffinityPolicy=_inclusion,
        nodeTaintsPolicy=_inclusion,
    ),
    "PodSchedulingGate": rule(name=label_key),
    "PodReadinessGate": rule(conditionType=label_key),
}
