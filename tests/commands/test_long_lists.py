"""Commands on many objects, and on long names."""

import asyncio
import json
import sys
import types

import pytest
import typer
from typer.testing import CliRunner

from bus import Entry
from bus.admin import wakes
from bus.admin.health.status import Planned
from bus.cli.commands import status
from bus.cli.output import say_table
from bus.model.errors import Unavailable
from bus.model.stored import Wake
from reactors.reporting import command

LONG = "n" * 63


def send(count, fail_at=None):
    in_flight, stored, most, reports = set(), [], [0], []

    async def put(key, _):
        in_flight.add(key)
        most[0] = max(most[0], len(in_flight))
        await asyncio.sleep(0)
        if key == fail_at:
            raise Unavailable("away")
        in_flight.remove(key)
        stored.append(key)

    store = types.SimpleNamespace(inbox=types.SimpleNamespace(put=put))
    asyncio.run(wakes.send(store, range(count), Wake(), lambda *report: reports.append(report)))
    return sorted(stored), most[0], reports


def test_wakes_are_sent_many_at_a_time_each_once_and_with_progress():
    assert send(1000) == (list(range(1000)), 256, [(done, 1000) for done in range(1, 1001)])
    assert send(0) == ([], 0, [])
    with pytest.raises(Unavailable):
        send(1000, fail_at=300)


@pytest.fixture
def runs(monkeypatch):
    printed_meanwhile = []

    def run(count, *args, **env):
        def scan(_reactor, _prefix, take, _on_progress):
            for n in range(count):
                names = dict.fromkeys(("job_id", "queue", "job_set", "pod_uid", "node", "cause"), LONG)
                exits = [{"container": LONG, "code": 137}]
                more = {
                    "run_id": f"{LONG}-{n:04}",
                    "state": "SUCCEEDED",
                    "updated_at": "2026-01-01T00:00:00Z",
                }
                take(Entry(f"run/{n}", names | more | {"exit_codes": exits}, n))
            printed_meanwhile.append(sys.stdout.buffer.getvalue().count(b"SUCCEEDED"))

        monkeypatch.setattr(command, "scan_state", scan)
        app = typer.Typer()
        app.command()(command.runs)
        result = CliRunner().invoke(app, args, env={"COLUMNS": None} | env, catch_exceptions=False)
        return result.stdout, printed_meanwhile.pop()

    return run


def test_runs_holds_only_a_part_of_a_long_list(runs):
    text, printed_meanwhile = runs(2500, "-o", "json")
    assert [each["run_id"] for each in json.loads(text)] == [f"{LONG}-{n:04}" for n in range(2500)]
    table, rows_meanwhile = runs(2500)
    assert (printed_meanwhile, rows_meanwhile) == (2000, 2000)
    assert (len(table.splitlines()), table.count("QUEUE"), f"{LONG}-2499" in table) == (2501, 1, True)


def test_runs_leaves_out_its_least_columns_on_a_narrow_terminal(runs):
    header, row = runs(1, COLUMNS="80")[0].splitlines()
    assert header.split() == ["QUEUE", "JOB", "RUN", "STATE", "CAUSE", "UPDATED"]
    assert len(row) <= 80 and "-0000" in row and "SUCCEEDED" in row
    assert "NODE" in runs(1, COLUMNS="160")[0]


def test_the_plans_totals_and_a_table_of_many_columns_fit(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    status._say_plan([Planned(LONG, "delete", LONG, 123456)])
    say_table("ABCDEFGHI", [[LONG] * 9])
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines)) == 80 and lines[1].endswith("123456")
