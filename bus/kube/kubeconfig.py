"""Which cluster and user kubectl would pick. The official client merges files differently, and drops `as`."""

import os
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import msgspec
import yaml

from bus.model.errors import UserError
from bus.model.objects import Object

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
T = TypeVar("T")


class ClusterEntry(msgspec.Struct, frozen=True, rename="kebab"):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Object] = []


class Variable(msgspec.Struct, frozen=True):
    name: str
    value: str = ""


class Plugin(msgspec.Struct, frozen=True, rename="camel"):
    command: str
    api_version: str
    args: list[str] | None = None
    env: list[Variable] | None = None
    install_hint: str | None = None
    provide_cluster_info: bool | None = None
    interactive_mode: str | None = None


class User(msgspec.Struct, frozen=True, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    plugin: Plugin | None = msgspec.field(default=None, name="exec")
    auth_provider: Object | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class ClusterAndUser(msgspec.Struct, frozen=True):
    """A cluster and a user. The names and files are empty for a pod's service account."""

    cluster: ClusterEntry
    user: User
    files: tuple[Path, ...] = ()
    context: str = ""
    cluster_name: str = ""
    user_name: str = ""

    def renewed(self) -> "ClusterAndUser":
        """With the credentials that the files hold now. Raises UserError if they now mean something else."""
        if not self.files:
            return self
        now = _Merged(self.files).target(self.context, self.cluster_name, self.user_name)
        if now._fixed() != self._fixed():
            raise UserError(f"cluster {self.cluster_name!r} or user {self.user_name!r} was redefined")
        return now

    def _fixed(self) -> tuple[object, ...]:
        cluster, user = self.cluster, self.user
        route = (cluster.server, cluster.proxy_url, cluster.tls_server_name, cluster.insecure_skip_tls_verify)
        who = (user.username, user.as_user, user.as_uid, user.as_groups, user.as_user_extra)
        return (*route, *who, user == User())


def choose(context: str) -> ClusterAndUser:
    """Raises UserError. ~/.kube/config is never used unasked, since reactors delete things."""
    if not (listed := os.environ.get("KUBECONFIG")):
        if context:
            raise UserError(f"KUBEREACTOR_CONTEXT={context} needs KUBECONFIG, which is not set")
        return _of_pod()
    files = _files_in(listed)
    try:
        if not any(file.is_file() for file in files):
            raise UserError("no such file")
        return _Merged(files).chosen(context)
    except (UserError, OSError) as error:
        raise UserError(f"KUBECONFIG={listed}: {error}") from error


def context_names(listed: str) -> list[str]:
    """Those of the files that a value of KUBECONFIG lists. Raises UserError."""
    return _Merged(_files_in(listed)).names("context")


def _files_in(listed: str) -> tuple[Path, ...]:
    return tuple(Path(path).expanduser().absolute() for path in listed.split(os.pathsep) if path)


def _of_pod() -> ClusterAndUser:
    if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        raise UserError(
            "KUBECONFIG is not set and this is not a pod; `kubereactor sandbox` prints one to try"
        )
    if not (port := os.environ.get("KUBERNETES_SERVICE_PORT")):
        raise UserError("KUBERNETES_SERVICE_HOST is set, but KUBERNETES_SERVICE_PORT is not")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    return ClusterAndUser(
        ClusterEntry(_checked_server(server), certificate_authority=str(SERVICE_ACCOUNT / "ca.crt")),
        User(token_file=str(SERVICE_ACCOUNT / "token")),
    )


def _checked_server(server: str) -> str:
    try:
        address = urlsplit(server)
        if address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return server.rstrip("/")
    except ValueError as error:
        raise UserError(f"the server {server!r} is not a URL: {error}") from error
    raise UserError(f"the server {server!r} is not a URL such as https://HOST:PORT")


class _Merged:
    """Several files as one. The first to set `current-context`, or to define a name, wins."""

    def __init__(self, files: tuple[Path, ...]) -> None:
        self._files = files
        self._current = ""
        self._entries: dict[tuple[str, str], tuple[Object, Path]] = {}
        for file in files:
            content = _read(file)
            self._current = self._current or str(content.get("current-context") or "")
            self._entries = _entries_in(content, file) | self._entries

    def chosen(self, context: str) -> ClusterAndUser:
        if not (name := context or self._current):
            raise UserError("no current-context is set; choose a context with KUBEREACTOR_CONTEXT")
        entry, _ = self._entry("context", name)
        return self.target(name, str(entry.get("cluster", "")), str(entry.get("user", "")))

    def target(self, context: str, cluster_name: str, user_name: str) -> ClusterAndUser:
        cluster = self._typed("cluster", cluster_name, ClusterEntry)
        cluster = msgspec.structs.replace(cluster, server=_checked_server(cluster.server))
        # As for kubectl, a context needs no user: `kubectl proxy` signs in for its clients.
        user = self._typed("user", user_name, User) if ("user", user_name) in self._entries else User()
        if not user.as_user and (user.as_uid or user.as_groups or user.as_user_extra):
            raise UserError(f"user {user_name!r} has as-uid, as-groups or as-user-extra without `as`")
        return ClusterAndUser(cluster, user, self._files, context, cluster_name, user_name)

    def names(self, section: str) -> list[str]:
        return sorted(name for part, name in self._entries if part == section)

    def _entry(self, section: str, name: str) -> tuple[Object, Path]:
        if (section, name) not in self._entries:
            known = ", ".join(self.names(section))
            raise UserError(f"there is no {section} {name!r}; it has {known or 'none'}")
        return self._entries[section, name]

    def _typed(self, section: str, name: str, model: type[T]) -> T:
        entry, file = self._entry(section, name)
        try:
            return msgspec.convert(_with_full_paths(entry, file.parent), model)
        except msgspec.ValidationError as error:
            raise UserError(f"{section} {name!r} in {file}: {error}") from error


def _read(file: Path) -> Object:
    try:
        content = yaml.safe_load(file.read_bytes()) or {}
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise UserError(f"{file}: {error.strerror}") from error
    except (yaml.YAMLError, ValueError) as error:
        # The cause is left out, because it quotes the file, tokens included.
        mark = getattr(error, "problem_mark", None)
        raise UserError(f"{file} is not YAML" + (f" at line {mark.line + 1}" if mark else "")) from None
    if not isinstance(content, dict):
        raise UserError(f"{file} is not a kubeconfig")
    return content


def _entries_in(content: Object, file: Path) -> dict[tuple[str, str], tuple[Object, Path]]:
    entries: dict[tuple[str, str], tuple[Object, Path]] = {}
    for section in ("cluster", "user", "context"):
        try:
            for item in msgspec.convert(content.get(f"{section}s") or [], list[Object]):
                fields = msgspec.convert(item.get(section) or {}, Object)
                if (key := (section, str(item.get("name", "")))) in entries:
                    raise UserError(f"{file} defines the {section} {key[1]!r} twice")
                entries[key] = {name: value for name, value in fields.items() if value is not None}, file
        except msgspec.ValidationError as error:
            raise UserError(f"{section}s in {file}: {error}") from error
    return entries


def _with_full_paths(entry: Object, folder: Path) -> Object:
    """A path is relative to the file that holds it. A command without a slash is looked up on PATH."""
    full: dict[str, Any] = {
        field: os.path.normpath(folder / path)
        for field in ("certificate-authority", "client-certificate", "client-key", "tokenFile")
        if isinstance(path := entry.get(field), str) and path
    }
    if isinstance(plugin := entry.get("exec"), dict) and os.sep in str(plugin.get("command")):
        full["exec"] = plugin | {"command": os.path.normpath(folder / str(plugin["command"]))}
    return entry | full
