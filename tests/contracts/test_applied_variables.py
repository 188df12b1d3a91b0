"""`ctx.apply` of environment variables, whose values the bus does not hold."""

from bus.model import applied, envelope
from bus.model.objects import Ref, decode_json, merged
from tests.contracts.test_operating import crd, it, template, verbs  # noqa: F401


def deployment(cluster, **variables):
    env = [{"name": name, "value": value} for name, value in variables.items()]
    return cluster.object("apps/v1", "Deployment", "child", spec=template(env=env))


def variables_of(obj):
    return {each["name"]: each["value"] for each in obj["spec"]["template"]["spec"]["containers"][0]["env"]}


def test_a_changed_or_drifted_value_is_applied_and_an_intact_one_is_not(it):  # noqa: F811
    for variables in (
        {"MODE": "a"},
        {"MODE": "b"},
        {"MODE": "b", "DB_PASS": "c"},
        {"MODE": "b", "DB_PASS": "d"},
    ):
        wanted = deployment(it, **variables)
        assert verbs(it.apply(wanted)) == ["apply"]
        assert verbs(it.apply(wanted)) == []
        assert variables_of(it.returned) == variables_of(it.get(wanted)) == variables
    it.edit(wanted, {"spec": deployment(it, MODE="theirs", DB_PASS="d")["spec"]})
    assert verbs(it.apply(wanted)) == ["apply"]
    assert variables_of(it.get(wanted)) == variables


def test_the_bus_alone_shows_that_a_child_with_ordinary_variables_is_intact(it):  # noqa: F811
    def judged(wanted):
        watch = it.bound.owned_watch(Ref.of(wanted))
        seen = envelope.public_json(watch, it.get(wanted))
        assert b"swordfish" not in seen
        return applied.intact_on_the_bus(decode_json(seen), wanted, "operating")

    [write] = it.apply(deployment(it, MODE="swordfish")).writes
    assert judged(write.body)["spec"] == it.get(write.body)["spec"]
    other = merged(write.body, {"spec": deployment(it, MODE="other")["spec"]})
    assert judged(applied.stamped(other, "operating")) is None
    it.edit(write.body, {"spec": deployment(it, MODE="theirs")["spec"]})
    assert judged(write.body) is None
