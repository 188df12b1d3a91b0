"""The table of verbs: for each kind of effect, what it reaches, whether it writes, and its RBAC rule."""

from typing import Literal, NamedTuple


class Verb(NamedTuple):
    name: str
    """As declarations, plans, the journal and captures have it."""
    reaches: Literal["cluster", "service", "bus"]
    """A service is anything outside the cluster and NATS."""
    writes: bool = False
    rbac: tuple[str, ...] = ()
    """The verbs that a role needs for it, on the kind or on `subresource`."""
    subresource: str = ""
    declarable: bool = False
    """An author allows it with `reactor.reads` or `reactor.writes`."""
    listed: bool = True
    """It appears among a result's `writes` or `requests`."""
    removes: bool = False
    phrase: str = ""
    """What commands print before its target, if that is not its name."""

    @property
    def has_object(self) -> bool:
        """Whether the kind, namespace and name that it is shown with are those of a Kubernetes object."""
        return self.reaches == "cluster" or self is WAKE


GET = Verb("get", "cluster", rbac=("get",), declarable=True, listed=False)
LIST = Verb("list", "cluster", rbac=("list",), declarable=True, listed=False)
LOGS = Verb("logs", "cluster", rbac=("get",), subresource="/log", declarable=True)
REPLICAS = Verb("replicas", "cluster", listed=False)
TRY = Verb("try", "cluster", listed=False)
CREATE = Verb("create", "cluster", writes=True, rbac=("create",), declarable=True)
UPDATE = Verb("update", "cluster", writes=True, rbac=("patch",), declarable=True)
STATUS = UPDATE._replace(name="status", subresource="/status", phrase="update the status of")
DELETE = Verb("delete", "cluster", writes=True, rbac=("delete",), declarable=True, removes=True)
APPLY = Verb("apply", "cluster", writes=True, rbac=("create", "patch"), declarable=True)
SCALE = Verb("scale", "cluster", writes=True, rbac=("get", "patch"), subresource="/scale", declarable=True)
EVICT = DELETE._replace(name="evict", rbac=("create",), subresource="/eviction")
# A WebSocket is opened with a GET, for which Kubernetes 1.35 and later require `create` as well.
EXEC = CREATE._replace(name="exec", rbac=("create", "get"), subresource="/exec", phrase="exec in")
# These are no effects. They let a role or binding that the reactor writes grant more than it holds itself.
BIND = Verb("bind", "cluster", writes=True, rbac=("bind",), declarable=True, listed=False)
ESCALATE = BIND._replace(name="escalate", rbac=("escalate",))
REPORT = Verb("report", "cluster", writes=True, phrase="report on")
HTTP = Verb("http", "service", writes=True, phrase="send")
CALL = Verb("call", "service", writes=True)
EMIT = Verb("emit", "bus", writes=True)
WAKE = Verb("wake", "bus", writes=True)
REFUSE = Verb("refuse", "cluster", listed=False)
CACHED = Verb("cached", "bus", listed=False)
RECORD = Verb("record", "bus", listed=False)
STATE = Verb("state", "bus", listed=False)
STATE_LIST = Verb("state-list", "bus", listed=False)
SET_STATE = Verb("set-state", "bus", writes=True, listed=False)

# These follow from other declarations, and only give a role its rules.
WATCH = Verb("watch", "cluster", rbac=("watch",), listed=False)
FINALIZE = Verb("finalize", "cluster", rbac=("patch",), listed=False)
BLOCK_DELETION = Verb("block-deletion", "cluster", rbac=("update",), subresource="/finalizers", listed=False)

BY_NAME = {each.name: each for each in list(globals().values()) if isinstance(each, Verb)}
FOR_READS = tuple(name for name, each in BY_NAME.items() if each.declarable and not each.writes)
FOR_WRITES = tuple(name for name, each in BY_NAME.items() if each.declarable and each.writes)
COUNTED = tuple(name for name, each in BY_NAME.items() if each.writes and each.listed and each is not WAKE)
"""The writes that the metrics count."""


def named(name: str) -> Verb:
    """A later release may have stored a verb that this one lacks. It is shown as a write to the cluster."""
    return BY_NAME.get(name) or Verb(name, "cluster", writes=True)
