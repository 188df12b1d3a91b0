"""Finds the scenes, starts the processes that they need, and plays them in order."""

import contextlib
import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from bus.cli.plugin import UserError, say
from bus.sandbox import Process, RequestFailed, Sandbox
from reactors._demo import scenes as scene_modules
from reactors._demo.procfile import armed_commands
from reactors._demo.stage import SceneFailed, Script, Stage

# Starts one process, given its name and arguments in the Procfile and the settings of the scenes.
Launch = Callable[[Sandbox, str, Sequence[str], Mapping[str, str]], Process]


@dataclass(frozen=True)
class Scene:
    name: str
    order: int
    title: str
    processes: Sequence[str]
    play: Callable[[Stage], Script]


def find_scenes(names: Sequence[str] = ()) -> list[Scene]:
    """The scenes of these names, or all, by their `ORDER`."""
    known = [module.name for module in pkgutil.iter_modules(scene_modules.__path__) if module.name[0] != "_"]
    if unknown := [name for name in names if name not in known]:
        raise UserError(f"there is no scene {unknown[0]!r}; the scenes are {', '.join(known)}")
    found = []
    for name in set(names or known):
        module = importlib.import_module(f"{scene_modules.__name__}.{name}")
        found.append(
            Scene(name, module.ORDER, module.TITLE, getattr(module, "PROCESSES", [name]), module.play)
        )
    return sorted(found, key=lambda scene: (scene.order, scene.name))


def as_administrator(box: Sandbox, name: str, args: Sequence[str], settings: Mapping[str, str]) -> Process:
    return box.spawn(*args, env=settings)


def perform(box: Sandbox, scenes: Sequence[Scene], launch: Launch = as_administrator) -> list[str]:
    """Plays every scene and returns the names of those that failed. Its processes are gone by then."""
    with contextlib.ExitStack() as cleanup:
        stages = [Stage(box, f"demo-{scene.name.replace('_', '-')}") for scene in scenes]
        scripts = [scene.play(stage) for scene, stage in zip(scenes, stages, strict=True)]
        settings: dict[str, str] = {}
        for script in scripts:
            cleanup.callback(script.close)
            settings |= next(script)

        needed = {"bridge"}.union(*(scene.processes for scene in scenes))
        processes = {}
        for name, args in armed_commands().items():
            if name in needed:
                say(f"Starting kubereactor {' '.join(args)}")
                processes[name] = launch(box, name, args, settings)
                cleanup.callback(processes[name].kill)

        failed = []
        for scene, stage, script in zip(scenes, stages, scripts, strict=True):
            stage.processes.update((name, processes[name]) for name in ("bridge", *scene.processes))
            if not _play(scene, stage, script):
                failed.append(scene.name)
        return failed


def _play(scene: Scene, stage: Stage, script: Script) -> bool:
    say(f"\n{scene.name}: {scene.title}")
    try:
        if next(script, None) is not None:
            raise SceneFailed("the scene yields more than once")
    except (SceneFailed, RequestFailed, OSError) as error:
        say(f"  [failed] {error}", err=True)
        for name, process in stage.processes.items():
            say(f"--- the log of {name} ends:\n{process.tail()}", err=True)
        return False
    return True
