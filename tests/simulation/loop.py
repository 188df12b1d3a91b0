"""An event loop with a virtual clock, on which simulated processes can be frozen or killed."""

import asyncio
import collections
import contextvars
import heapq
import itertools

CURRENT = contextvars.ContextVar("process", default=None)


class Process:
    """Owns every task that is started inside it. While it stands still, their callbacks pile up."""

    def __init__(self, loop, name):
        self.loop, self.name = loop, name
        self.context = contextvars.Context()
        self.context.run(CURRENT.set, self)
        self.backlog = None
        self.is_dead = False
        self.thawed_at = -1e9

    def __repr__(self):
        return self.name

    def start(self, coroutine):
        return self.loop.create_task(coroutine, context=self.context.copy())

    def freeze(self):
        if self.backlog is None:
            self.backlog = []

    def thaw(self):
        if self.backlog is not None and not self.is_dead:
            self.loop.ready.extend(self.backlog)
            self.backlog, self.thawed_at = None, self.loop.time()

    def kill(self):
        self.freeze()
        self.is_dead = True


class Callback:
    __slots__ = ("arguments", "context", "function")

    def __init__(self, function, arguments, context):
        self.function, self.arguments, self.context = function, arguments, context

    def cancel(self):
        self.function = None


class VirtualLoop(asyncio.AbstractEventLoop):
    def __init__(self):
        self.now = 0.0
        self.ready = collections.deque()
        self.errors = []
        self._timers, self._order = [], itertools.count()
        # Kept, or the collector would run the `finally` of a dead process at some unrepeatable moment.
        self._tasks = []

    def time(self):
        return self.now

    def get_debug(self):
        return False

    def is_closed(self):
        return False

    def call_exception_handler(self, context):
        self.errors.append(context)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, *, name=None, context=None):
        self._tasks.append(task := asyncio.Task(coro, loop=self, context=context))
        return task

    def call_soon(self, callback, *args, context=None):
        self.ready.append(
            handle := Callback(callback, args, contextvars.copy_context() if context is None else context)
        )
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(self, when, callback, *args, context=None):
        handle = Callback(callback, args, contextvars.copy_context() if context is None else context)
        heapq.heappush(self._timers, (when, next(self._order), handle))
        return handle

    def advance(self, seconds):
        end, ready, timers = self.now + seconds, self.ready, self._timers
        asyncio.events._set_running_loop(self)
        try:
            while True:
                for _ in range(10**6):
                    if not ready:
                        break
                    if (handle := ready.popleft()).function:
                        process = handle.context.get(CURRENT)
                        if process and process.backlog is not None:
                            process.backlog.append(handle)
                        else:
                            handle.context.run(handle.function, *handle.arguments)
                else:
                    raise AssertionError("something spins with no time passing")
                if not timers or timers[0][0] > end:
                    self.now = max(self.now, end)
                    return
                when, _, handle = heapq.heappop(timers)
                if handle.function:
                    self.now = max(self.now, when)
                    ready.append(handle)
        finally:
            asyncio.events._set_running_loop(None)

    def end(self, processes):
        for process in processes:
            process.is_dead = False
            process.thaw()
        while running := [task for task in self._tasks if not task.done()]:
            self._tasks = running
            for task in running:
                task.cancel()
            self.advance(0)
            for task in running:
                if task.done() and not task.cancelled():
                    task.exception()
