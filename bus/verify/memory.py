"""What handlers keep in variables of their module or closure. A crash loses it, and so does each new run.

A variable counts once a handler's own code has changed it. What a stub changes, or the story names, stands
for the outside world, which no crash touches.
"""

import contextlib
import copy
import dataclasses
import inspect
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_CONTAINERS = (dict, list, set)
_VALUES = (*_CONTAINERS, bool, int, float, str, type(None))


@dataclasses.dataclass
class _Variable:
    get: Callable[[], Any]
    set: Callable[[Any], None]
    first: Any = None
    last: Any = None
    is_memory: bool = False
    is_outside: bool = False


class Memory:
    def __init__(self, handlers: Iterable[Callable[..., Any]], story: Callable[..., Any]) -> None:
        of_story = _variables_of([story])
        self._variables: list[_Variable] = []
        for variable in (each for key, each in _variables_of(handlers).items() if key not in of_story):
            # What cannot be copied or compared is left alone.
            with contextlib.suppress(Exception):
                if isinstance(value := variable.get(), _VALUES) and copy.deepcopy(value) == value:
                    variable.first, variable.last = copy.deepcopy(value), copy.deepcopy(value)
                    self._variables.append(variable)

    @contextlib.contextmanager
    def watching(self, *, is_handler: bool = True) -> Iterator[None]:
        """Around a handler's code, or around a stub that interrupts it."""
        self._note_changes(by_handler=not is_handler)
        try:
            yield
        finally:
            self._note_changes(by_handler=is_handler)

    def _note_changes(self, *, by_handler: bool) -> None:
        for variable in self._variables:
            if not variable.is_outside and (value := variable.get()) != variable.last:
                variable.is_memory, variable.is_outside = by_handler, not by_handler
                try:
                    variable.last = copy.deepcopy(value)
                except Exception:
                    variable.last = copy.copy(value)

    def reset(self) -> None:
        self._note_changes(by_handler=False)
        for variable in self._variables:
            if variable.is_memory:
                value, first = variable.get(), copy.deepcopy(variable.first)
                if type(value) is type(first) and isinstance(value, _CONTAINERS):
                    # In place, since others may hold it too.
                    value.clear()
                    value.extend(first) if isinstance(value, list) else value.update(first)
                else:
                    variable.set(first)
                variable.last = copy.deepcopy(variable.first)


def _variables_of(handlers: Iterable[Callable[..., Any]]) -> dict[tuple[int, str], _Variable]:
    """Those that the handlers name, or the functions of the same module that they call."""
    functions = [each for each in map(inspect.unwrap, handlers) if inspect.isfunction(each)]
    seen: set[object] = set()
    variables = {}
    for function in functions:
        names = function.__globals__
        found = {(id(names), name): _global(names, name) for name in _names_in(function.__code__) & {*names}}
        found |= {(id(cell), ""): _enclosed(cell) for cell in function.__closure__ or ()}
        for key in found.keys() - seen:
            seen.add(key)
            with contextlib.suppress(ValueError):
                value = found[key].get()
                if inspect.isfunction(value) and value.__globals__ is names:
                    functions.append(value)
                else:
                    variables[key] = found[key]
    return variables


def _names_in(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names_in(each) for each in code.co_consts if inspect.iscode(each)))


def _global(names: dict[str, Any], name: str) -> _Variable:
    return _Variable(lambda: names.get(name), lambda value: names.update({name: value}))


def _enclosed(cell: types.CellType) -> _Variable:
    return _Variable(lambda: cell.cell_contents, lambda value: setattr(cell, "cell_contents", value))
