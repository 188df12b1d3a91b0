"""A digest of a reactor's code and settings. When it changes, watched objects are handled again."""

import contextlib
import functools
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from bus.api.reactor import Handler
from bus.model.keys import digest


def digest_of(handlers: Iterable[Handler], settings: Any) -> str:
    """It goes on the bus, and any setting may be a secret. So settings are hashed as passwords are stored."""
    functions = filter(
        inspect.isfunction, (getattr(each, "__func__", each) for each in map(inspect.unwrap, handlers))
    )
    names = (each.__globals__ for each in functions)
    places = frozenset(
        (each["__file__"], each.get("__package__") or "") for each in names if each.get("__file__")
    )
    code = msgspec.json.encode(_of_source(places))
    if settings is not None:
        from bus.api.settings import chosen_in

        if chosen := chosen_in(settings):
            text = msgspec.json.encode(chosen, order="sorted")
            return hashlib.scrypt(text, salt=code, n=2**14, r=8, p=1, dklen=8).hex()
    return digest(code, 16)


@functools.cache
def _of_source(places: frozenset[tuple[str, str]]) -> list[str]:
    """Takes the file and package of each handler. Only contents count, so moving the code changes nothing."""
    files, folders, roots = set[str](), set[str](), set[str]()
    for file, package in places:
        files.add(file)
        if package:
            roots.add(package.partition(".")[0])
            if Path(file).with_name("__init__.py").exists():
                # Also what a handler imports only when it runs.
                files.update(map(str, Path(file).parent.glob("*.py")))
        if not file.startswith(_libraries()):
            # The folder that the file, or its package, is imported from.
            depth = len(package.split(".")) if package else 0
            paths = (Path(file).absolute(), Path(file).resolve())
            folders.update(
                f"{each}/".replace("//", "/") for path in paths for each in path.parents[depth:][:1]
            )
    beside = tuple(folders)
    for name, module in list(sys.modules.items()):
        if name != "__main__" and inspect.ismodule(module) and (loaded := vars(module).get("__file__")):
            is_beside = loaded.startswith(beside) and not loaded.startswith(_libraries())
            if is_beside or name.partition(".")[0] in roots:
                files.add(loaded)
    digests = set()
    for each in files:
        with contextlib.suppress(OSError):
            digests.add(digest(Path(each).read_bytes(), 32))
    return sorted(digests)


@functools.cache
def _libraries() -> tuple[str, ...]:
    """Folders that hold no code of the user's, though they can lie in the user's folder."""
    installed = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
    return tuple(f"{each}/" for each in (*installed, Path(__file__).parents[1]))
