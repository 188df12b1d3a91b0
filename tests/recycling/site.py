"""The operator's stand-in over the harness, for tests that need no server."""

import copy
import itertools
from datetime import UTC, datetime, timedelta

from reactors._demo.scenes._shinyproxy import IDLE, Operator
from reactors.recycling.reactor import reactor

WHOLE = ["entry", "replica_set", "config_map"]


def _reference(obj):
    return obj["apiVersion"], obj["kind"], obj["metadata"]["name"], obj["metadata"]["namespace"]


class WorldApi:
    def __init__(self, harness):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.world = harness(reactor, now=self.now)
        self._created = {}
        self._uids = itertools.count()

    def create(self, obj):
        stamp = {"uid": f"uid-{next(self._uids)}", "creationTimestamp": self.now.isoformat()}
        self.world.put({**obj, "metadata": obj["metadata"] | stamp})
        self._created[_reference(obj)] = None
        return self.refresh(obj)

    def refresh(self, obj):
        return copy.deepcopy(self.world.get(*_reference(obj)))

    def delete(self, obj):
        self.world.remove(obj)

    def list(self, api_version, kind, namespace):
        references = [each for each in self._created if (each[1], each[3]) == (kind, namespace)]
        return [obj for each in references if (obj := self.world.get(*each))]


class Site(Operator):
    """It has the default settings, so both waits and the recheck are a minute each."""

    def __init__(self, harness, version="2.2"):
        super().__init__(WorldApi(harness), "shiny", "apps", version)
        self.world = self.api.world
        self.results = []
        self._addresses = (f"127.0.0.{n}" for n in itertools.count(2))

    def change(self, obj, field, new):
        live = self.api.refresh(obj)
        live[field] = new(live.get(field, {}))
        if live != self.api.refresh(obj):
            del live["metadata"]["resourceVersion"]
            self.world.put(live)

    def merge(self, obj, field, **values):
        self.change(obj, field, lambda old: old | values)

    def server(self, reply=IDLE, address=None):
        address = address or next(self._addresses)
        self.world.reply("GET", f"http://{address}:9090/actuator/recyclable", status=reply[0], json=reply[1])
        return address

    def replaced(self, *replies, proxy=None, container=None, **fields):
        """An instance whose servers give these replies, after a newer one has taken over."""
        servers = map(self.server, replies)
        old = self.roll_out(self.spec("old", proxy, **fields), *servers, container=container)
        self.latest = self.roll_out(self.spec("new"), self.server())
        return old

    def look(self):
        self.results.append(self.world.deliver(self.api.refresh(self.resource)))
        assert self.results[-1].outcome == "again", self.results[-1].error
        return self.results[-1]

    def wait(self, seconds, *, collect=True):
        """Only the reactor's timer makes it look."""
        for _ in range(seconds // 10):
            self.api.now += timedelta(seconds=10)
            self.results += self.world.advance(10)
            if collect:
                self.collect_garbage()
        assert {result.outcome for result in self.results} <= {"again", "done"}, self.results[-1].error

    def settle(self):
        self.look()
        self.wait(300)

    @property
    def writes(self):
        return [write for result in self.results for write in result.writes]

    @property
    def removals(self):
        return [(write.verb, write.kind) for write in self.writes if write.verb != "report"]

    def told(self, reason):
        reports = [write.body for write in self.writes if write.verb == "report"]
        return [report["message"] for report in reports if report["reason"] == reason]
