"""`ctx.report` through a real API server."""

import asyncio

from bus import Reactor
from bus.api.bound import BoundReactor
from bus.model.settings import CoreSettings
from bus.sandbox import RequestFailed, wait_until
from tests.contracts.backends import live_backend
from tests.contracts.test_exec import attempt


def test_a_report_in_a_namespace_that_is_being_deleted_is_no_failure(stack):
    reactor = Reactor("reporter")
    reactor.writes("v1", "Event", "create")

    @reactor.on("v1", "ConfigMap")
    async def handle(event, ctx):
        await ctx.report(event.object, "Seen", "It was seen.")

    wanted = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "a", "namespace": stack.namespace},
    }
    config = stack.api.create(wanted)
    stack.api.request("DELETE", f"/api/v1/namespaces/{stack.namespace}")

    def is_closed():
        try:
            stack.api.create(wanted)
        except RequestFailed as error:
            return error.status == 403

    wait_until(is_closed, "admission to see the deletion")
    bound = BoundReactor(reactor, CoreSettings())
    with asyncio.Runner() as runner, live_backend(runner, stack, bound) as live:
        result = attempt(runner, live, bound, config)
    assert (result.outcome, result.writes, stack.events(config)) == ("done", [], [])
