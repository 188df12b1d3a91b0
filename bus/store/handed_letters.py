"""The dead letters that a deploy gives to a handler."""

from msgspec.structs import replace

from bus.jetstream.stream import Message
from bus.model import envelope
from bus.model.declarations import Declaration, Route
from bus.model.errors import Held
from bus.model.keys import ObjectKey, RecordKey
from bus.model.outcomes import Outcome
from bus.model.stored import DeadLetter, Record
from bus.model.text import timestamp
from bus.store.dead_letters import letter_id
from bus.store.streams import Store
from bus.telemetry.log import log

_ONLY_PLANNED = (
    "it came while only the dry run was running, so its writes were planned and never made. "
    "A replay runs it now"
)


class HandedLetters:
    def __init__(self, store: Store, declaration: Declaration, now: float) -> None:
        self._dead, self._declaration, self._now = store.dead, declaration, now

    async def copy(self, key: RecordKey, ours: RecordKey) -> bool:
        """Returns whether there was one, and room for it."""
        if not (letter := await self._dead.get(key)):
            return False
        handler = next(each.handler for each in self._declaration.routes if each.id == ours.route)
        copy = replace(letter, id=letter_id(ours), dry_run=self._declaration.dry_run, handler=handler)
        return await self._put(ours, copy)

    async def move(self, key: RecordKey, ours: RecordKey) -> None:
        if await self.copy(key, ours):
            await self._dead.clear(key, _yes)

    async def for_only_planned(
        self, route: Route, ours: RecordKey, dry: Record, event: Message
    ) -> Record | None:
        """Returns the record that goes with the letter, if there was room for it.

        Nothing tells a reactor that was disarmed on purpose from one that was down while someone tried a dry
        run. In the first case the event must not run, and in the second it must. So a person decides.
        """
        kept = envelope.as_kept(event.data)
        kind, namespace, name = route.source.identity(ours.tail, kept["id"])
        letter = DeadLetter(
            id=letter_id(ours),
            reactor=self._declaration.name,
            dry_run=False,
            handler=route.handler,
            kind=kind,
            namespace=namespace,
            name=name,
            uid=ObjectKey.parse(ours.tail).uid,
            cause=_ONLY_PLANNED,
            traceback="",
            attempts=0,
            deaths=0,
            first_failure=timestamp(self._now),
            last_failure=timestamp(self._now),
            trace_id=dry.trace_id,
            sequence=event.sequence,
            event=kept,
        )
        if not await self._put(ours, letter):
            return None
        return replace(dry, planned="", lettered=True, outcome=Outcome.DEAD, explanation=_ONLY_PLANNED)

    async def _put(self, ours: RecordKey, letter: DeadLetter) -> bool:
        try:
            await self._dead.put(ours, letter, _yes)
        except Held as error:
            log.warning(
                "no room for a dead letter", handler=letter.handler, name=letter.name, cause=str(error)
            )
            return False
        return True


async def _yes() -> bool:
    return True
