"""Tables, YAML and progress."""

import json
import sys

import pytest
import typer
import yaml
from typer.testing import CliRunner

from bus.cli import output, progress
from bus.cli.plugin import Format, Output, say_json, say_table

VALUES = [{"id": "12e345", "text": "a\nb\x1b[31m\u202e", "no": "n", "list": [1, None]}, {"id": ""}]


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(output, "_wants_yaml", False)
    app = typer.Typer()

    @app.command()
    def plugin(in_parts: bool = False, count: int = 2, chosen: Output = Format.text):
        if in_parts:
            with output.json_array() as add:
                for each in VALUES[:count]:
                    add(each)
        elif chosen is Format.json:
            say_json(VALUES[:count])
        else:
            print("text")

    return lambda *args: CliRunner().invoke(app, args)


def test_a_plugin_that_knows_only_json_prints_yaml(run):
    text = run("-o", "yaml").stdout
    assert yaml.safe_load(text) == json.loads(run("-o", "json").stdout) == VALUES
    assert text.startswith("- id: '12e345'\n")
    assert not {"\x1b", "\u202e"} & set(text)
    assert (run().stdout, run("-o", "xml").exit_code) == ("text\n", 2)


@pytest.mark.parametrize("count", "012")
@pytest.mark.parametrize("name", ["json", "yaml"])
def test_an_array_in_parts_is_the_same_text(run, name, count):
    assert run("--in-parts", "--count", count, "-o", name).stdout == run("--count", count, "-o", name).stdout


def test_a_table_fits_the_terminal_and_is_whole_in_a_pipe(capsys, monkeypatch):
    def lines(**options):
        say_table(("ID", "NAME", "CAUSE"), [("0123456789ab", "x" * 90 + "-end", "word " * 60)], **options)
        return capsys.readouterr().out.splitlines()

    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.setattr(sys, "__stdout__", None)
    assert "x" * 90 in lines()[1]
    assert lines(wrap=True) == lines()
    monkeypatch.setenv("COLUMNS", "50")
    wrapped = lines(wrap=True)
    assert (len(wrapped), max(map(len, wrapped + lines()))) in ((4, 49), (4, 50))
    assert wrapped[1].startswith("0123456789ab  xxx") and "-end" in wrapped[1]


@pytest.mark.parametrize(
    ("is_terminal", "shown"), [(True, "job: 1,000 of 4,000, about 30s left"), (False, "")]
)
def test_progress_has_an_estimate_and_only_a_terminal_gets_it(capsys, monkeypatch, is_terminal, shown):
    now = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    with progress.progress("job") as report:
        report(1, 4000)
        now[0] = 10
        report(1000, 4000)
    out, err = capsys.readouterr()
    assert (out, err.replace("\r\x1b[K", "")) == ("", shown)
