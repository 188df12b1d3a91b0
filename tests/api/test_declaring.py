"""Mistakes in a declaration fail at import, and reactors are found in three ways."""

import sys

import pytest

from bus import Reactor, Settings
from bus.api import loader
from bus.api.bound import BoundReactor
from bus.model.errors import UserError
from bus.model.settings import CoreSettings

SOURCE = """from bus import Reactor
reactor = Reactor("mine")
@reactor.on("v1", "ConfigMap")
async def handle(event, ctx): ...
"""


def synchronous(event, ctx): ...
async def one_argument(event): ...
async def fine(event, ctx): ...


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda r: Reactor("My_Reactor"), "lower-case letters"),
        (lambda r: Reactor("a", settings=dict), "derives from bus.Settings"),
        (lambda r: r.on("v1", "ConfigMap")(synchronous), "`async def`"),
        (lambda r: r.on("v1", "ConfigMap")(one_argument), "must take (event, ctx)"),
        (lambda r: r.on("v1", "configmaps"), '("apps/v1", "Deployment")'),
        (lambda r: r.on("v1", "Pod", labels="a=b=c"), "key=value"),
        (lambda r: r.on("v1", "Pod", labels={"a": "b"}), "a selector in text"),
        (lambda r: r.on("v1", "Pod", only="spec"), "only=['spec']"),
        (lambda r: r.on("v1", "Node", namespace="a"), "leave out the namespace"),
        (lambda r: r.on("v1", "Pod", fields="status.phase in (Running)"), "not field=value"),
        (lambda r: r.on("v1", "Pod", namespace="a/b"), "'a/b' is not a name"),
        (lambda r: r.reads("v1", "Pod", name="a/log"), "'a/log' is not a name"),
        (lambda r: r.reads("v1", "Pod", namespaced=False), "Pod is namespaced"),
        (lambda r: r.reads("a.test/v1", "A", namespaced="no"), "True or False"),
        (lambda r: r.on("a.test/v1", "A", namespace="a", namespaced=False), "leave out the namespace"),
        (
            lambda r: (r.reads("a.test/v1", "A", namespace="a"), r.on("a.test/v1", "A", namespaced=False)),
            "leave out the namespace",
        ),
        (
            lambda r: (r.reads("a.test/v1", "A", namespaced=True), r.on("a.test/v2", "A", namespaced=False)),
            "A was declared namespaced",
        ),
        (lambda r: r.writes("v1", "Pod", "patch"), "create, update, status, delete"),
        (lambda r: r.on("v1", "Pod")(r.on("v1", "Pod")(fine)), "rename one"),
    ],
)
def test_a_mistake_says_what_to_change(mistake, advice):
    with pytest.raises(UserError) as raised:
        mistake(Reactor("test"))
    assert advice in str(raised.value)


def test_a_wrong_setting_is_named_without_its_value(monkeypatch):
    class Mine(Settings):
        port: int

    monkeypatch.setenv("KUBEREACTOR_MY_OWN_PORT", "sesame")
    with pytest.raises(UserError, match="KUBEREACTOR_MY_OWN_PORT: Input should be a valid integer") as raised:
        _ = Reactor("my-own", settings=Mine).settings
    assert "sesame" not in str(raised.value)


def test_settings_are_read_once_at_the_start(monkeypatch):
    class Mine(Settings):
        port: int

    reactor = Reactor("mine", settings=Mine)
    reactor.on("v1", "Pod")(fine)
    monkeypatch.setenv("KUBEREACTOR_MINE_PORT", "1")
    bound = BoundReactor(reactor, CoreSettings())
    bound.check_settings()
    monkeypatch.setenv("KUBEREACTOR_MINE_PORT", "2")
    assert bound.settings.port == bound.with_scopes({}).settings.port == 1


def test_of_postponed_annotations_only_that_of_the_event_must_resolve(folder):
    source = (
        "from __future__ import annotations\nfrom pydantic import BaseModel\nfrom bus import Event\n"
        + SOURCE.replace("event, ctx", "event: Event[Model], ctx: OnlyForMypy")
    )
    (folder / "mine.py").write_text(source + "class Model(BaseModel): ...")
    assert [model.__name__ for model in loader.load("mine.py").models.values()] == ["Model"]
    (folder / "other.py").write_text(source)
    with pytest.raises(UserError, match="name 'Model' is not defined"):
        loader.load("other.py")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path)])
    return tmp_path


@pytest.mark.parametrize("spec", ["third_party.py", "third_party:reactor", "mine"])
def test_a_file_a_module_and_an_entry_point_all_load(folder, spec):
    (folder / "third_party.py").write_text(SOURCE)
    (package := folder / "third_party-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: third-party\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[kubereactor.reactors]\nmine = third_party:reactor\n")
    assert loader.load(spec).name == "mine"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SOURCE.replace("async def", "def"), r"mine.py:3: .*`async def`"),
        (SOURCE + "import missing", "mine.py:5: ModuleNotFoundError"),
        (SOURCE + "def", r"SyntaxError.*line 5"),
        (SOURCE + "second = Reactor('second')", "mine.py:reactor or mine.py:second"),
        (SOURCE.partition("@")[0], "has no handler"),
        ("", "defines no reactor"),
    ],
)
def test_a_broken_file_is_one_clear_error(folder, source, message):
    (folder / "mine.py").write_text(source)
    with pytest.raises(UserError, match=message):
        loader.load("mine.py")
