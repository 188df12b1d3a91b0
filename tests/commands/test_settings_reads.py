"""Which settings `manifests --helm-values` fixes, since the reactor's import may have read them."""

import sys

import pytest
import yaml

from bus.manifests.bundle import shipment_of
from tests.deploy.generated import built_in, printed

REACTOR = """
import os
from typing import Annotated
from pydantic import AfterValidator, Field, model_validator
from bus import Reactor, Settings

class Mine(Settings):
    a: str = "a"
    b: str = "b"
    c: str = "c"
    {in_class}

reactor = Reactor("mine", settings=Mine)
{at_import}

@reactor.on("v1", "ConfigMap")
async def look(event, ctx):
    print(ctx.settings.c, reactor.settings.c)
"""


@pytest.mark.parametrize(
    ("in_class", "at_import", "fixed"),
    [
        ("", "", ""),
        ("", "kept = reactor.settings", ""),
        ("", "reactor.settings.a", "A"),
        ("", "Mine().b", "B"),
        ("", "os.getenv('KUBEREACTOR_MINE_A'), 'KUBEREACTOR_MINE_B' in os.environ", "AB"),
        ("both = property(lambda self: self.a + self.b)", "reactor.settings.both", "AB"),
        ("", "reactor.settings.model_dump()", "ABC"),
        ("", "dict(reactor.settings)", "ABC"),
        ("d: str = Field(default_factory=lambda data: data['a'])", "reactor.settings.d", "ABCD"),
        ("d: Annotated[str, AfterValidator(lambda _, i: i.data['a'])] = ''", "reactor.settings.d", "ABCD"),
        ("f = model_validator(mode='before')(lambda cls, data: data)", "reactor.settings.a", "ABC"),
        ("f = model_validator(mode='before')(lambda cls, data: data)", "", ""),
    ],
)
def test_only_what_the_import_may_have_read_is_fixed(tmp_path, monkeypatch, in_class, at_import, fixed):
    monkeypatch.setenv("KUBEREACTOR_MINE_C", "set")
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.delitem(sys.modules, "_kubereactor_file", raising=False)
    (file := tmp_path / "mine.py").write_text(REACTOR.format(in_class=in_class, at_import=at_import))
    assert shipment_of(str(file)).fixed_settings == {f"KUBEREACTOR_MINE_{each}" for each in fixed}


def test_the_command_fixes_the_settings_that_shape_a_built_in_reactors_roles():
    values = yaml.safe_load(printed("registration", "--helm-values"))
    assert values["reactors"]["registration"]["generated"] == built_in("registration")
    # Now it is imported already, so its reads cannot be seen.
    assert "KUBEREACTOR_REGISTRATION_TIMEOUT" in shipment_of("registration").fixed_settings
