"""A planted bug for a real replica. With PLANTED_DIES, its process is killed right after its first create."""

import os
import signal

from planted import build

from bus.backends.live.backend import LiveBackend
from bus.model.effects import Create

reactor, _ = build(os.environ["PLANTED"], bug=True)

if os.environ.get("PLANTED_DIES"):
    perform = LiveBackend.perform

    async def perform_and_die(self, effect):
        result = await perform(self, effect)
        if isinstance(effect, Create):
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    LiveBackend.perform = perform_and_die
