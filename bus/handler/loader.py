"""Finds a reactor by installed name, `module:attr` or `file.py`."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from bus.handler.bound import BoundReactor
from bus.handler.reactor import Reactor
from bus.model.errors import UserError
from bus.model.settings import CoreSettings

ENTRY_POINT_GROUP = "kubereactor.reactors"


def installed() -> dict[str, str]:
    from importlib import metadata

    return {entry.name: entry.value for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)}


def load(spec: str) -> BoundReactor:
    core = CoreSettings.from_environment()
    source, _, attribute = spec.partition(":")
    if not source.endswith(".py"):
        if attribute:
            sys.path.append(str(Path.cwd()))
        elif spec in (known := installed()):
            source, _, attribute = known[spec].partition(":")
        else:
            raise UserError(
                f"no reactor is installed as {spec!r}: give one of {', '.join(sorted(known))}, "
                "a file.py or a module:attr"
            )
    try:
        module = _run_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    except Exception as error:
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise UserError(f"{_place_of(error) or source}: {cause}") from None
    return BoundReactor(_reactor_in(module, source, attribute), core)


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError("no such file")
    # Under a name of its own, so that a file called json.py does not replace that module.
    spec = importlib.util.spec_from_file_location("_kubereactor_file", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))
    spec.loader.exec_module(module)
    return module


def _place_of(error: Exception) -> str:
    """The innermost line of a module's own top-level code."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    return f"{frames[-1].filename}:{frames[-1].lineno}" if frames else ""


def _reactor_in(module: ModuleType, source: str, attribute: str) -> Reactor[Any]:
    found = {name: value for name, value in vars(module).items() if isinstance(value, Reactor)}
    if not found:
        raise UserError(f'{source} defines no reactor: add reactor = Reactor("name")')
    if not attribute and len(found) == 1:
        return found.popitem()[1]
    if attribute not in found:
        raise UserError(f"say which reactor to run: {' or '.join(f'{source}:{name}' for name in found)}")
    return found[attribute]
