"""An API server in memory that serves one kind, behind the interface of `Transport`."""

import asyncio
import collections
import itertools
import re

from bus.kube.errors import error_for
from bus.kube.limiter import Limiter
from bus.model import selectors
from bus.model.errors import Unavailable
from bus.model.objects import copied, merged

API, KIND = "example.test/v1", "Widget"
PATH = re.compile(r"/apis/example.test/v1(?:/namespaces/([^/]+))?/widgets(?:/([^/]+)(?:/status)?)?")
DISCOVERY = {"resources": [{"name": "widgets", "kind": KIND, "namespaced": True}]}


class Cluster:
    def __init__(self, loop):
        self.loop = loop
        self.uid = "first"
        self.is_served = True
        self.freshness = "Current"
        """Of its group in aggregated discovery."""
        self.objects = {}
        self.history = []
        """The object before and after each change. A resourceVersion is a position in it, plus one."""
        self.away_until = 0
        self.oldest_served = 0
        self.calls = collections.Counter()
        self.before_patch = lambda: None
        self._uids = itertools.count(1)
        self._watches = []

    def create(self, name, namespace="default", labels=None, created=None, **spec):
        metadata = {
            "name": name,
            "namespace": namespace,
            "uid": f"uid-{next(self._uids)}",
            "labels": labels or {},
            **({"creationTimestamp": created} if created else {}),
        }
        return self._change(None, {"apiVersion": API, "kind": KIND, "metadata": metadata, "spec": spec})

    def edit(self, name, namespace="default", **spec):
        before = self.objects[namespace, name]
        return self._change(before, merged(before, {"spec": spec}))

    def annotate(self, name, namespace="default", **annotations):
        before = self.objects[namespace, name]
        return self._change(before, merged(before, {"metadata": {"annotations": annotations}}))

    def label(self, name, namespace="default", **labels):
        before = self.objects[namespace, name]
        return self._change(before, merged(before, {"metadata": {"labels": labels}}))

    def delete(self, name, namespace="default"):
        before = self.objects[namespace, name]
        self._change(before, merged(before, {"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}}))

    def _change(self, before, after):
        if after and after["metadata"].get("deletionTimestamp") and not after["metadata"].get("finalizers"):
            after = None
        obj = after or before
        obj = obj | {"metadata": obj["metadata"] | {"resourceVersion": str(len(self.history) + 1)}}
        key = (obj["metadata"]["namespace"], obj["metadata"]["name"])
        if after:
            self.objects[key] = obj
        else:
            del self.objects[key]
        self.history.append((before, obj, bool(after)))
        for namespace, news in self._watches:
            if namespace in (None, key[0]):
                news.set()
        return obj

    def go_away(self, seconds, *, forget=False):
        """With `forget`, a watch cannot resume afterwards."""
        self.away_until = max(self.away_until, self.loop.time() + seconds)
        self.oldest_served = len(self.history) + 1 if forget else self.oldest_served
        for _, news in self._watches:
            news.set()

    def _require_up(self):
        if self.loop.time() < self.away_until:
            raise Unavailable("cannot reach the API server")

    def answer(self, method, path, query, body):
        self._require_up()
        if path in ("/api", "/apis"):
            return {"kind": "APIGroupDiscoveryList", "items": self._groups() if path == "/apis" else []}
        if not self.is_served:
            raise error_for(404, {"reason": "NotFound"})
        if path == f"/apis/{API}":
            return DISCOVERY
        if not (match := PATH.fullmatch(path)):
            raise error_for(404, {"reason": "NotFound"})
        namespace, name = match.groups()
        self.calls[method if name else "LIST"] += 1
        if not name:
            items = [obj for obj in self.objects.values() if _selects(namespace, query, obj)]
            return copied({"metadata": {"resourceVersion": str(len(self.history))}, "items": items})
        if not (obj := self.objects.get((namespace, name))):
            raise error_for(404, {"reason": "NotFound", "details": {"name": name}})
        if method != "GET":
            expected = body["preconditions" if method == "DELETE" else "metadata"]["resourceVersion"]
            if expected != obj["metadata"]["resourceVersion"]:
                raise error_for(409, {"reason": "Conflict"})
            obj = self._change(obj, merged(obj, body) if method == "PATCH" else None)
        return copied(obj)

    def _groups(self):
        widgets = {"responseKind": {"kind": KIND}, "scope": "Namespaced", "verbs": ["list", "watch"]}
        version = {
            "version": "v1",
            "freshness": self.freshness,
            "resources": [widgets] * (self.freshness == "Current"),
        }
        return [{"metadata": {"name": "example.test"}, "versions": [version]}] * self.is_served

    async def watch(self, path, query, on_open):
        namespace, position = PATH.fullmatch(path)[1], int(query["resourceVersion"])
        self._require_up()
        if position < min(self.oldest_served, len(self.history)):
            raise error_for(410, {"reason": "Expired"})
        on_open()
        ends_at = self.loop.time() + int(query["timeoutSeconds"])
        self._watches.append(watch := (namespace, news := asyncio.Event()))
        timer = self.loop.call_at(ends_at, news.set)
        try:
            while self.loop.time() < ends_at:
                news.clear()
                self._require_up()
                while position < len(self.history):
                    before, obj, exists = self.history[position]
                    position += 1
                    was, now = (
                        before and _selects(namespace, query, before),
                        exists and _selects(namespace, query, obj),
                    )
                    if was or now:
                        yield {
                            "type": "MODIFIED" if was and now else "ADDED" if now else "DELETED",
                            "object": obj,
                        }
                await news.wait()
        finally:
            timer.cancel()
            self._watches.remove(watch)


def _selects(namespace, query, obj):
    labels, fields = query.get("labelSelector", ""), query.get("fieldSelector", "")
    return namespace in (None, obj["metadata"]["namespace"]) and (
        not (labels or fields) or selectors.matches(obj, labels, fields)
    )


class Transport:
    """Calls pass through the product's own limiter."""

    server = "https://cluster.test"

    def __init__(self, cluster, settings, latency=0.002):
        self._cluster, self._latency = cluster, latency
        self._limiter = Limiter(64, settings.api_qps)
        self.priority_levels, self.answered_at = set(), 0

    async def call(self, method, path, query=None, body=None, **_):
        await self._limiter.acquire()
        try:
            if method == "PATCH":
                self._cluster.before_patch()
            self._note_reply()
            answer = self._cluster.answer(method, path, query or {}, body)
            await asyncio.sleep(self._latency)
            return answer
        finally:
            self._limiter.release()

    def _note_reply(self):
        self.priority_levels.add(self._cluster.uid)
        self.answered_at = self._cluster.loop.time()

    def lines(self, path, query, on_open, **_):
        return self._cluster.watch(path, query, on_open)

    async def headers_of(self, path):
        self._cluster._require_up()
        self._note_reply()
        return {"X-Kubernetes-PF-PriorityLevel-UID": self._cluster.uid}
