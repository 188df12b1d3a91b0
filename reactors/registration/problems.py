"""Why there is no registration yet. A problem is a status on the ConfigMap, never a dead letter."""


class Problem(Exception):
    """Its text is published, so it never quotes a token or the body of a reply."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(f"{reason}: {message}")
        self.reason = reason
        self.message = message


class Outage(Problem):
    """It may pass by itself, so the next look comes soon."""
