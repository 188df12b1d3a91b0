"""The checks of `kubereactor doctor`. Each finding names its cause and its fix."""

from collections.abc import AsyncIterator, Iterable

from bus.admin.health import nats_limits
from bus.admin.health.nats_limits import CheckResult
from bus.admin.health.status import Sort, StatusReader
from bus.admin.lookup import declarations
from bus.api import loader
from bus.jetstream.connection import Connection, CredentialsRefused, NotPermitted
from bus.jetstream.stream import NO_SUCH_STREAM
from bus.kube.client import Kube
from bus.kube.errors import NotFound
from bus.manifests.roles import rules_for
from bus.model.declarations import Access, Declaration
from bus.model.errors import ApiError, UserError
from bus.model.kinds import ANY
from bus.model.settings import CoreSettings
from bus.preflight.cluster_identity import check_cluster
from bus.remote import context
from bus.store.base import TypedStream
from bus.store.shares import is_crowded
from bus.store.streams import LIMITS, Store

_OLDEST_NATS = (2, 9)
_OLDEST_DURABLE_NATS = (2, 10, 23)
"""2.9 has no `sync_interval`, and 2.10.20 to 2.10.22 can lose whole streams in a crash."""
_ROLES = "apply the roles that `kubereactor manifests REACTOR` prints"
_AS_OPERATOR = "to check that too, run `kubereactor doctor` as the NATS user `operator`"
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Doctor:
    def __init__(self, subject: str | None) -> None:
        self._settings = CoreSettings.from_environment()
        self._subject = subject
        self._declarations: list[Declaration] = []

    async def findings(self) -> list[CheckResult]:
        found = []
        for part in (self._bus, self._cluster, self._ownership):
            if part == self._ownership and not self._declarations:
                break
            try:
                async for finding in part():
                    found.append(finding)
            except (UserError, ApiError) as error:
                found.append(CheckResult("problem", str(error), _fix_for(error)))
        return list({finding.message: finding for finding in found}.values())

    async def _bus(self) -> AsyncIterator[CheckResult]:
        store = Store(Connection("kubereactor doctor"), self._settings)
        async with store.connection.kept(patient=False):
            version = store.connection.server_version
            if tuple(map(int, version.split(".")[:2])) < _OLDEST_NATS:
                yield CheckResult(
                    "problem", f"nats-server {version} is too old", "upgrade it to 2.9 or later"
                )
                return
            yield CheckResult("ok", f"NATS {version} accepts these credentials")
            if tuple(map(int, version.split("."))) < _OLDEST_DURABLE_NATS:
                message = f"nats-server {version} can lose acknowledged writes in a power cut"
                fix = "upgrade it to 2.10.23 or later, and set `sync_interval: always` in its jetstream block"
                yield CheckResult("note", message, fix)
            try:
                account = await nats_limits.account_limits(store)
            except NotPermitted as error:
                account = {}
                yield CheckResult(
                    "note", f"the limits of the NATS account were not checked: {error}", _AS_OPERATOR
                )
            async for finding in nats_limits.before_streams(store, account):
                yield finding
            for kind in LIMITS:
                async for finding in self._stream(store, kind):
                    yield finding
            yield CheckResult("ok", "JetStream is on, and has the streams")
            await store.reserve.measure()
            if not store.reserve.is_kept:
                fix = "run a bridge of this release, and allow it three more streams and 16 MiB"
                yield CheckResult(
                    "note", "the bus has no reserve, so it cannot recover alone if NATS fills up", fix
                )
            self._declarations = await declarations(store)
            async for finding in nats_limits.of_consumers(store, account, self._declarations):
                yield finding
            status = await StatusReader(store).status()
            for note in status.notes:
                if note.sort == Sort.UNCHECKED:
                    yield CheckResult("note", note.text, _AS_OPERATOR)
            for problem in status.findings:
                fix = f"if RBAC refuses it, {_ROLES}" if problem.may_need_roles else ""
                yield CheckResult("problem", problem.text, fix)

    async def _stream(self, store: Store, kind: str) -> AsyncIterator[CheckResult]:
        stream = store.streams[kind]
        info = await stream.api("STREAM.INFO")
        config, wanted = info["config"], {"storage": "file", "discard": "new"} | LIMITS[kind]
        for setting in ("storage", "discard", "retention", "max_msgs_per_subject"):
            if setting in wanted and config.get(setting) != wanted[setting]:
                message = f"stream {stream.name} has {setting}={config.get(setting)}, which can lose work"
                yield CheckResult("problem", message, f"set it to {wanted[setting]}")
        if config.get("persist_mode") == "async":
            message = f"stream {stream.name} has persist_mode=async, which can lose acknowledged writes"
            yield CheckResult("problem", message, "make the stream again without it")
        for setting in ("max_age", "max_msgs", "max_bytes"):
            if setting not in wanted and config.get(setting, 0) > 0:
                message = f"stream {stream.name} has {setting}={config[setting]}, which can lose work"
                yield CheckResult("problem", message, "remove that limit")
        if config["discard"] == "new" and 0 < config["max_msgs"] <= info["state"]["messages"]:
            yield CheckResult("problem", f"stream {stream.name} is full", "purge it or raise its max_msgs")
        elif config["discard"] == "new" and is_crowded(await TypedStream(stream).extent()):
            message = f"stream {stream.name} is nearly full, so the reactor that uses most of it waits"
            yield CheckResult("note", message, "raise its max_msgs, if that reactor needs so much")
        if config["num_replicas"] < self._settings.stream_replicas:
            message = f"stream {stream.name} has fewer replicas than KUBEREACTOR_STREAM_REPLICAS"
            yield CheckResult("problem", message, "run a NATS cluster of that size, and restart the bridge")

    async def _cluster(self) -> AsyncIterator[CheckResult]:
        checked = self._declarations
        if self._subject not in (None, "bridge"):
            bound = loader.load(str(self._subject))
            bound.check_settings()
            yield CheckResult("ok", f"{bound.name} loads, and its settings are valid")
            checked = [bound.declaration()]
        kube = Kube(self._settings, "kubereactor-doctor")
        try:
            await kube.transport.call("GET", "/api")
            yield CheckResult("ok", "the API server accepts these credentials")
            for declaration in checked:
                async for finding in _kinds(kube, declaration):
                    yield finding
                if self._subject:
                    access = declaration.bridge_access if self._subject == "bridge" else declaration.access
                    for finding in await _verbs(kube, declaration, access):
                        yield finding
        finally:
            await kube.transport.close()

    async def _ownership(self) -> AsyncIterator[CheckResult]:
        store, kube = (
            Store(Connection("kubereactor doctor"), self._settings),
            Kube(self._settings, "kubereactor-doctor"),
        )
        try:
            async with store.connection.kept(patient=False):
                if await check_cluster(store, kube):
                    yield CheckResult("ok", "the prefix on the bus belongs to this cluster")
        finally:
            await kube.transport.close()


