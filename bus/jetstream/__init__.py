"""Private. The only importer of the NATS client. Begin with `connection`, and then `stream`."""

import importlib
import sys
from typing import Any


class _ImportedOnFirstUse:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)


# nats-py imports aiohttp in case a URL starts with ws://, which took a third of every command's time.
if "aiohttp" not in sys.modules and "nats" not in sys.modules:
    sys.modules["aiohttp"] = None  # type: ignore[assignment]
    try:
        from nats.aio import transport
    finally:
        del sys.modules["aiohttp"]
    vars(transport).update({name: _ImportedOnFirstUse(name) for name in ("aiohttp", "multidict")})
