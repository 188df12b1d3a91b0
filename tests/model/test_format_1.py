"""What format 1 keeps on the bus. Later releases must still find and read it, so change none of this."""

import json

import msgspec
import pytest

from bus.model import envelope, stored
from bus.model.declarations import Registration, Route, Schedule, Watch
from bus.model.keys import emitted_key, journal_key, object_key

WRITE = '{"verb":"delete","kind":"Pod","namespace":"a","name":"b","body":null,"diff":"","reason":"why"}'
ACCESS = '{"api_version":"v1","kind":"Pod","plural":"pods","verbs":["get"],"namespace":"a","name":"b"}'
STORED = {
    stored.Record: """{"format":1,"sequence":5,"checksum":7,"version":"1","holder":"h","done":true,"due":1.5,
        "attempts":1,"deaths":1,"conflicts":1,"waits":1,"first_failure":1.0,"wake":9,"woken":true,"gone":true,
        "lettered":true,"outcome":"dead","explanation":"e","at":2.0,"trace_id":"t","traceparent":"p",
        "plan":[["delete","a"]]}""",
    stored.Wake: '{"format":1,"replay":true,"sequence":5,"event":{"id":"1"}}',
    stored.DeadLetter: """{"format":1,"id":"i","reactor":"r","dry_run":false,"handler":"h","kind":"Pod",
        "namespace":null,"name":"b","uid":"u","cause":"c","traceback":"t","attempts":5,"deaths":0,
        "first_failure":"2026-01-01T00:00:00Z","last_failure":"2026-01-01T00:00:15Z","trace_id":"t",
        "sequence":5,"event":{"id":"1"}}""",
    stored.JournalEntry: f"""{{"format":1,"at":1.0,"reactor":"r","dry_run":false,"handler":"h",
        "object":"Pod a/b","outcome":"intent","explanation":"e","writes":[{WRITE}],"trace_id":"t"}}""",
    stored.StateValue: '{"format":1,"value":[1],"expires":null}',
    stored.Budget: '{"format":1,"spent_at":[1.0]}',
    stored.Flag: '{"format":1,"value":"paused"}',
    Registration: f"""{{"format":1,"installed_at":1.0,"seen_at":2.0,"declaration":{{"name":"r","version":"1",
        "dry_run":false,"namespaces":["a"],"access":[{ACCESS}],"bridge_access":[{ACCESS}],"routes":[
        {{"handler":"h","watch":{{"api_version":"v1","kind":"Pod","labels":"x","only":[]}}}},
        {{"handler":"g","emitted_type":"a.b"}}]}}}}""",
    envelope.Envelope: """{"specversion":"1.0","id":"1","source":"/s","type":"kubereactor.object.deleted",
        "subject":"a/b","time":"2026-01-01T00:00:00.000+00:00","datacontenttype":"application/json",
        "formatversion":1,"finalstateunknown":true,"reference":true,"traceparent":"p","data":{"a":1}}""",
}


@pytest.mark.parametrize("shape", STORED, ids=lambda shape: shape.__name__)
def test_every_field_is_read(shape):
    read = stored.decode(STORED[shape].encode(), shape)
    # A migration reads a record's `plan`, and upgrade/test_plans.py shows that.
    expected = {field: value for field, value in json.loads(STORED[shape]).items() if field != "plan"}
    assert expected.items() <= json.loads(msgspec.json.encode(read)).items()


def test_keys_stay_the_same():
    watch = Watch("v1", "Pod", "a", "x=y", "status.phase=Running", only=("spec",))
    assert Watch("v1", "ConfigMap").id == "configmap-ea0ecb1b87"
    assert Route("on_pod", watch).id == "on-pod_pod-001346b38d"
    assert Route("hear", None, "a.b").id == "hear_emitted-2e7336dc8e"
    assert Route("hook", webhook="a/b").id == "hook_webhook-c14cddc033"
    assert Route("tick", schedule=Schedule("@daily", "UTC", 1)).id == "tick_tick-265cdd3b52"
    assert emitted_key("/s", "1") == "187d99b08adb29c22494aa93c21752b7"
    assert object_key(None, "system:a.b", "u") == "_.system%3Aa%2Eb.u"
    assert journal_key("Pod", "a", "b") == "pod.a.b"
