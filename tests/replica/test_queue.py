"""The order of work."""

import random

import pytest

from bus.replica.queue import WorkClass, WorkQueue

SPARE, FIRST_RUN, TIMER, CHANGE = WorkClass.SPARE, WorkClass.FIRST_RUN, WorkClass.TIMER, WorkClass.CHANGE
ECHO = WorkClass.ECHO


def drained(queue, now=0):
    return "".join(iter(lambda: queue.pop(now), None))


@pytest.mark.parametrize(
    ("added", "order"),
    [
        ([("abc", CHANGE, 1)], "abc"),
        ([("abc", CHANGE, 1), ("xy", CHANGE, 2)], "axbyc"),
        ([("abc", TIMER, 1), ("xy", CHANGE, 1)], "axbyc"),
        ([("ab", TIMER, 1), ("cd", TIMER, 2), ("xyz", CHANGE, 1)], "axcybzd"),
        ([("abc", CHANGE, 1), ("a", CHANGE, 1)], "abc"),
        ([("abc", FIRST_RUN, 1), ("c", CHANGE, 1)], "acb"),
        ([("abc", CHANGE, 1), ("c", FIRST_RUN, 1)], "abc"),
        ([("abc", SPARE, 1), ("xy", FIRST_RUN, 1)], "xycba"),
        ([("abc", CHANGE, 1), ("a", SPARE, 1)], "bca"),
        ([("xyz", ECHO, 1), ("abcdefghijk", FIRST_RUN, 1)], "abcdefghixjkyz"),
        ([("xyz", ECHO, 1), ("z", CHANGE, 1)], "zxy"),
    ],
)
def test_classes_and_lanes_take_turns(added, order):
    queue = WorkQueue()
    for keys, work_class, lane in added:
        for key in keys:
            queue.add(key, work_class, lane)
    assert drained(queue) == order


def test_a_key_has_one_plan_and_sleeps_until_it_is_due():
    queue = WorkQueue()
    for due, key in ((1, "a"), (2, "b"), (3, "c"), (4, "d"), (9, "a")):
        queue.add_at(due, key, TIMER, 1)
    queue.add("d", CHANGE, 1)
    queue.discard("b")
    assert (queue.next_due(), drained(queue, 2.9), drained(queue, 8), drained(queue, 9)) == (3, "d", "c", "a")


def test_timers_that_are_replaced_do_not_pile_up():
    queue = WorkQueue()
    for n in range(50_000):
        queue.add_at(1e9 - n, n % 10, TIMER, 1)
    assert len(queue._timers) < 1100


@pytest.mark.parametrize("seed", range(20))
def test_nothing_is_lost_doubled_or_early_and_the_head_of_a_lane_waits_a_bounded_time(seed):
    chance, queue, plans = random.Random(seed), WorkQueue(), {}
    passed_over = 0
    classes = [each for each in WorkClass if each not in (SPARE, ECHO)]
    for now in range(2000):
        for key in chance.choices(range(300), k=3):
            if chance.random() < 0.2:
                plans[key] = now + chance.randrange(50)
                queue.add_at(plans[key], key, chance.choice(classes), key % 3)
            else:
                plans[key] = now
                queue.add(key, chance.choice(classes), key % 3)
        if "alone" not in plans:
            plans["alone"] = now
            queue.add("alone", chance.choice(classes), "its own lane")
        key = queue.pop(now)
        assert plans.pop(key) <= now
        passed_over = 0 if key == "alone" else passed_over + 1
        assert passed_over < len(classes) * 4
    assert sorted(iter(lambda: queue.pop(1e9), None), key=str) == sorted(plans, key=str)
