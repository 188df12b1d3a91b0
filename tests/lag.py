"""Under `--lag`, each forked bridge, replica and gateway runs this file before its command.

The process starts late and stalls now and then, as on a busy machine. A failure then shows a race, in the
test or in the product. The pauses are far shorter than a lease, so none is lost to them.
"""

import asyncio
import random
import time

from bus.jetstream.connection import Connection
from bus.kube.transport import Transport

_LATE_STARTS = (0, 0, 1.5, 3)
_ODDS_AND_LONGEST_PAUSES = ((0, 0), (0.3, 0.25), (0.08, 0.8))
_SHARE_OF_TIME, _MOST_SAVED = 0.5, 1.0


class Pauses:
    """They take a bounded share of the time, so that a test with thousands of objects still ends."""

    def __init__(self):
        self._chance = random.SystemRandom()
        self._odds, self._longest = self._chance.choice(_ODDS_AND_LONGEST_PAUSES)
        self._saved, self._at = _MOST_SAVED, time.monotonic()

    def next(self):
        now = time.monotonic()
        self._saved, self._at = min(self._saved + _SHARE_OF_TIME * (now - self._at), _MOST_SAVED), now
        if self._saved < self._longest or self._chance.random() >= self._odds:
            return 0
        self._saved -= (pause := self._chance.uniform(0.3, 1) * self._longest)
        return pause


def lag():
    time.sleep(random.SystemRandom().choice(_LATE_STARTS))
    pauses, publish, send = Pauses(), Connection._publish, Transport._send

    def publish_late(*arguments):
        # The whole process stalls, since messages on one connection cannot overtake each other.
        if pause := pauses.next():
            time.sleep(pause)
        return publish(*arguments)

    async def send_late(*arguments, **options):
        await asyncio.sleep(pauses.next())
        response = await send(*arguments, **options)
        await asyncio.sleep(pauses.next())
        return response

    Connection._publish, Transport._send = publish_late, send_late


if __name__ == "__main__":
    lag()
