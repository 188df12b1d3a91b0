"""How one cluster is told from another (P11)."""

from typing import Self

import msgspec

SIGNING_KEY = "signing-key"
_MOST_MARKS = 64


class ClusterIdentity(msgspec.Struct, frozen=True):
    server: str
    """For people only: one cluster has many URLs, and every pod sees much the same one."""
    marks: tuple[str, ...] = ()
    """Each is `<sort>:<value>`. Which sorts a process gets depends on its rights and its route."""

    def is_same_as(self, other: "ClusterIdentity") -> bool | None:
        """None if the two have no sort of mark in common, and so cannot tell.

        A signing key decides only where no uid can, since a cluster and its replacement often share one.
        """
        if not (common := self._sorts() & other._sorts()):
            return None
        shared = {mark.partition(":")[0] for mark in set(self.marks) & set(other.marks)}
        return bool(shared & (common - {SIGNING_KEY} or common))

    def with_marks_of(self, other: "ClusterIdentity") -> Self:
        """Signing keys rotate, so the oldest marks that `other` lacks give way in the end."""
        if set(other.marks) <= set(self.marks):
            return self
        marks = tuple(dict.fromkeys((*other.marks, *self.marks)))
        return type(self)(other.server, marks[: max(_MOST_MARKS, len(other.marks))])

    def shown_beside(self, other: "ClusterIdentity") -> str:
        """The server, and a mark that tells the two apart even if their URLs are the same."""
        comparable = [mark for mark in self.marks if mark.partition(":")[0] in other._sorts()]
        return f"{self.server} ({min(comparable)})" if comparable else self.server

    def _sorts(self) -> set[str]:
        return {mark.partition(":")[0] for mark in self.marks}
