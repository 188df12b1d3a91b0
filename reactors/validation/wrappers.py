"""Finds the jobs inside a Katib Experiment or an AppWrapper, as their controllers will create them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from reactors._shared.findings import Finding
from reactors.validation.names import JobName
from reactors.validation.place import Place, quote

_PARAMETER = re.compile(r"\$\{trialParameters\.([^{}]++)\}")
# A longer value is no name, image or quantity, and copying it to each use would multiply the work.
_LONGEST_VALUE = 400


@dataclass(frozen=True)
class Wrapped:
    job: Place
    name: JobName | None = None
    """Where its name comes from, if not from its own metadata."""
    findings: list[Finding] = field(default_factory=list)
    """What the wrapper's webhook refuses in it."""


def in_experiment(experiment: Place) -> Iterator[Wrapped]:
    """The first trial that the search could make. A template in a ConfigMap is not seen."""
    template = experiment["spec"]["trialTemplate"]["trialSpec"]
    findings = [
        place.error("Katib sets this for each trial, and refuses a template that has it; remove it")
        for place in (template["metadata"]["name"], template["metadata"]["namespace"])
        if place.text
    ]
    trial = _substituted(template, _first_values(experiment["spec"]), findings)
    name = JobName.of(experiment)
    yield Wrapped(Place(trial, template.path), JobName(name.place, f"{name.generated}-xxxxxxxx"), findings)


def in_appwrapper(wrapper: Place) -> Iterator[Wrapped]:
    home = wrapper["metadata"]["namespace"].text
    for job in wrapper.at("spec.components.*.template"):
        namespace = job["metadata"]["namespace"]
        is_elsewhere = home and namespace.text not in ("", home)
        message = "differs from the AppWrapper's namespace; remove it"
        yield Wrapped(job, findings=[namespace.error(message)] if is_elsewhere else [])


def _first_values(spec: Place) -> dict[str, str]:
    """A value for each trial parameter. Where the search gives none, `1` fits a name, tag or quantity."""
    feasible = {}
    for parameter in spec["parameters"]:
        space = parameter["feasibleSpace"]
        feasible[parameter["name"].text] = next(iter(space["list"]), space["min"]).text
    values = {}
    for parameter in spec["trialTemplate"]["trialParameters"]:
        value = feasible.get(parameter["reference"].text, "")
        values[parameter["name"].text] = value if 0 < len(value) <= _LONGEST_VALUE else "1"
    return values


def _substituted(place: Place, values: Mapping[str, str], findings: list[Finding]) -> Any:
    """Katib replaces text inside the JSON strings, so a parameter never becomes a number."""

    def filled_in(text: str) -> str:
        for name in dict.fromkeys(_PARAMETER.findall(text)):
            if name not in values:
                findings.append(
                    place.error(f"trialParameters has no {quote(name)}; add it or correct the name")
                )
        return _PARAMETER.sub(lambda match: values.get(match[1], "1"), text)

    if isinstance(place.value, dict):
        return {filled_in(key): _substituted(place[key], values, findings) for key in place.value}
    if isinstance(place.value, list):
        return [_substituted(item, values, findings) for item in place]
    return filled_in(place.text) if place.text else place.value
