"""Helpers for asyncio tasks."""

import asyncio
import contextlib
from collections.abc import Collection, Coroutine
from typing import Any


async def first_to_end(*work: Coroutine[Any, Any, object]) -> None:
    """Runs these together until one returns or raises, so that a dead loop cannot go unnoticed."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await end_all(tasks)
    for task in tasks:
        if task in done:
            task.result()


async def all_to_end(*work: Coroutine[Any, Any, object]) -> None:
    """Runs these together until all have returned, or one raises."""
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        await asyncio.gather(*tasks)
    finally:
        await end_all(tasks)


async def end_all(tasks: Collection[asyncio.Task[Any]]) -> None:
    """Cancels until they end, since nats-py swallows a cancellation that arrives inside some of its calls."""
    interruption = None
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        try:
            await asyncio.wait(running, timeout=0.5)
        except asyncio.CancelledError as error:
            interruption = error
    for task in tasks:
        if not task.cancelled():
            task.exception()
    if interruption:
        raise interruption


async def wait_at_most(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
