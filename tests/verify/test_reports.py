"""What `verify` says, and its options."""

import re
import sys

import pytest

from bus import Reactor
from bus.model.errors import UserError
from tests.verify.planted import API, KIND, app, build, core, ensure, get, on_live, steps


def failure(verify, *arguments, **options):
    with pytest.raises(AssertionError) as raised:
        verify(*arguments, **options)
    return str(raised.value)


def test_a_report_has_the_run_the_line_the_diff_and_a_replay_that_shows_the_same(verify):
    case = build("increment_behind_once", bug=True)
    text = failure(verify, *case)
    assert re.search(r"update App default/a  \(planted.py:\d+\)\n  >>   the replica crashes after this", text)
    assert "  - App default/a spec.size: 3\n  + App default/a spec.size: 4\n" in text
    file, line = re.search(r"(\S+):(\d+): it goes wrong", text).groups()
    with open(file) as source:  # noqa: PTH123
        assert "await ctx.update(live" in source.readlines()[int(line) - 1]
    replayed = failure(verify, *case, replay=re.search(r'replay="(.*)"', text)[1])
    assert replayed.startswith("planted: 1 of 1 run with a fault ended wrongly")
    assert replayed.partition("\n")[2] == text.partition("\n")[2]


def test_a_breakpoint_stops_only_in_the_replayed_run(verify, monkeypatch):
    reactor, stops = Reactor("stops"), []
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(1))

    @reactor.on_webhook("in")
    async def handle(event, ctx):
        breakpoint()
        await ctx.http("POST", "https://chat.example/hook")

    report = verify(reactor, lambda world: world.deliver_webhook("in", {}), replay="crash-after:1")
    assert (len(stops), report.repeats) == (2, ["POST chat.example"])


@pytest.mark.parametrize("field", ["status.revision", "status", "App:status.rev*", "App"])
def test_a_named_field_is_ignored(verify, field):
    assert verify(*build("counts_its_runs_as_edits", bug=True), ignore=[field]).played


@pytest.mark.parametrize("field", ["status.rev", "Pod:status.revision", "spec"])
def test_others_are_not(verify, field):
    assert "status.revision" in failure(verify, *build("counts_its_runs_as_edits", bug=True), ignore=[field])


def test_a_budget_says_how_much_it_covered(verify):
    with pytest.warns(UserWarning, match=r"That covers 5 of \d\d single faults"):
        assert verify(*build("scales_down_by_one", bug=False), budget=5).played == 5


def test_a_result_that_grows_from_run_to_run_is_named(verify):
    reactor, story = build("first_child_stands_for_all", bug=False)
    leaking = []
    with pytest.warns(UserWarning, match="Not compared.*: the story's result"):
        verify(reactor, lambda world: leaking.append(story(world)) or leaking)


def test_pairs_find_what_no_single_fault_shows_and_a_seed_repeats_them(verify):
    reactor = Reactor("renames")
    reactor.writes(API, KIND, "status")
    reactor.writes("v1", "ConfigMap", "create", "delete")

    @on_live(reactor)
    async def reconcile(live, ctx):
        name, old = live["spec"]["child"], live.get("status", {}).get("child")
        await ensure(ctx, core("ConfigMap", name))
        if old and old != name and (found := await get(ctx, "ConfigMap", old)):
            await ctx.delete(found, reason="it is renamed")
        await ctx.update_status(live, {"child": name})

    case = reactor, steps(app(child="x"), app(child="y"))
    verify(*case, without="overtake")
    text = failure(verify, *case, without="overtake", pairs=40, seed=3)
    assert "+ ConfigMap default/x" in text
    assert 'replay="crash-and-stay-down:' in text
    assert re.search(r"That covers 40 of \d+ pairs", text)
    assert text == failure(verify, *case, without="overtake", pairs=40, seed=3)


@pytest.mark.parametrize(
    "name", ["clean_up_that_fails_the_second_time", "password_made_again", "two_take_the_same_port"]
)
def test_pairs_do_not_blame_a_right_reactor(verify, name):
    assert verify(*build(name, bug=False), pairs=100).pairs > 20


def test_a_handler_that_never_settles_fails(verify):
    reactor = Reactor("loops")
    reactor.writes(API, KIND, "status")

    @on_live(reactor)
    async def stamp(live, ctx):
        await ctx.update_status(live, {"seen": ctx.now().isoformat()})

    assert "keeps being set off" in failure(verify, reactor, steps(app()))


def test_a_story_that_runs_no_handler_does_not_pass(verify):
    reactor, _ = build("first_child_stands_for_all", bug=True)
    assert "runs no handler" in failure(verify, reactor, steps(core("Secret", "a")))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"replay": "crash"}, "cannot replay"),
        ({"replay": "crash-after:999"}, "this story has no crash-after:999"),
        ({"without": ["wip"]}, "there is no fault 'wip'"),
        ({"budget": 0}, "budget is a number"),
    ],
)
def test_a_wrong_option_is_named(verify, options, cause):
    with pytest.raises(UserError, match=cause):
        verify(*build("first_child_stands_for_all", bug=False), **options)
