"""The handler that every contender runs: it notes the object and the time in the file BENCH_LOG."""

import os
import time

_log = os.open(os.environ["BENCH_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def note(name: str, edit: int) -> None:
    os.write(_log, f"{name} {edit} {time.time()}\n".encode())
