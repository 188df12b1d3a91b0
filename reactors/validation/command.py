"""`kubereactor check`: the validation reactor's rules on files, with no cluster or bus."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bus.cli.plugin import Document, Format, Output, Problem, one_line, read_paths, say, say_json

if TYPE_CHECKING:
    from reactors._shared.findings import Finding

Paths = Annotated[list[str], typer.Argument(metavar="FILE...", help="Files, folders, or - for stdin.")]


def check(paths: Paths, output: Output = Format.text) -> None:
    """Validate manifests with no cluster or bus.

    Exits 0 if all are valid, 1 if one is invalid, and 2 if some input is unreadable.
    """
    from reactors.validation.rules import validate

    entries: list[dict[str, Any]] = []
    skipped: Counter[str] = Counter()
    unreadable = 0
    for item in read_paths(paths):
        if isinstance(item, Problem):
            unreadable += 1
            say(one_line(str(item)), err=True)
        elif (findings := validate(item.value)) is None:
            skipped[_text(item.value, "kind") or "without a kind"] += 1
        else:
            entries.append(_entry(item, findings))
            if output is Format.text:
                _say_findings(entries[-1])
    if output is Format.json:
        say_json(entries)
    if not (entries or skipped or unreadable):
        say("warning: the input holds no objects", err=True)
    invalid = sum(not entry["valid"] for entry in entries)
    summary = f"{len(entries) - invalid} valid, {invalid} invalid, {skipped.total()} skipped"
    if skipped:
        summary += f" ({', '.join(f'{count} {kind}' for kind, count in skipped.most_common())})"
    if unreadable:
        summary += f", {unreadable} unreadable"
    say(one_line(summary), err=output is Format.json)
    raise typer.Exit(2 if unreadable else 1 if invalid else 0)


def _entry(document: Document, findings: "list[Finding]") -> dict[str, Any]:
    metadata = document.value.get("metadata")
    return {
        "file": document.source,
        "line": document.line,
        "kind": _text(document.value, "kind"),
        "namespace": _text(metadata, "namespace"),
        "name": _text(metadata, "name") or _text(metadata, "generateName"),
        "valid": all(finding.severity != "error" for finding in findings),
        "findings": [{**vars(finding), "line": document.line_of(finding.path)} for finding in findings],
    }


def _say_findings(entry: dict[str, Any]) -> None:
    subject = f"{entry['kind'] or 'object'} {entry['name'] or '(no name)'}"
    for finding in entry["findings"]:
        where = f"{entry['file']}:{finding['line']}"
        say(one_line(f"{where}: {finding['severity']}: {subject}: {finding['path']}: {finding['message']}"))


def _text(mapping: object, key: str) -> str | None:
    value = mapping.get(key) if isinstance(mapping, dict) else None
    return value if isinstance(value, str) else None
