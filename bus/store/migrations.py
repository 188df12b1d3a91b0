"""Brings what earlier releases stored up to date. A bridge runs it when it begins to lead.

Each step can be repeated, and leaves alone what a person has changed since.
"""

from bus.model import denials, keys
from bus.store.streams import LIMITS, Store

_LIMITS_OF_66A9477 = {"state": 1_000_000, "dead": 20_000, "emit": 1_000_000, "audit": 1_000_000}
"""One reactor can still use that much. What was added since is kept for the others."""


async def migrate(store: Store) -> None:
    await _widen_denials(store)
    await _raise_limits(store)


async def _raise_limits(store: Store) -> None:
    for kind, earlier in _LIMITS_OF_66A9477.items():
        config = (await store.streams[kind].info())["config"]
        if config.get("max_msgs") == earlier:
            await store.streams[kind].api("STREAM.UPDATE", config | {"max_msgs": LIMITS[kind]["max_msgs"]})


async def _widen_denials(store: Store) -> None:
    """A denial of ccaecf3 held only for one handler or reason. Its plan tells which object it was about."""
    answers = {key: answer async for key, answer, _ in store.plans.answers()}
    if all(answer.approved for answer in answers.values()):
        return
    async for key, plan, _ in store.plans.scan():
        reactor = keys.reactor_of(key.instance)
        writes = [each for each in plan.writes if each.write.reason is not None] if plan else []
        scopes = {denials.scope_of(reactor, each, key.tail) for each in writes}
        denied = {scope: denial for scope in scopes if (denial := scope.denial_in(answers))}
        for scope, denial in denied.items():
            if (scope.of_object or scope.of_asker) not in answers:
                for its_key, answer in denials.to_store(denial, [scope], scopes - denied.keys()).items():
                    await store.plans.give(reactor, its_key, answers.setdefault(its_key, answer))
