"""Works out a ShinyProxy server's Spring settings from its application.yml and its container.

Values may be secrets. Callers compare them; what they show is a setting's `origin`.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

CONFIG_FILE = "/opt/shinyproxy/application.yml"

_OTHER_CONFIG = re.compile(r"/opt/shinyproxy(/config(/.*)?|/application[^/]*\.(ya?ml|properties))?/?")
_OPTION = re.compile(r"(--|-D)([\w.\[\]-]+)=(.*)", re.DOTALL)
_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
_JVM_VARIABLES = ("_JAVA_OPTIONS", "JDK_JAVA_OPTIONS", "JAVA_TOOL_OPTIONS")
_FLAGS = dict.fromkeys(("true", "on", "yes", "1"), True) | dict.fromkeys(("false", "off", "no", "0"), False)


class UndecidableError(Exception):
    """A setting's value cannot be told without running the server."""

    def __init__(self, origin: str, why: str) -> None:
        super().__init__(f"{origin} {why}")
        self.origin = origin
        self.why = why


@dataclass(frozen=True)
class Setting:
    name: str
    """Lower case, with dots between the parts and list indexes as parts."""
    origin: str
    raw: str | None = field(repr=False)
    """As written, or None if it is not in the manifest."""

    @property
    def text(self) -> str:
        if self.raw is None:
            raise UndecidableError(self.origin, "gets its value when the server starts")
        if any(opening in self.raw for opening in ("${", "$(")):
            raise UndecidableError(self.origin, "holds a placeholder")
        return self.raw.strip()

    @property
    def flag(self) -> bool:
        if self.text.lower() not in _FLAGS:
            raise UndecidableError(self.origin, "is neither true nor false")
        return _FLAGS[self.text.lower()]


@dataclass(frozen=True)
class _Source:
    settings: Sequence[Setting] = ()
    variables: bool = False
    unseen: str = ""
    """Names a source whose content is out of sight. It may set anything that starts with `prefix`."""
    prefix: str = ""

    def spellings(self, key: str) -> set[str]:
        return {key.replace("-", ""), key.replace("-", "." if self.variables else "")}

    def require_visible(self, key: str) -> None:
        names = self.spellings(key)
        if self.unseen and any(n.startswith(self.prefix) or self.prefix.startswith(f"{n}.") for n in names):
            raise UndecidableError(self.unseen, "may override any setting")


@dataclass(frozen=True)
class SpringConfig:
    """Keys are asked for in Spring's canonical form. A look-up may raise `UndecidableError`."""

    sources: Sequence[_Source]
    """The highest precedence comes first."""

    @classmethod
    def of(cls, document: Any, container: Mapping[str, Any], *, root: str = "") -> Self:
        """`root` starts the origin of each setting of the document."""
        outer, file = list(_container_sources(container)), _Source(list(_flatten(document, "", root)))
        return cls([*outer, *_other_files(container, [*outer, file]), file])

    @property
    def unseen(self) -> list[str]:
        """The sources that cannot be read and may set anything."""
        return [source.unseen for source in self.sources if source.unseen and not source.prefix]

    def visible(self) -> Self:
        """The settings as they are if the sources that cannot be read override nothing."""
        return type(self)([source for source in self.sources if not source.unseen])

    def get(self, key: str) -> Setting | None:
        found = self._winning(key)
        return found[0] if found else None

    def text(self, key: str, default: str = "") -> str:
        return setting.text if (setting := self.get(key)) else default

    def flag(self, key: str, *, default: bool) -> bool:
        return setting.flag if (setting := self.get(key)) else default

    def items(self, key: str) -> list[str]:
        """A list, or a string split at commas. The items of a list are not split again."""
        items: list[str] = []
        for setting in self._winning(key):
            items += [setting.text] if setting.name[-1].isdigit() else setting.text.split(",")
        return [item.strip() for item in items if item.strip()]

    def under(self, key: str) -> list[Setting]:
        """Every setting below this key, overridden or not."""
        found = []
        for source in self.sources:
            source.require_visible(key)
            prefixes = tuple(f"{name}." for name in source.spellings(key))
            found += [setting for setting in source.settings if setting.name.startswith(prefixes)]
        return found

    def _winning(self, key: str) -> list[Setting]:
        for source in self.sources:
            source.require_visible(key)
            names = source.spellings(key)
            whole = [setting for setting in source.settings if setting.name in names]
            listed = [setting for setting in source.settings if _list_name(setting) in names]
            if len({setting.raw for setting in whole}) > 1 or (whole and listed):
                raise UndecidableError(whole[0].origin, "is set twice, under different spellings")
            if whole or listed:
                return whole[:1] or listed
        return []