def _fix_for(error: Exception) -> str:
    status = getattr(error, "status", 0)
    if status == NO_SUCH_STREAM:
        return "start `kubereactor bridge`, which creates the streams, or check KUBEREACTOR_PREFIX"
    if status == 401:
        return "renew the token or certificate in KUBECONFIG"
    if isinstance(error, NotPermitted):
        return "sign in to NATS as a user that may, such as `operator`"
    if isinstance(error, CredentialsRefused):
        place = " in the Secret nats-operator" if context.entered else ""
        return f"set NATS_USER and NATS_PASSWORD, NATS_TOKEN or NATS_CREDS{place}"
    return ""


async def _kinds(kube: Kube, declaration: Declaration) -> AsyncIterator[CheckResult]:
    served = set()
    for access in (each for each in (*declaration.bridge_access, *declaration.access) if each.kind != ANY):
        kind = f"{access.kind} in {access.api_version}"
        try:
            resource = await kube.resource(access.api_version, access.kind)
        except NotFound:
            fix = f"install the CRD of {access.plural}, if this cluster should have it"
            yield CheckResult(
                "note", f"{declaration.name} waits for {kind}, which the cluster does not serve", fix
            )
            continue
        served.add((access.api_version, access.kind))
        if resource.plural != access.plural:
            message = f"the roles of {declaration.name} name {access.plural}, but {kind} is {resource.plural}"
            yield CheckResult("problem", message, f'declare it with plural="{resource.plural}"')
        if resource.namespaced == access.cluster_wide:
            scope = "namespaced" if resource.namespaced else "cluster-wide"
            # Undeclared, it only matters to roles that are bound in chosen namespaces.
            is_harmless = access.namespaced is None and not declaration.namespaces and not access.namespace
            if not is_harmless:
                message = f"{kind} is {scope}, but the roles of {declaration.name} take it for the opposite"
                yield CheckResult("problem", message, f"declare it with namespaced={resource.namespaced}")
    is_idle = not any((each.api_version, each.kind) in served for each in declaration.watches)
    if declaration.watches and is_idle and not declaration.wildcards:
        message = f"the cluster serves none of the kinds that {declaration.name} watches"
        yield CheckResult("problem", message, "install their CRDs, or leave this reactor out")


async def _verbs(kube: Kube, declaration: Declaration, accesses: Iterable[Access]) -> list[CheckResult]:
    found = []
    for access in accesses:
        anywhere = ("",) if access.cluster_wide else declaration.namespaces or ("",)
        for namespace in (access.namespace,) if access.namespace else anywhere:
            for rule in rules_for([access]):
                for resource, verb in ((each, verb) for each in rule["resources"] for verb in rule["verbs"]):
                    plural, _, subresource = resource.partition("/")
                    asked = {
                        "group": rule["apiGroups"][0],
                        "resource": plural,
                        "subresource": subresource,
                        "verb": verb,
                        "namespace": namespace,
                        "name": rule.get("resourceNames", [""])[0],
                    }
                    review = {"spec": {"resourceAttributes": asked}}
                    if not (await kube.transport.call("POST", _REVIEWS, None, review))["status"]["allowed"]:
                        place = f"in namespace {namespace}" if namespace else "cluster-wide"
                        fix = _ROLES.replace("REACTOR", declaration.name)
                        found.append(
                            CheckResult(
                                "problem", f"these credentials may not {verb} {resource} {place}", fix
                            )
                        )
    return found or [
        CheckResult("ok", f"these credentials have every verb that is declared for {declaration.name}")
    ]
