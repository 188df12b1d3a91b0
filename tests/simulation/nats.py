"""The part of JetStream that we use, in memory, behind the interface of `Connection`.

tests/contracts/test_store.py runs one suite against this and against a real server.
"""

import asyncio
import base64
import bisect
import collections
import contextlib
import contextvars
import datetime
import functools
import itertools
import re
from typing import NamedTuple

import msgspec

from bus.jetstream.connection import REQUEST_TIMEOUT, NoResponders
from bus.model.errors import Unavailable

EPOCH = 1_800_000_000.0
API = "$JS.API"
encode = msgspec.json.encode


class Msg(NamedTuple):
    subject: str
    data: bytes
    headers: dict | None = None
    reply: str = ""


class Stored(NamedTuple):
    subject: str
    data: bytes
    headers: dict | None
    microseconds: int


class RefusalError(Exception):
    """Its arguments are JetStream's code and description."""


@functools.lru_cache(maxsize=4096)
def matcher(pattern):
    return re.compile(re.escape(pattern).replace(r"\*", r"[^.]+").replace(">", ".+")).fullmatch


class StoredStream:
    def __init__(self, config):
        self.config = config
        self.messages = {}
        self.by_subject = collections.defaultdict(list)
        self.sequences = []
        self.last = self.bytes = 0
        self.consumers = {}

    def add(self, message):
        headers, earlier = message.headers or {}, self.by_subject[message.subject]
        if int(headers.get("Nats-Expected-Last-Sequence", self.last)) != self.last:
            raise RefusalError(10071, "wrong last sequence")
        newest = earlier[-1] if earlier else 0
        if int(headers.get("Nats-Expected-Last-Subject-Sequence", newest)) != newest:
            raise RefusalError(10071, "wrong last sequence")
        if len(earlier) == self.config.get("max_msgs_per_subject"):
            self.remove(earlier[0])
        elif len(self.messages) == self.config.get("max_msgs") and self.config["discard"] == "new":
            raise RefusalError(10077, "maximum messages exceeded")
        self.last += 1
        self.messages[self.last] = message
        self.bytes += len(message.data)
        earlier.append(self.last)
        self.sequences.append(self.last)
        return self.last

    def remove(self, sequence):
        if message := self.messages.pop(sequence, None):
            self.bytes -= len(message.data)
            self.by_subject[message.subject].remove(sequence)
            del self.sequences[bisect.bisect_left(self.sequences, sequence)]
        return message

    def matching(self, pattern, start=1):
        matches, sequences = matcher(pattern), self.sequences
        for index in range(bisect.bisect_left(sequences, start), len(sequences)):
            if matches(self.messages[sequences[index]].subject):
                yield sequences[index]


class Pull:
    def __init__(self, client, inbox, batch):
        self.client, self.inbox, self.batch = client, inbox, batch


class Consumer:
    def __init__(self, server, stream, config):
        self.server, self.stream, self.config = server, stream, config
        self.next = config.get("opt_start_seq", 1)
        self.deliveries = 0
        self.pulls = []
        self.unacknowledged = {}
        self.again = []
        self.stalled_until = 0

    def info(self):
        pending = sum(1 for _ in self.stream.matching(self.config["filter_subject"], self.next))
        floor = {"stream_seq": min(self.unacknowledged, default=self.next) - 1}
        return {
            "config": self.config,
            "num_pending": pending,
            "num_waiting": len(self.pulls),
            "ack_floor": floor,
        }

    def pull(self, client, inbox, request):
        self.pulls.append(pull := Pull(client, inbox, request["batch"]))
        self.deliver()
        if request.get("no_wait"):
            self.end(pull, "404")
        elif pull in self.pulls:
            self.server.later(request["expires"] / 1e9, self.end, pull, "408")

    def end(self, pull, status):
        if pull in self.pulls:
            self.pulls.remove(pull)
            pull.client.receive(Msg(pull.inbox, b"", {"Status": status}), pull.inbox)

    def deliver(self):
        while self.pulls and self.server.loop.time() >= self.stalled_until and (sequence := self._take()):
            pull, stored = self.pulls[0], self.stream.messages[sequence]
            self.deliveries += 1
            data, headers = stored.data, stored.headers
            if self.config.get("headers_only"):
                data, headers = b"", {**(headers or {}), "Nats-Msg-Size": str(len(data))}
            names = f"{self.stream.config['name']}.{self.config['name']}"
            reply = f"$JS.ACK.{names}.1.{sequence}.{self.deliveries}.{stored.microseconds}000.0"
            pull.client.receive(Msg(stored.subject, data, headers, reply), pull.inbox)
            pull.batch -= 1
            if not pull.batch:
                self.pulls.pop(0)
            if self.config["ack_policy"] == "explicit":
                self.redeliver_in(self.config["ack_wait"] / 1e9, sequence)

    def _take(self):
        while self.again:
            if (sequence := self.again.pop(0)) in self.unacknowledged and sequence in self.stream.messages:
                return sequence
        sequence = next(self.stream.matching(self.config["filter_subject"], self.next), 0)
        self.next = (sequence or self.stream.last) + 1
        return sequence

    def redeliver_in(self, seconds, sequence):
        if timer := self.unacknowledged.get(sequence):
            timer.cancel()
        self.unacknowledged[sequence] = self.server.later(
            seconds, lambda: (self.again.append(sequence), self.deliver())
        )

    def answer(self, sequence, answer):
        if answer.startswith(b"-NAK"):
            self.redeliver_in(msgspec.json.decode(answer[5:])["delay"] / 1e9, sequence)
        elif timer := self.unacknowledged.pop(sequence, None):
            timer.cancel()
            if self.stream.config.get("retention") == "workqueue":
                self.stream.remove(sequence)

    def stall(self, seconds):
        """As on a node of a cluster that has fallen behind."""
        self.stalled_until = self.server.loop.time() + seconds
        self.server.later(seconds, self.deliver)