def server_container(pod_spec: Any) -> Mapping[str, Any]:
    containers = _mappings(pod_spec, "containers")
    return next((c for c in containers if c.get("name") == "shinyproxy"), containers[0] if containers else {})


def _mappings(parent: Any, key: str) -> list[Mapping[str, Any]]:
    items = parent.get(key) if isinstance(parent, Mapping) else None
    return [item for item in items if isinstance(item, Mapping)] if isinstance(items, list) else []


def _list_name(setting: Setting) -> str | None:
    name, _, last = setting.name.rpartition(".")
    return name if last.isdigit() else None


def _property_name(key: str) -> str:
    return re.sub(r"[-_\]]", "", key.lower()).replace("[", ".").strip(".")


def _variable_name(name: str) -> str:
    return re.sub(r"[-_.]+", ".", name.lower())


def _scalar(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None or value == [] else str(value)


def _flatten(document: Any, name: str, origin: str) -> Iterator[Setting]:
    pending = [(document, name, origin)]
    while pending:
        value, name, origin = pending.pop()
        if isinstance(value, Mapping):
            pending += reversed([(v, f"{name}.{k}", f"{origin}.{k}") for k, v in value.items()])
        elif isinstance(value, list) and value:
            pending += reversed([(v, f"{name}.{i}", f"{origin}[{i}]") for i, v in enumerate(value)])
        else:
            yield Setting(_property_name(name), origin.lstrip("."), _scalar(value))


def _words(line: str) -> list[str]:
    return [re.sub("[\"']", "", word) for word in _WORD.findall(line)]


def _command(container: Mapping[str, Any]) -> Iterator[str]:
    for words in (container.get("command"), container.get("args")):
        for word in map(str, words if isinstance(words, list) else ()):
            # Anything but a whole option may be a line for a shell.
            yield from [word] if _OPTION.fullmatch(word) else _words(word)


def _options(words: Sequence[str], kind: str, where: str, *, certain: bool = True) -> _Source:
    options = [option for option in map(_OPTION.fullmatch, words) if option and option[1] == kind]
    values = {option[2]: option[3] if certain else None for option in options}
    return _Source([Setting(_property_name(key), f"{where} ({key})", raw) for key, raw in values.items()])


def _inline_json(text: str | None) -> _Source:
    where = "env SPRING_APPLICATION_JSON"
    try:
        settings = list(_flatten(json.loads(text or ""), "", ""))
    except (ValueError, RecursionError):
        return _Source(unseen=where)
    return _Source(
        [Setting(setting.name, f"{where} ({setting.origin})", setting.raw) for setting in settings]
    )


def _container_sources(container: Mapping[str, Any]) -> Iterator[_Source]:
    env = {
        str(variable.get("name")): None if variable.get("valueFrom") else _scalar(variable.get("value"))
        for variable in _mappings(container, "env")
    }
    command = list(_command(container))

    yield _options(command, "--", "container argument")
    if env.get("SPRING_APPLICATION_JSON", "") != "":
        yield _inline_json(env["SPRING_APPLICATION_JSON"])
    yield _options(command, "-D", "container argument")
    for name in (*_JVM_VARIABLES, "JAVA_OPTS"):
        text = env.get(name, "")
        # The JVM does not read JAVA_OPTS itself: whether it counts depends on the image.
        certain = name in _JVM_VARIABLES
        yield (
            _Source(unseen=f"env {name}")
            if text is None
            else _options(_words(text), "-D", f"env {name}", certain=certain)
        )
    variables = [Setting(_variable_name(name).strip("."), f"env {name}", raw) for name, raw in env.items()]
    yield _Source(variables, variables=True)
    for source in _mappings(container, "envFrom"):
        yield _Source(variables=True, unseen="envFrom", prefix=_variable_name(_scalar(source.get("prefix"))))


def _other_files(container: Mapping[str, Any], sources: Sequence[_Source]) -> Iterator[_Source]:
    for source in sources:
        for setting in source.settings:
            elsewhere = re.match(r"spring\.config\.(import|name|(additional\.?)?location)\b", setting.name)
            if elsewhere and (setting.raw or "").removeprefix("file:") != CONFIG_FILE:
                yield _Source(unseen=setting.origin)
    for mount in _mappings(container, "volumeMounts"):
        path = str(mount.get("mountPath"))
        if path != CONFIG_FILE and _OTHER_CONFIG.fullmatch(path):
            yield _Source(unseen="a volume mounted among the configuration files")
