"""The files that `kubereactor init` writes."""

import importlib.util
import keyword
import shutil
import sys
from pathlib import Path
from string import Template
from typing import NamedTuple

from bus.api import loader
from bus.api.reactor import Reactor
from bus.api.settings import prefix_of
from bus.manifests import image_modules
from bus.model.errors import UserError

_REACTOR = Template("""\
from bus import Context, Event, Reactor

reactor = Reactor("$name")
reactor.writes("v1", "ConfigMap", "update")


@reactor.on("v1", "ConfigMap", labels="greet=yes")
async def greet(event: Event, ctx: Context) -> None:
    await ctx.update(event.object, {"data": {"greeting": f"hello, {event.name}"}})
""")
_TEST = Template("""\
from $module import reactor

CONFIG = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "world", "labels": {"greet": "yes"}}}


def test_it_greets_once(harness):
    world = harness(reactor)
    assert world.deliver(CONFIG).outcome == "done"
    greeted = world.get("v1", "ConfigMap", "world", "default")
    assert greeted["data"] == {"greeting": "hello, world"}
    assert world.deliver(greeted).writes == []


def test_it_survives_crashes_and_races(verify):
    def story(world):
        world.deliver(CONFIG)
        world.deliver(CONFIG | {"data": {"greeting": "edited"}})

    verify(reactor, story)
""")
_SAMPLE = """\
apiVersion: v1
kind: ConfigMap
metadata:
  name: world
  labels:
    greet: "yes"
"""
_PACKAGE_TEMPLATE = Path(__file__).with_name("package_template")
"""Its files end in `.in` and spell a leading dot `dot-`, so that no tool takes them for this project's."""
_PACKAGE_LIBRARY = "humanize"
_OUR_PROCESSES = ("bridge", "gateway")
_RUN_BY_TOOLS = ("conftest", "setup", "sitecustomize", "usercustomize", "tests")


class Files(NamedTuple):
    reactor: Path
    test: Path
    sample: Path


def write(name: str, folder: Path) -> Files:
    """Writes all the files or none, and never replaces one."""
    _require_free(name)
    module = _module_for(name, folder)
    files = Files(folder / f"{module}.py", folder / f"test_{module}.py", folder / f"{module}.yaml")
    texts = (_REACTOR.substitute(name=name), _TEST.substitute(module=module), _SAMPLE)
    written: list[Path] = []
    try:
        for path, text in zip(files, texts, strict=True):
            with path.open("x") as file:
                written.append(path)
                file.write(text)
    except OSError as error:
        for each in written:
            each.unlink()
        raise _unwritten(path, error) from error
    return files


def write_package(name: str, folder: Path) -> Path:
    """Makes the folder of a new project, whole or not at all."""
    _require_free(name)
    project, module = folder / name, _module_for(name, folder)
    if module == _PACKAGE_LIBRARY or not image_modules.missing_part(module):
        module = f"reactor_{module}"

    def filled(text: str) -> str:
        text = text.replace("__NAME__", name).replace("__MODULE__", module)
        return text.replace("__PREFIX__", prefix_of(name))

    try:
        project.mkdir()
    except OSError as error:
        raise _unwritten(project, error) from error
    try:
        for template in _PACKAGE_TEMPLATE.rglob("*.in"):
            relative = str(template.relative_to(_PACKAGE_TEMPLATE).with_suffix(""))
            path = project / filled(relative.replace("dot-", "."))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(filled(template.read_text()))
    except OSError as error:
        shutil.rmtree(project)
        raise _unwritten(project, error) from error
    return project


def _require_free(name: str) -> None:
    Reactor(name)
    if name in _OUR_PROCESSES or name in loader.installed():
        raise UserError(f"{name} is installed already, and your reactor would replace its Deployment")


def _unwritten(path: Path, error: OSError) -> UserError:
    cause = "it exists already" if isinstance(error, FileExistsError) else error.strerror
    return UserError(f"cannot write {path}: {cause}. Nothing was written")


def _module_for(name: str, folder: Path) -> str:
    """A name that the test can import, and that hides no other module."""
    module = name.replace("-", "_")
    if (
        not module.isidentifier()
        or keyword.iskeyword(module)
        or module in (*sys.stdlib_module_names, *_RUN_BY_TOOLS)
        or module.startswith("test_")
        or (folder / module / "__init__.py").exists()
        or _is_found_elsewhere(module, folder)
    ):
        return f"reactor_{module}"
    return module


def _is_found_elsewhere(module: str, folder: Path) -> bool:
    spec = importlib.util.find_spec(module)
    return spec is not None and spec.origin != str(folder.absolute() / f"{module}.py")
