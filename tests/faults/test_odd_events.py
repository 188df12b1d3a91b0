"""Events that are too big, garbage, or from a later release."""

import json

from bus.model.masking import MASK
from bus.sandbox import wait_until

MIB = 2**20


def test_objects_near_and_above_the_message_limit_are_handled_whole(rig):
    rig.start()
    sizes = [MIB - gap for gap in (5000, 3400, 3300, 3200, 1500, 700, 300, 1)] + [int(1.3 * MIB)]
    for size in sizes:
        widget = rig.create(f"w{size}", padding="x" * size)
        assert rig.handled(f"w{size}")["padding"] == size
    references = [
        json.loads(rig.event_of(f"w{size}").data).get("reference") for size in (sizes[0], sizes[-1])
    ]
    assert references == [None, True]
    rig.api.delete(widget)
    rig.handled(f"w{sizes[-1]}", deleted=True)


def test_an_object_nested_deeper_than_python_decodes_stops_nothing(rig):
    rig.start()
    text = json.dumps(rig.widget("deep", token="@")).replace('"@"', "[" * 3000 + "]" * 3000)
    headers = {"Authorization": f"Bearer {rig.box.apiserver.token}", "Content-Type": "application/json"}
    path = rig.api.path("example.test/v1", "Widget", namespace=rig.namespace)
    assert rig.api._exchange("POST", path, text.encode(), headers)[0].status == 201
    rig.handled("deep")
    rig.settle()


def test_garbage_is_dead_lettered_with_its_cause(rig):
    rig.create("real")
    rig.start()
    watch = rig.event_of("real").key.partition(".")[0]
    event = {"specversion": "1.0", "id": "1", "source": "x", "type": "kubereactor.object.changed"}
    garbage = {
        "binary": (b"\xff\x00\x1b[2J", "not a CloudEvent in JSON"),
        "empty": (b"", "not a CloudEvent in JSON"),
        "plain": (b'{"a": 1}', "missing required field `specversion`"),
        "hollow": (json.dumps(event | {"data": {"kind": 1}}).encode(), "metadata is missing"),
    }
    for name, (data, _) in garbage.items():
        rig.publish(f"event.{watch}.{name}", data)
    for letter in rig.letters(len(garbage)):
        assert garbage[letter["name"]][1] in letter["cause"]
    assert "\x1b" not in rig.cli("dead", "show").stdout
    rig.settle()
    assert len(rig.calls("real")) == 1


def test_a_forged_event_is_replaced_by_the_truth(rig):
    rig.create("a", n=0)
    rig.start()
    real = rig.event_of("a")
    rig.publish(f"event.{real.key}", real.data.replace(b'"n":0', b'"n":666'))
    rig.settle()
    rig.handled("a", n=0, times=2)


def test_unknown_fields_are_ignored_and_a_newer_format_waits_visibly(rig):
    rig.create("a", n=0)
    bridge, _ = rig.start()
    message = rig.event_of("a")
    bridge.stop()
    event = json.loads(message.data)
    event["data"]["spec"]["n"] = 1
    rig.publish(f"event.{message.key}", json.dumps(event | {"novelty": {"a": [1]}}).encode())
    rig.handled("a", n=1)
    rig.publish(f"event.{message.key}", json.dumps(event | {"formatversion": 2, "id": ["reshaped"]}).encode())
    rig.problem(r"1 waiting \(upgrade\): the event has format 2")
    records = lambda: [json.loads(each.data) for each in rig.messages("record").values()]  # noqa: E731
    wait_until(lambda: any(each.get("waits", 0) >= 5 for each in records()), "five tries")
    assert rig.letters(0) == []


def test_a_huge_odd_error_with_a_secret_is_stored_bounded_and_masked(rig):
    _, probe = rig.start()
    text = "línea 1\r\nNats-Rollup: all\r\n\x1b[31m☃ " + "y" * 200
    rig.create("a", fail=text, times=2 * MIB // len(text), password="hunter2-hunter2")
    [letter] = rig.letters()
    assert letter["cause"].startswith(f"RuntimeError: {text}")
    assert letter["cause"].endswith(MASK)
    [stored] = rig.messages("dead").values()
    assert len(stored.data) < 40_000
    shown = rig.cli("dead", "show").stdout + rig.cli("why", "Widget", f"{rig.namespace}/a").stdout
    on_bus = b"".join(
        each.data for kind in ("event", "record", "dead", "journal") for each in rig.messages(kind).values()
    )
    for place in (shown, probe.output(), on_bus.decode()):
        assert "hunter2" not in place
        assert "\x1b" not in place
