"""Finds a reactor by installed name, `module:attr` or `file.py`."""

import importlib
import importlib.util
import pkgutil
import sys
import traceback
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from bus.api.bound import BoundReactor
from bus.api.reactor import Reactor
from bus.model.errors import UserError
from bus.model.settings import CoreSettings

ENTRY_POINT_GROUP = "kubereactor.reactors"
_SHARED_PACKAGE = "reactors"


def installed() -> dict[str, str]:
    from importlib import metadata

    return {entry.name: entry.value for entry in metadata.entry_points(group=ENTRY_POINT_GROUP)}


def load(spec: str) -> BoundReactor:
    core = CoreSettings.from_environment()
    return BoundReactor(find(spec), core)


def find(spec: str) -> Reactor[Any]:
    source, _, attribute = spec.partition(":")
    own_folder = Path.cwd() if attribute else None
    if not source.endswith(".py"):
        if own_folder:
            sys.path.append(str(own_folder))
        elif spec in (known := installed()):
            source, _, attribute = known[spec].partition(":")
        else:
            raise UserError(
                f"no reactor is installed as {spec!r}: give one of {', '.join(sorted(known))}, "
                "a file.py or a module:attr"
            )
    try:
        module = _run_file(Path(source)) if source.endswith(".py") else import_module(source, own_folder)
    except Exception as error:
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        raise UserError(f"{_place_of(error) or source}: {cause}") from error
    return _reactor_in(module, source, attribute)


def import_module(name: str, own_folder: Path | None = None) -> ModuleType:
    """As `importlib.import_module`, except that all folders called `reactors` make up one package.

    The built-in reactors are in a namespace package of that name, which a user's folder with an
    `__init__.py` would otherwise hide. Where both have a module, the user's is taken only from `own_folder`.
    """
    if name.partition(".")[0] == _SHARED_PACKAGE and _SHARED_PACKAGE not in sys.modules:
        spec = importlib.util.find_spec(_SHARED_PACKAGE)
        if spec and spec.submodule_search_locations is not None:
            folders = pkgutil.extend_path(list(spec.submodule_search_locations), _SHARED_PACKAGE)
            first = (own_folder or Path(__file__).parents[2]) / _SHARED_PACKAGE
            spec.submodule_search_locations = sorted(folders, key=lambda folder: Path(folder) != first)
            _execute(spec)
    return importlib.import_module(name)


def _execute(spec: ModuleSpec) -> ModuleType:
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    assert spec.loader
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise
    return module


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise UserError("no such file")
    # Under a name of its own, so that a file called json.py does not replace that module.
    spec = importlib.util.spec_from_file_location("_kubereactor_file", path)
    assert spec
    sys.path.append(str(path.resolve().parent))
    return _execute(spec)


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
