import dataclasses
import functools
from pathlib import Path

import pytest

from bus.model.stored import Write
from bus.model.text import timestamp
from bus.model.write_ids import id_of, plain

NOW = 1_800_000_000


def id_for(body=None, target="uid", now=NOW, reason="why"):
    write = Write("update", "Pod", "a", "b", body, "", reason)
    return id_of(write, target, ("r", "h", "tail"), began=now, now=now + 0.2).id


def test_the_present_time_and_the_reason_are_no_part_of_an_id():
    later = NOW + 500
    assert id_for({"at": timestamp(NOW)}) == id_for({"at": timestamp(later)}, now=later, reason="older")
    assert id_for({"at": timestamp(NOW - 60)}) != id_for({"at": timestamp(NOW - 30)})
    assert id_for({"a": 1, "b": 2}) == id_for({"b": 2, "a": 1}) != id_for({"a": 1, "b": 2}, target="other")
    assert id_for({"at": "2026-99-99T00:00:00Z"})


@dataclasses.dataclass
class Table:
    name: str


class Client:
    def drop(self, name): ...


@pytest.mark.parametrize(
    "argument",
    [
        lambda name: name,
        lambda name: {1: [{name}]},
        lambda name: name.encode(),
        lambda name: Table(name),
        lambda name: [Client(), name],
        lambda name: functools.partial(Client().drop, name),
        lambda name: Path(name).unlink,
        lambda name: functools.partial(Path(name).unlink, missing_ok=True),
        lambda name: functools.partial(lambda client: client.drop(name), Client()),
        lambda name: lambda *, name=name: name,
        lambda name: lambda: Client().drop(name),
        lambda name: lambda name=name: name,
        lambda name: "\ud800" + name,
    ],
)
def test_a_call_is_told_apart_by_its_data_and_not_by_its_clients(argument):
    first, again, other = (id_for(target=plain(argument(name))) for name in ("x", "x", "y"))
    assert first == again != other


def test_an_argument_that_holds_itself_has_an_id():
    looped = []
    looped.append(looped)
    assert id_for(target=plain(looped))
