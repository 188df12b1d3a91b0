"""Refuses a reactor's file whose imports would fail in the pod. Only the file goes into the ConfigMap."""

import ast
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from bus.manifests import image_modules
from bus.model.errors import UserError

_OUR_FOLDER = Path(__file__).resolve().parents[2]
_CATCH_A_FAILED_IMPORT = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}


def require_no_siblings(source: Path, loaded: set[str]) -> None:
    """Call it after loading the file. `loaded` names the modules that this imported, by whatever means."""
    needed: dict[str, int] = {}
    optional: set[str] = set()
    for dotted, line, is_optional in _imports(ast.parse(source.read_bytes()), is_optional=False):
        name = dotted.partition(".")[0]
        if is_optional:
            optional.add(name)
        else:
            needed.setdefault(name, line)
    folder = source.resolve().parent
    # What an optional sibling imports in turn cannot be told from what the file needs.
    if not any(_is_sibling(name, folder) for name in optional):
        needed |= {name: 0 for name in sorted(loaded) if "." not in name and name not in needed}
    for name, line in needed.items():
        if _is_sibling(name, folder) and not _is_this_file(name, source):
            raise UserError(
                f"{source}{f':{line}' if line else ''} imports {name} from its own folder, but only "
                f"{source.name} would be shipped: move that code into it, or make a package with "
                "`kubereactor init NAME --package`"
            )


def require_libraries(source: Path, added: Iterable[str]) -> None:
    """`added` are the modules that the user's image has beyond those of kubereactor's."""
    modules = image_modules.MODULES.union(added)
    lacking: dict[str, int] = {}
    for name, line, is_optional in _imports(ast.parse(source.read_bytes()), is_optional=False):
        part = None if is_optional else image_modules.missing_part(name, modules)
        if part and not _is_this_file(part, source):
            lacking.setdefault(part, line)
    if lacking:
        raise UserError(
            f"{source}:{min(lacking.values())} imports {', '.join(lacking)}, which kubereactor's image "
            "lacks, so the pod would fail: make a package with `kubereactor init NAME --package`, or, if "
            f"your own image has that, add {' '.join(f'--image-has {name}' for name in lacking)}"
        )


def _imports(node: ast.AST, *, is_optional: bool) -> Iterator[tuple[str, int, bool]]:
    """With those inside functions, which would fail only when an event comes."""
    if isinstance(node, ast.Import):
        yield from ((each.name, node.lineno, is_optional) for each in node.names)
    elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
        yield from ((f"{node.module}.{each.name}", node.lineno, is_optional) for each in node.names)
    guarded = node.body if isinstance(node, ast.If | ast.Try | ast.With) and _can_do_without(node) else []
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _imports(child, is_optional=is_optional or child in guarded)


def _can_do_without(node: ast.If | ast.Try | ast.With) -> bool:
    if isinstance(node, ast.With):
        calls = (each.context_expr for each in node.items if isinstance(each.context_expr, ast.Call))
        return any(
            ast.unparse(call.func) in ("suppress", "contextlib.suppress")
            and not _CATCH_A_FAILED_IMPORT.isdisjoint(map(ast.unparse, call.args))
            for call in calls
        )
    if isinstance(node, ast.If):
        return ast.unparse(node.test) in ("TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'")
    return any(
        not handler.type
        or any(isinstance(n, ast.Name) and n.id in _CATCH_A_FAILED_IMPORT for n in ast.walk(handler.type))
        for handler in node.handlers
    )


def _is_this_file(name: str, source: Path) -> bool:
    """The loader's name for it, or the name under which it is shipped."""
    return name == "_kubereactor_file" or name == source.stem == "reactor"


def _is_sibling(name: str, folder: Path) -> bool:
    module = sys.modules.get(name)
    spec = getattr(module, "__spec__", None) if module else importlib.util.find_spec(name)
    if not spec or (folder == _OUR_FOLDER and name in ("bus", "reactors")):
        return False
    places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
    beside = [place for place in map(Path, places) if place.parent.resolve() == folder]
    if not any(place.is_file() or any(place.rglob("*.py")) for place in beside):
        return False
    # A package that is installed from this folder may well be installed in the image too.
    return name == "reactors" or name not in metadata.packages_distributions()
