"""Tells which of the user's own files a reactor imports, also later on and when the import fails."""

import site
import sys
import sysconfig
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType


class ImportObserver:
    def __init__(self, folder: Path, on_file: Callable[[str], None]) -> None:
        self._folder, self._on_file = folder, on_file
        libraries = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
        self._not_the_users = [*map(Path, libraries), Path(__file__).parents[1]]

    def install(self) -> None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec and spec.origin:
            files = [Path(spec.origin)]
        else:
            # Creating the module is one way to mend the import.
            places = [Path(folder, name.rpartition(".")[2]) for folder in path or [str(self._folder)]]
            files = [each for place in places for each in (Path(f"{place}.py"), place / "__init__.py")]
        for file in files:
            if not any(map(file.is_relative_to, self._not_the_users)):
                self._on_file(str(file))
        return spec