class Server:
    """`delay()` gives the time that the next message takes, and `loses()` whether a reply is lost."""

    def __init__(self, loop, delay=lambda: 0, loses=lambda: False):
        self.loop, self.delay, self.loses = loop, delay, loses
        self.context = contextvars.Context()
        self.streams = {}
        self.clients = []
        self.on_stored = lambda subject, data: None
        self._microseconds = 0

    def later(self, seconds, function, *arguments):
        return self.loop.call_later(seconds, function, *arguments, context=self.context)

    def restart(self, seconds):
        for stream in self.streams.values():
            stream.consumers.clear()
        for client in self.clients:
            client.disconnect(seconds)

    def handle(self, client, message):
        """Returns the answer, or None if nothing answers."""
        subject = message.subject
        try:
            if subject.startswith(API):
                return self._api(client, message)
            if subject.startswith("$JS.ACK."):
                _, _, stream, name, _, sequence, *_ = subject.split(".")
                if consumer := self.streams[stream].consumers.get(name):
                    consumer.answer(int(sequence), message.data)
                return None
            return self._store(message)
        except RefusalError as refusal:
            return {"error": {"err_code": refusal.args[0], "description": refusal.args[1]}}

    def _store(self, message):
        for client in self.clients:
            client.overhear(message)
        if not (stream := self.streams.get("_".join(message.subject.split(".", 2)[:2]))):
            return None
        self._microseconds = max(self._microseconds + 1, round((EPOCH + self.loop.time()) * 1e6))
        sequence = stream.add(Stored(*message[:3], self._microseconds))
        self.on_stored(message.subject, message.data)
        for consumer in stream.consumers.values():
            if consumer.pulls:
                consumer.deliver()
        return {"seq": sequence}

    def _api(self, client, message):
        words = message.subject.split(".", 7)[2:]
        operation, (name, *names) = (words[:3], words[3:]) if words[1] == "MSG" else (words[:2], words[2:])
        body = msgspec.json.decode(message.data) if message.data else {}
        if operation == ["STREAM", "CREATE"]:
            self.streams.setdefault(name, StoredStream(body))
        if not (stream := self.streams.get(name)):
            raise RefusalError(10059, "stream not found")
        match operation:
            case ["STREAM", "MSG", "GET"]:
                return self._get(stream, body)
            case ["CONSUMER", "MSG", "NEXT"]:
                if consumer := stream.consumers.get(names[0]):
                    consumer.pull(client, message.reply, body)
                return None
            case ["STREAM", "CREATE" | "INFO" | "UPDATE"]:
                stream.config = body if operation[1] == "UPDATE" else stream.config
                state = {"last_seq": stream.last, "messages": len(stream.messages), "bytes": stream.bytes}
                state["first_seq"] = stream.sequences[0] if stream.sequences else stream.last + 1
                if pattern := body.get("subjects_filter"):
                    held = stream.matching(pattern)
                    state["subjects"] = {stream.messages[each].subject: 1 for each in held}
                return {"created": "2027-01-01T00:00:00Z", "config": stream.config, "state": state}
            case ["STREAM", "MSG", "DELETE"]:
                if not stream.remove(body["seq"]):
                    raise RefusalError(10057, "no message found")
            case ["STREAM", "DELETE"]:
                del self.streams[name]
            case ["STREAM", "PURGE"]:
                for sequence in list(stream.matching(body["filter"])):
                    stream.remove(sequence)
            case ["CONSUMER", "CREATE"]:
                if len(stream.consumers) >= 1000:
                    raise RefusalError(10026, "maximum consumers limit reached")
                return stream.consumers.setdefault(names[0], Consumer(self, stream, body["config"])).info()
            case ["CONSUMER", "NAMES"]:
                return {"consumers": list(stream.consumers)[body["offset"] :]}
            case ["CONSUMER", _] if names[0] not in stream.consumers:
                raise RefusalError(10014, "consumer not found")
            case ["CONSUMER", "INFO"]:
                return stream.consumers[names[0]].info()
            case ["CONSUMER", "DELETE"]:
                consumer = stream.consumers.pop(names[0])
                for pull in list(consumer.pulls):
                    consumer.end(pull, "409")
            case _:
                raise NotImplementedError(message.subject)
        return {"success": True}

    def _get(self, stream, query):
        if "last_by_subj" in query:
            sequence = (stream.by_subject.get(query["last_by_subj"]) or [0])[-1]
        elif "next_by_subj" in query:
            sequence = next(stream.matching(query["next_by_subj"], query["seq"]), 0)
        else:
            sequence = query["seq"]
        if not (stored := stream.messages.get(sequence)):
            raise RefusalError(10037, "no message found")
        time = datetime.datetime.fromtimestamp(stored.microseconds / 1e6, datetime.UTC)
        found = {"subject": stored.subject, "seq": sequence, "time": time, "data": stored.data}
        if stored.headers:
            lines = "".join(f"{name}: {value}\r\n" for name, value in stored.headers.items())
            found["hdrs"] = base64.b64encode(f"NATS/1.0\r\n{lines}\r\n".encode()).decode()
        return {"message": found}


