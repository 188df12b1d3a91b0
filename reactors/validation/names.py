"""A job's name, and the host names that the operator builds from it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from reactors._shared.findings import Finding
from reactors.validation import formats
from reactors.validation.place import Place, quote


@dataclass(frozen=True)
class JobName:
    """The text at `place`, and then `generated`, which stands for the characters that a server adds."""

    place: Place
    generated: str = ""

    @classmethod
    def of(cls, job: Place) -> Self:
        name, prefix = job["metadata"]["name"], job["metadata"]["generateName"]
        if prefix.text and not name.text:
            return cls(
                Place(prefix.text[:58], prefix.path), "xxxxx"
            )  # as the API server cuts and completes it
        return cls(name)

    def check(self, suffix: str) -> Iterator[Finding]:
        """`suffix` makes the longest host name. With none, the name only has to fit in a label."""
        place, name = self.place, self.place.text + self.generated
        if not place.text:
            yield place.error("the job has no name; set name or generateName")
        elif formats.is_template(place.text):
            yield place.error(formats.TEMPLATE)
        elif not suffix:
            if not formats.is_subdomain(name):
                yield place.error(f"{quote(place.text)} is not allowed; {formats.SUBDOMAIN_RULE}")
        elif not re.fullmatch(r"[a-z]([-a-z0-9]*[a-z0-9])?", name):
            yield place.error(
                f"{quote(place.text)} cannot start a Service's name; use lower-case letters, digits and `-`, "
                "starting with a letter and not ending with `-`"
            )
        if (excess := len(name + suffix) - formats.LONGEST_LABEL) > 0:
            derived = f"the host name <name>{self.generated}{suffix}" if suffix else "the label that holds it"
            room = max(len(place.text) - excess, 0)
            yield place.error(f"{derived} passes 63 characters; shorten the name to {room} or fewer")
