"""Which cluster the prefix belongs to (P11), and the move to another."""

from bus.model import keys
from bus.model.cluster import ClusterIdentity
from bus.store.control import Document
from bus.store.streams import Store

# Events go first: without their records they would be handled again.
_WORK = ("event", "emit", "inbox", "record", "receipt")


def owner_of(store: Store) -> Document[ClusterIdentity]:
    """Reactors may read it, but their NATS user cannot write it."""
    return Document(store.streams["control"], ClusterIdentity, "cluster")


async def drop_work(store: Store) -> None:
    """Removes all that could start a handler: objects, emitted events, wakes, timers and retries."""
    for kind in _WORK:
        await store.streams[kind].purge(keys.EVERY)
