"""How Kubernetes and the bus spell things."""

from datetime import UTC, datetime

IGNORE = "kubereactor/ignore"
"""An object with this annotation is never handled or written."""
MASKED_NUMBER = "kubereactor/masked-number"
"""An event's object has this annotation if a mask in it stands for a number."""


def timestamp(moment: datetime) -> str:
    """As Kubernetes writes times."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