class Wire:
    """One direction of a TCP connection: it delays, but never reorders."""

    def __init__(self, server, context):
        self._server, self._context = server, context
        self._waiting = collections.deque()
        self._free_at = 0

    def carry(self, function, *arguments):
        loop = self._server.loop
        if delay := self._server.delay():
            self._free_at = max(self._free_at, loop.time() + delay)
        elif not self._waiting and self._context is self._server.context:
            # The server never stands still, so a turn of the loop would only cost time.
            function(*arguments)
            return
        self._waiting.append((function, arguments))
        if self._free_at > loop.time():
            loop.call_at(self._free_at, self._arrive, context=self._context)
        else:
            loop.call_soon(self._arrive, context=self._context)

    def _arrive(self):
        function, arguments = self._waiting.popleft()
        function(*arguments)


class Connection:
    jetstream_api = API
    max_payload = 2**20
    largest_body = max_payload - 1024
    server_version = "0.0.0"
    absence = "not connected to NATS"
    refusals = ()

    def __init__(self, server, context):
        self._server, self._context = server, context
        self._out, self._in = Wire(server, server.context), Wire(server, context)
        self._ids = itertools.count()
        self._inboxes, self._patterns, self._replies = {}, {}, {}
        self.generation = 1
        self.up = asyncio.Event()
        self.up.set()
        server.clients.append(self)

    def disconnect(self, seconds):
        """What was sent may still arrive, but no answer does."""
        if self.up.is_set():
            self.up.clear()
            for reply in list(self._replies):
                self._fail(reply, "lost the connection to NATS")
            self._server.later(seconds, self._reconnect)

    def _reconnect(self):
        self.generation += 1
        self.up.set()

    def new_inbox(self):
        return f"_INBOX.{next(self._ids)}"

    @contextlib.asynccontextmanager
    async def listening(self, subject, listener, queue=""):
        listeners = self._inboxes if subject.startswith("_INBOX") else self._patterns
        listeners[subject] = listener
        try:
            yield
        finally:
            del listeners[subject]

    def receive(self, message, inbox):
        self._in.carry(
            self._hand_over, self.generation, self._inboxes, f"{inbox.rpartition('.')[0]}.*", message
        )

    def overhear(self, message):
        for pattern in self._patterns:
            if matcher(pattern)(message.subject):
                self._in.carry(self._hand_over, self.generation, self._patterns, pattern, message)

    def _hand_over(self, generation, listeners, subject, message):
        if generation == self.generation and self.up.is_set() and subject in listeners:
            listeners[subject](message)

    def _require_connection(self):
        if not self.up.is_set():
            raise Unavailable(self.absence)

    async def flush(self):
        self._require_connection()

    async def publish(self, subject, data, headers=None, reply=""):
        self._require_connection()
        self._out.carry(self._server.handle, self, Msg(subject, data, headers, reply))

    async def send(self, subject, data, headers=None, timeout=REQUEST_TIMEOUT):
        self._require_connection()
        self._replies[reply := next(self._ids)] = future = self._server.loop.create_future()
        self._out.carry(self._ask, reply, Msg(subject, data, headers), timeout)
        return future

    async def request(self, subject, data, headers=None, timeout=REQUEST_TIMEOUT):
        return await (await self.send(subject, data, headers, timeout))

    def _ask(self, reply, message, timeout):
        answer = self._server.handle(self, message)
        if self._server.loses():
            self._server.later(timeout, self._fail, reply, "NATS did not answer in time")
        else:
            self._in.carry(self._answer, reply, answer and encode(answer))

    def _answer(self, reply, data):
        if (future := self._replies.pop(reply, None)) and not future.done():
            if data:
                future.set_result(Msg("", data))
            else:
                future.set_exception(NoResponders("nothing on NATS answers"))

    def _fail(self, reply, cause):
        if (future := self._replies.pop(reply, None)) and not future.done():
            future.set_exception(Unavailable(cause))
            # Its sender may have been cancelled since.
            future.exception()
