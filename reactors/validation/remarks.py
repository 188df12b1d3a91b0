"""What `check` found, in the forms that CI systems read: SARIF 2.1.0 and GitHub's workflow commands."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote

Rule = Literal["invalid-manifest", "doubtful-manifest", "unreadable-input"]

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
# The level, summary and description of each.
_RULES: dict[Rule, tuple[str, str, str]] = {
    "invalid-manifest": ("error", "Invalid manifest", "The object cannot run as it is written."),
    "doubtful-manifest": ("warning", "Doubtful manifest", "The object may not do what its author meant."),
    "unreadable-input": ("error", "Unreadable input", "The input is not YAML or JSON that can be checked."),
}
_HELP = "The message names the cause. Run `kubereactor check FILE` to confirm your fix."
_DATA_ESCAPES = {"%": "%25", "\r": "%0D", "\n": "%0A"}
_IN_DATA = str.maketrans(_DATA_ESCAPES)
_IN_PROPERTY = str.maketrans(_DATA_ESCAPES | {":": "%3A", ",": "%2C"})


@dataclass(frozen=True)
class Remark:
    rule: Rule
    file: str
    line: int
    text: str
    """One printable line."""

    @property
    def level(self) -> str:
        return _RULES[self.rule][0]


def as_annotation(remark: Remark) -> str:
    """The message repeats the place, since the job's log shows nothing else."""
    path = _path_of(remark.file).as_posix()
    message = f"{path}:{remark.line}: {remark.text}".translate(_IN_DATA)
    return f"::{remark.level} file={path.translate(_IN_PROPERTY)},line={remark.line}::{message}"


def without_commands(line: str) -> str:
    """GitHub's runner obeys the older `##[command]` anywhere in a line that is not itself a command."""
    return line.replace("##[", "## [")


def as_sarif(remarks: Iterable[Remark], version: str) -> dict[str, Any]:
    rules = [
        {
            "id": rule,
            "shortDescription": {"text": summary},
            "fullDescription": {"text": description},
            "help": {"text": _HELP},
            "defaultConfiguration": {"level": level},
        }
        for rule, (level, summary, description) in _RULES.items()
    ]
    # GitHub tells alerts apart by rule and line, with a fingerprint that its upload action adds.
    texts: defaultdict[tuple[Rule, str, int], list[str]] = defaultdict(list)
    for remark in remarks:
        texts[remark.rule, remark.file, remark.line].append(remark.text)
    results = [_result(*place, "\n".join(dict.fromkeys(lines))) for place, lines in texts.items()]
    run = {
        "tool": {"driver": {"name": "kubereactor", "version": version, "rules": rules}},
        "results": results,
    }
    return {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}


def _result(rule: Rule, file: str, line: int, text: str) -> dict[str, Any]:
    path = _path_of(file)
    uri = path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
    region = {"startLine": line, "startColumn": 1, "endLine": line}
    return {
        "ruleId": rule,
        "level": _RULES[rule][0],
        # In SARIF, {0} is a placeholder and [text](target) a link.
        "message": {"text": text.replace("{", "{{").replace("}", "}}").replace("](", "] (")},
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}],
    }


def _path_of(file: str) -> Path:
    """GitHub wants it from the repository's root, which is where CI runs. A file outside stays absolute."""
    path, here = Path(os.path.abspath(file)), Path.cwd()  # noqa: PTH100 (a link is shown as itself)
    return path.relative_to(here) if path.is_relative_to(here) else path
