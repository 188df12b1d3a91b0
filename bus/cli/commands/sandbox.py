"""`kubereactor sandbox`: local servers to try things on."""

import shlex
import time

from bus.cli.options import Controllers
from bus.cli.output import say
from bus.model.errors import UserError


def sandbox(controllers: Controllers = False) -> None:
    """Run etcd, kube-apiserver and nats-server on loopback until Ctrl-C."""
    from bus.sandbox import Sandbox, interrupt_on_termination

    interrupt_on_termination()
    try:
        with Sandbox(controllers=controllers) as box:
            for name, value in box.env.items():
                say(f"export {name}={shlex.quote(value)}")
            say("# Ready. Paste the lines above into another terminal. Ctrl-C discards everything.", err=True)
            while True:
                for server in (box.etcd, box.apiserver, box.nats, box.controllers):
                    if server and not server.running:
                        raise UserError(f"{server.name} exited. Its log ends: {server.tail(3)}")
                time.sleep(0.5)
    except KeyboardInterrupt:
        say("# Stopped.", err=True)
