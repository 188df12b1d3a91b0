"""P9 on real servers: no part of a secret reaches NATS's disk, a log, a trace or a command's output."""

import json
from pathlib import Path

from bus.sandbox import NatsServer, free_port, wait_until
from tests.otlp import Collector
from tests.rig import KIND, Rig

CARELESS = Path(__file__).with_name("careless.py")
ENTRIES = {"config": json.dumps({"db": {"user": "shop", "pw": "CANARY-one"}}), "lines": "first\nCANARY-two\n"}
VARIABLES = {"MYSQL_PWD": "CANARY-three", "LICENSE": "x7CANARYq2Lm9Zr4Tb8KwV5n", "LEVEL": "verbose"}


def test_a_careless_handler_leaks_nothing(sandbox, tmp_path):
    with NatsServer(tmp_path) as server, Rig(sandbox, server, tmp_path) as rig, Collector() as traces:
        rig.env |= traces.env
        metadata = {"name": "login", "namespace": rig.namespace}
        rig.api.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": ENTRIES})
        rig.create("a", n=1, env=[{"name": name, "value": value} for name, value in VARIABLES.items()])
        url = f"http://127.0.0.1:{free_port()}/hooks/CANARY-four"
        processes = [rig.bridge(), rig.spawn("run", CARELESS, env={"KUBEREACTOR_CARELESS_URL": url})]
        [letter] = rig.letters()
        assert letter["cause"].startswith("16 refused at level verbose: ")
        path = f"{rig.namespace}/a"
        commands = [("dead", "show"), ("log", "--diff"), ("why", KIND, path), ("capture", KIND, path)]
        shown = {command[0]: rig.cli(*command).stdout for command in commands}
        assert all("***masked***" in text for text in shown.values())
        shown |= {f"log {n}": each.output() for n, each in enumerate(processes)}
        wait_until(lambda: "refused" in str(traces.spans), "the span of the attempt")
        shown["traces"] = str(traces.spans)
        files = [each for each in server.data.rglob("*") if each.is_file()]
        shown["disk"] = "".join(each.read_text(errors="replace") for each in files)
        assert "MYSQL_PWD" in shown["disk"]
        assert [place for place, text in shown.items() if "CANARY" in text] == []
