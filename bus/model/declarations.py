"""What a reactor says about itself. Subjects, consumers and roles derive from this."""

import functools

import msgspec

from bus.model import applied, kinds, selectors
from bus.model.fields import covers
from bus.model.keys import digest, instance_name, token
from bus.model.kinds import group_of as group_of
from bus.model.kinds import is_namespaced
from bus.model.kinds import plural_of as plural_of
from bus.model.masking_by_name import MASK
from bus.model.objects import Object, Ref, at_path
from bus.model.sources import Source, source_of

FORMAT = 1
"""Of envelopes and of everything stored."""


# Annotations in which deployment tools keep a copy of the whole object.
_COPIES = frozenset(
    {
        "kubectl.kubernetes.io/last-applied-configuration",
        "kapp.k14s.io/original",
        "objectset.rio.cattle.io/applied",
        "kopf.zalando.org/last-handled-configuration",
        "banzaicloud.com/last-applied",
    }
)

_EVENTS = (("", "Event"), ("events.k8s.io", "Event"))


class Watch(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    api_version: str
    kind: str
    namespace: str | None = None
    labels: str = ""
    fields: str = ""
    annotations: str = ""
    """The API server cannot select by these, so whoever lists or watches does."""
    only: tuple[str, ...] | None = None
    unmasked: tuple[str, ...] = ()
    references: tuple[str, ...] = ()
    """Fields that name other objects, and would be masked for their own names. Text in them is not."""
    manager: str = ""
    """The field manager whose entry in metadata.managedFields goes on the bus."""

    @functools.cached_property
    def id(self) -> str:
        """Equal watches have one id, which is how reactors share them."""
        return f"{token(self.kind.lower())}-{digest(msgspec.json.encode(self), 10)}"

    @property
    def selection(self) -> tuple[str, str, str | None, str, str, str]:
        """Which objects it is about, whatever it shows of them."""
        return self.api_version, self.kind, self.namespace, self.labels, self.fields, self.annotations

    def covers(self, api_version: str, kind: str) -> bool:
        """A wildcard leaves out Events: they are served twice, and a handler's reports would set it off."""
        if self.kind != kinds.ANY:
            return (api_version, kind) == (self.api_version, self.kind)
        is_event = (group_of(api_version), kind) in _EVENTS
        return kinds.is_in(api_version, kind, self.api_version, self.kind) and not is_event

    def selects_annotations(self, obj: Object) -> bool:
        return selectors.hold_in(obj["metadata"].get("annotations"), selectors.parse_labels(self.annotations))

    def overlaps(self, other: "Watch") -> bool:
        """Whether one object can be in both, going by kind and namespace."""
        is_same_kind = (group_of(self.api_version), self.kind) == (group_of(other.api_version), other.kind)
        return is_same_kind and len({self.namespace, other.namespace} - {None}) < 2

    def shows(self, path: str) -> bool:
        """Whether this field is on the bus."""
        if path.partition(".")[0] == "metadata":
            return True
        kept = self.only is None or any(covers(each, path) for each in self.only)
        return kept and not self.metadata_only

    def may_select(self, obj: Object, shown_by: "Watch") -> bool:
        """For an object as another watch has put it on the bus. What that does not show counts as a match."""
        if self.namespace not in (None, Ref.of(obj).namespace):
            return False
        try:
            met = {*selectors.parse_labels(shown_by.labels), *selectors.parse_fields(shown_by.fields)}
            labels = [term for term in selectors.parse_labels(self.labels) if term not in met]
            fields = [
                term
                for term in selectors.parse_fields(self.fields)
                if term not in met and all(map(shown_by.shows, selectors.paths_of(obj, term.key)))
            ]
        except ValueError:
            return True
        shown, met = (
            obj["metadata"].get("annotations") or {},
            set(selectors.parse_labels(shown_by.annotations)),
        )
        annotations = [
            term
            for term in selectors.parse_labels(self.annotations)
            if term not in met and MASK not in str(shown.get(term.key))
        ]
        return selectors.all_hold(obj, labels, fields) and selectors.hold_in(shown, annotations)

    @property
    def metadata_only(self) -> bool:
        # Checked here too, so that no declaration on the bus can make the bridge publish a Secret's data.
        return self.only == () or (self.api_version, self.kind) == ("v1", "Secret")

    @property
    def can_be_left(self) -> bool:
        return bool(self.annotations) or self.has_ambiguous_deletions

    @functools.cached_property
    def has_ambiguous_deletions(self) -> bool:
        """The API server also says DELETED of an object that stops matching the selectors that it applies."""
        fixed = ("metadata.name", "metadata.namespace")
        try:
            return bool(self.labels) or any(
                term.key not in fixed for term in selectors.parse_fields(self.fields)
            )
        except ValueError:
            # Earlier releases stored selectors that the API server refuses.
            return True

    def selects(self, obj: Object) -> bool:
        ref = Ref.of(obj)
        return (
            self.covers(ref.api_version, ref.kind)
            and self.namespace in (None, ref.namespace)
            and selectors.matches(obj, self.labels, self.fields)
            and self.selects_annotations(obj)
        )

    def project(self, obj: Object) -> Object:
        """The part of an object that this watch puts on the bus, before masking."""
        if self.kind == kinds.ANY:
            return msgspec.structs.replace(self, api_version=obj["apiVersion"], kind=obj["kind"]).project(obj)
        metadata = {key: value for key, value in obj["metadata"].items() if key != "managedFields"}
        if self.manager:
            metadata["managedFields"] = applied.entries_of(obj, self.manager)
        if annotations := metadata.get("annotations"):
            metadata["annotations"] = {
                key: value
                for key, value in annotations.items()
                if key not in _COPIES and not (self.kind == "Secret" and str(value).startswith("{"))
            }
        result = {"apiVersion": self.api_version, "kind": self.kind, "metadata": metadata}
        if self.metadata_only:
            return result
        if self.only is None:
            return result | {key: value for key, value in obj.items() if key not in result}
        for path in self.only:
            if (value := at_path(obj, path)) is not None and path.partition(".")[0] != "metadata":
                *parents, leaf = path.split(".")
                branch = result
                for key in parents:
                    branch[key] = branch = dict(branch.get(key) or {})
                branch[leaf] = value
        return result

    def __str__(self) -> str:
        scope = f"in {self.namespace}" if self.namespace else ""
        annotated = self.annotations and f"annotated {self.annotations}"
        kind = kinds.described(self.api_version, self.kind)
        return " ".join(filter(None, (kind, scope, self.labels, self.fields, annotated)))


class Schedule(msgspec.Struct, frozen=True):
    cron: str
    zone: str
    catch_up: float

    def __str__(self) -> str:
        return f"{self.cron} {self.zone}"


class Route(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """One handler and its source. Each has records of its own."""

    handler: str
    watch: Watch | None = None
    emitted_type: str = ""
    changes: tuple[str, ...] = ()
    """If any, edits of other fields do not run the handler."""
    deadline: float | None = None
    finalizer: str = ""
    """The handler is the clean-up behind the finalizer of this name."""
    wakes_owner: bool = False
    wakes_by: str = ""
    """The fields in which the objects to wake name the changed one, with spaces between."""
    webhook: str = ""
    """`<reactor>/<hook>`."""
    schedule: Schedule | None = None
    after_deploy: bool = True
    """Whether new code or settings have its objects handled again."""
    debounce: float = 0
    """Seconds without an edit or a wake before the handler runs."""
    first_name: str = ""
    """Of a renamed handler: the name that its records have. A registration sets it, and the rest."""
    former_finalizers: tuple[str, ...] = ()
    """Earlier names of `finalizer`, which objects may still carry."""
    releases: str = ""
    """A finalizer that the reactor has dropped. The route has no code of the user's, and takes it off."""
    wildcard: str = ""
    """Of a route that a wildcard has made for one kind: the wildcard's apiVersion."""

    @functools.cached_property
    def source(self) -> Source:
        return source_of(self)

    @functools.cached_property
    def id(self) -> str:
        return f"{token((self.first_name or self.handler).replace('_', '-'))}_{self.source.id}"


class Access(msgspec.Struct, frozen=True, omit_defaults=True):
    api_version: str
    kind: str
    plural: str
    verbs: tuple[str, ...]
    namespace: str | None = None
    name: str | None = None
    namespaced: bool | None = None
    """Of a custom kind, as its author declared or discovery corrected."""

    @property
    def cluster_wide(self) -> bool:
        """False for a custom kind of which nothing is known, since that gives the narrower role."""
        return self.namespaced is False or is_namespaced(self.api_version, self.kind) is False

    def allows(self, verb: str, ref: Ref) -> bool:
        return (
            verb in self.verbs
            and kinds.is_in(ref.api_version, ref.kind, self.api_version, self.kind)
            and self.namespace in (None, ref.namespace)
            and self.name in (None, ref.name)
        )


class Declaration(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    version: str
    dry_run: bool
    routes: tuple[Route, ...]
    access: tuple[Access, ...]
    bridge_access: tuple[Access, ...]
    namespaces: tuple[str, ...] = ()
    requires_approval: bool = False
    ceiling: int | None = None
    """Of an armed reactor: the destructive writes in an hour after which it requires approval."""
    revision: int = 0
    """A registration raises it when the code or the settings have changed."""
    wildcards: tuple[Route, ...] = ()
    """The routes for any kind. A registration adds those that they stand for to `routes`."""
    validates: tuple[str, ...] = ()
    """The kinds that it checks at admission."""

    @property
    def instance(self) -> str:
        return instance_name(self.name, self.dry_run)

    @property
    def watches(self) -> set[Watch]:
        return {route.watch for route in self.routes if route.watch}

    def code_for(self, route: Route) -> tuple[str, int]:
        """The `version`, and the least `revision`, of a record whose event counts as handled.

        Only objects are handled again for other code. An event of the log or a tick is not (P15).
        """
        source = route.source
        return self.version if source.changes_of else "", self.revision if source.follows_code else 0

    @property
    def brake(self) -> str:
        """What makes its writes wait for approval, as `Record.brake` has it."""
        if self.requires_approval:
            return "approval"
        return "" if self.ceiling is None else f"ceiling {self.ceiling}"


class RetiredRoute(msgspec.Struct, frozen=True):
    route: Route
    at: float


class FormerFinalizer(msgspec.Struct, frozen=True, omit_defaults=True):
    """One that the reactor has put on the objects of a watch, and no longer declares for all of them."""

    name: str
    watch: Watch
    since: float
    successor: str = ""
    """The name that it has now. Empty if it was dropped."""
    is_freed: bool = False
    """No object was left that carries it without a clean-up to take it off."""

    @property
    def route(self) -> Route:
        return Route(f"release-{self.name}", self.watch, changes=("metadata.finalizers",), releases=self.name)


class ServedKind(msgspec.Struct, frozen=True, omit_defaults=True):
    api_version: str
    kind: str
    namespaced: bool
    missing_since: float = 0
    """When the bridge first found it no longer served."""

    @property
    def name(self) -> tuple[str, str]:
        return group_of(self.api_version), self.kind


class Registration(msgspec.Struct, frozen=True, kw_only=True):
    """A declaration as stored on the bus. It outlives the reactor's processes, and so do its watches."""

    format: int = FORMAT
    declaration: Declaration
    installed_at: float
    seen_at: float
    armed_at: float = 0
    """When it last took over from its dry run."""
    is_guest: bool = False
    """A dry run on a person's machine, which takes the place of nothing that is deployed."""
    scheduled_at: dict[str, float] = {}
    """By the id of a scheduled route, when it was first registered. Earlier ticks are not its own."""
    digests: tuple[str, ...] = ()
    """Of the code and settings of the latest deploys, with this one's last. Earlier releases stored none."""
    retired: tuple[RetiredRoute, ...] = ()
    """Handlers of the log that are gone, for as long as their receipts last."""
    predecessors: dict[str, tuple[RetiredRoute, ...]] = {}
    """By the id of a watch, the routes whose deletions the bridge has yet to carry over to it."""
    replaced: dict[str, str] = {}
    """What earlier releases stored for that: the id of a watch that selected the same objects."""
    former_finalizers: tuple[FormerFinalizer, ...] = ()
    kinds: tuple[ServedKind, ...] = ()
    """Those that the declaration's wildcards stand for."""
