"""A reactor that only validates: a kind of its own, and ConfigMaps."""

import os

from pydantic import BaseModel

from bus import Reactor, Reject

NAME = os.environ["KUBEREACTOR_PREFIX"]


class Spec(BaseModel):
    word: str = ""


reactor = Reactor(NAME)
reactor.defines(f"{NAME}.example/v1", "Gadget", spec=Spec)


@reactor.validate(f"{NAME}.example/v1", "Gadget")
@reactor.validate("v1", "ConfigMap")
async def admit(event, ctx):
    word = event.object.get("spec", event.object.get("data", {})).get("word")
    if word == "bad":
        raise Reject(f"{word} is no word for {'an edit' if event.previous else 'a new one'}")
    ctx.warn(f"checked by {os.getpid()}")
