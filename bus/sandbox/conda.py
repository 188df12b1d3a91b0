"""Installs one conda-forge package: `python -m bus.sandbox.conda SPEC PREFIX`.

A process of its own keeps rattler's threads and event loop out of the caller.
"""

import asyncio
import os
import sys

import rattler


async def install(spec: str, prefix: str) -> None:
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    try:
        asyncio.run(install(*sys.argv[1:]))
    except Exception as error:
        print(" ".join(str(error).split()), flush=True)
        os._exit(1)
    # rattler's threads can crash the interpreter while it shuts down, which would look like a failure.
    os._exit(0)
