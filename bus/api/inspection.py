"""What a handler's own signature and code say about the event that it wants."""

import dis
import inspect
import itertools
import types
import typing
from typing import Any

from bus.api.reactor import Handler
from bus.model.errors import UserError


def names_previous(handler: Handler) -> bool:
    """Keeping it costs a read and a write for each event, so it is kept only where it can be asked for."""

    def names_it(code: types.CodeType) -> bool:
        inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
        return "previous" in code.co_names or any(map(names_it, inner))

    code = getattr(inspect.unwrap(handler), "__code__", None)
    return code is not None and names_it(code)


def may_pass_event_on(handler: Handler) -> bool:
    """False only if all that it does with its event is to read attributes, so that no other code sees it."""
    if not inspect.isfunction(handler) or hasattr(handler, "__wrapped__") or not handler.__code__.co_argcount:
        return True
    code = handler.__code__
    name = code.co_varnames[0]
    if name in code.co_cellvars or not {"locals", "vars", "eval"}.isdisjoint(code.co_names):
        return True
    for step, following in itertools.pairwise(dis.get_instructions(code)):
        if "FAST" not in step.opname:
            continue
        # Newer Pythons load two variables in one instruction.
        *earlier, last = step.argval if isinstance(step.argval, tuple) else [step.argval]
        if name in earlier or (last == name and following.opname not in ("LOAD_ATTR", "LOAD_METHOD")):
            return True
    return False


def model_of(handler: Handler) -> Any:
    """The pydantic model in the annotation `Event[Model]`, if there is one."""
    annotation = next(iter(inspect.signature(handler).parameters.values())).annotation
    if isinstance(annotation, str):
        # Only this annotation is resolved: the others may name what is imported under TYPE_CHECKING.
        def event_only() -> None: ...

        event_only.__annotations__ = {"event": annotation}
        try:
            names = inspect.unwrap(handler).__globals__
            annotation = inspect.get_annotations(event_only, globals=names, eval_str=True)["event"]
        except NameError as error:
            raise UserError(
                f"handler {handler.__name__}: its event's annotation is read at run time, but {error}"
            ) from error
    return next((model for model in typing.get_args(annotation) if hasattr(model, "model_validate")), None)
