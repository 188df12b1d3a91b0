"""How one cluster is told from another (P11)."""

import msgspec


class ClusterIdentity(msgspec.Struct, frozen=True):
    server: str
    """For people only: one cluster has many URLs, and every pod sees much the same one."""
    marks: tuple[str, ...] = ()
    """Each is `<sort>:<value>`. Which sorts a process gets depends on its rights and its route."""

    def is_same_as(self, other: "ClusterIdentity") -> bool | None:
        """True if any mark is shared. None if the two have no sort of mark in common, and so cannot tell."""
        if set(self.marks) & set(other.marks):
            return True
        return False if self._sorts() & other._sorts() else None

    def _sorts(self) -> set[str]:
        return {mark.partition(":")[0] for mark in self.marks}
