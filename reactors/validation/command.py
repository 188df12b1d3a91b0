"""`kubereactor check`: the validation reactor's rules on files, with no cluster or bus."""

import enum
import functools
import itertools
import os
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bus.cli.plugin import Document, Problem, one_line, read_paths, say, say_json, say_yaml
from reactors.validation.remarks import Remark, Rule, as_annotation, as_sarif, without_commands

if TYPE_CHECKING:
    from reactors._shared.findings import Finding


class Format(enum.StrEnum):
    text = "text"
    json = "json"
    yaml = "yaml"
    sarif = "sarif"
    github = "github"


Paths = Annotated[list[str], typer.Argument(metavar="FILE...", help="Files, folders, or - for stdin.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="Output format.")]
Exclude = Annotated[
    list[str] | None, typer.Option(metavar="GLOB", help="In folders, skip what matches. May be repeated.")
]
Lenient = Annotated[
    bool, typer.Option("--lenient", help="Treat named files as if they were found in a folder, for hooks.")
]
# An object with its findings, which are None if it has no rules here.
Verdict = tuple[Document, "list[Finding] | None"]


def check(
    paths: Paths, output: Output = Format.text, exclude: Exclude = None, lenient: Lenient = False
) -> None:
    """Validate manifests with no cluster or bus.

    In a folder, it skips chart templates, kustomize patches and files that name none of our kinds.
    Exits 0 if all are valid, 1 if one is invalid, and 2 if some input is unreadable.
    """
    entries: list[dict[str, Any]] = []
    remarks: list[Remark] = []
    skipped: Counter[str] = Counter()
    skipped_files: Counter[str] = Counter()
    unreadable = 0
    for item in _judge(paths, exclude or [], lenient, skipped_files):
        if isinstance(item, Problem):
            unreadable += 1
            found = [Remark("unreadable-input", item.source, item.line, one_line(item.cause))]
        elif item[1] is None:
            skipped[_text(item[0].value, "kind") or "without a kind"] += 1
            continue
        else:
            entries.append(_entry(item[0], item[1]))
            found = list(_remarks_on(entries[-1]))
        remarks += found
        for remark in found:
            _say_remark(remark, output)

    if output is Format.json:
        say_json(entries)
    elif output is Format.yaml:
        say_yaml(entries)
    elif output is Format.sarif:
        from importlib.metadata import version

        say_json(as_sarif(remarks, version("kubereactor")))
    if not (entries or skipped or skipped_files or unreadable):
        say("warning: the input holds no objects", err=True)
    invalid = sum(not entry["valid"] for entry in entries)
    summary = (
        f"{len(entries) - invalid} valid, {invalid} invalid, {skipped.total()} skipped{_counts(skipped)}"
    )
    if unreadable:
        summary += f", {unreadable} unreadable"
    if files := skipped_files.total():
        summary += f"; {files} file{'s' * (files > 1)} skipped{_counts(skipped_files)}"
    say(without_commands(one_line(summary)), err=output in (Format.json, Format.yaml, Format.sarif))
    raise typer.Exit(2 if unreadable else 1 if invalid else 0)


def _judge(
    paths: list[str], exclude: list[str], lenient: bool, skipped_files: Counter[str]
) -> Iterator[Verdict | Problem]:
    from reactors.validation.repository import Repository, Skip, names_a_known_kind
    from reactors.validation.rules import validate

    repository = Repository(
        exclude, lambda file: (each.value for each in read_paths([file]) if isinstance(each, Document))
    )

    def judged(item: Document | Problem) -> Verdict | Problem:
        return item if isinstance(item, Problem) else (item, validate(item.value))

    def is_wanted(folder: str, file: str) -> bool:
        if reason := repository.reason_to_skip(file, folder):
            skipped_files[reason] += 1
        return reason is None

    for path in paths:
        is_folder = os.path.isdir(path)  # noqa: PTH112 (Path.is_dir raises on an over-long name)
        if path == "-" or not (is_folder or (lenient and os.path.isfile(path))):  # noqa: PTH113
            yield from map(judged, read_paths([path]))
        elif is_folder or is_wanted(os.curdir, path):
            items = read_paths([path], wanted=functools.partial(is_wanted, path))
            for file, of_file in itertools.groupby(items, lambda item: item.source):
                results = list(map(judged, of_file))
                # The rules also know one of our objects whose kind is misspelt.
                has_verdict = any(isinstance(each, tuple) and each[1] is not None for each in results)
                if has_verdict or names_a_known_kind(file):
                    yield from results
                else:
                    skipped_files[Skip.UNRELATED] += 1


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


def _remarks_on(entry: dict[str, Any]) -> Iterator[Remark]:
    subject = f"{entry['kind'] or 'object'} {entry['name'] or '(no name)'}"
    for finding in entry["findings"]:
        rule: Rule = "invalid-manifest" if finding["severity"] == "error" else "doubtful-manifest"
        text = one_line(f"{subject}: {finding['path']}: {finding['message']}")
        yield Remark(rule, entry["file"], finding["line"], text)


def _say_remark(remark: Remark, output: Format) -> None:
    where = one_line(f"{remark.file}:{remark.line}")
    if output is Format.github:
        say(as_annotation(remark))
    elif remark.rule == "unreadable-input":
        say(f"{where}: {remark.text}", err=True)
    elif output is Format.text:
        say(f"{where}: {remark.level}: {remark.text}")


def _counts(counter: Counter[str]) -> str:
    return f" ({', '.join(f'{count} {what}' for what, count in counter.most_common())})" if counter else ""


def _text(mapping: object, key: str) -> str | None:
    value = mapping.get(key) if isinstance(mapping, dict) else None
    return value if isinstance(value, str) else None
