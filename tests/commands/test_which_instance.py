"""What is asked of a dry run never reaches the armed reactor of the same name."""

import asyncio
import html
import os
import re
from unittest import mock

import pytest

from bus.sandbox import NatsServer, wait_until
from bus.store.streams import opened
from tests.console.site import CAST, Console, add_role, listed, set_signal
from tests.stack import Stack

pytestmark = pytest.mark.slow
PAGE = "/reactors/stamper"


@pytest.fixture(scope="module")
def site(sandbox, tmp_path_factory):
    """No replica runs, so whatever is sent to an instance stays in its inbox."""
    with NatsServer(tmp_path_factory.mktemp("nats")) as nats, Stack(sandbox) as stack:
        stack.env["NATS_URL"] = nats.url
        set_signal(stack)
        add_role(stack, "ticked", "tick")
        add_role(stack, "broken", "stamp", fault="lasting")
        stack.spawn("bridge")
        replicas = [stack.spawn("run", f"{CAST}:stamper", *flags) for flags in ((), ("--dry-run",))]
        stack.console = Console(stack)
        stack.console.showing("/dead", "2 letters")
        for each in replicas:
            each.stop()
        yield stack


def reached(site):
    """The instances that have been sent anything since the last call."""

    async def drain():
        async with opened("test") as store:
            found = {each.key.instance async for each in store.inbox.waiting()}
            await store.streams["inbox"].purge(">")
            return found

    with mock.patch.dict(os.environ, site.env):
        return asyncio.run(drain())


@pytest.mark.parametrize(
    "line",
    [
        "trigger --schedule leap",
        "trigger --all --to stamper",
        "trigger role broken",
        "dead replay --reactor stamper --wait 0",
    ],
)
def test_a_command_must_say_which(site, line):
    refused = site.cli(*line.split())
    assert refused.returncode == 2 and "say which with --of-dry-run or --of-armed" in refused.stderr
    assert reached(site) == set()
    for flag, instance in (("--of-dry-run", "stamper_dry-run"), ("--of-armed", "stamper")):
        assert site.cli(*line.split(), flag).returncode == 0
        assert reached(site) == {instance}


def test_a_pause_holds_both_and_a_resume_frees_one(site):
    def paused():
        return {each["dry_run"] for each in listed(site, "status")["reactors"] if each["state"] == "paused"}

    assert site.cli("pause", "stamper").returncode == 0
    assert site.cli("resume", "stamper").returncode == 2
    assert site.cli("resume", "stamper", "--of-dry-run").stdout == "stamper (dry run) is resumed\n"
    assert paused() == {False}
    assert site.cli("resume", "stamper", "--of-armed").returncode == 0
    assert paused() == set()


def test_resuming_the_only_instance_leaves_no_pause_for_a_later_one(site):
    async def paused_after_a_resume():
        async with opened("test") as store:
            await store.control.set_paused("alone", True)
            await store.control.set_paused("alone", False, of_dry_run=True)
            return [await store.control.is_paused("alone", dry_run) for dry_run in (False, True)]

    with mock.patch.dict(os.environ, site.env):
        assert asyncio.run(paused_after_a_resume()) == [False, False]


def press(console, action):
    """And confirms, if it is asked to."""
    token = console.form_token(PAGE)
    if "/actions/" in (onward := console.post(action, token).headers["Location"]):
        console.post(onward, token)
        console.showing(onward, "Go back")


@pytest.mark.parametrize(("of", "instance"), [("dry-run", "stamper_dry-run"), ("armed", "stamper")])
def test_each_button_of_the_console_reaches_one(site, of, instance):
    console, role = site.console, f"/object?kind=role&name={site.namespace}/broken"
    for page, verb in ((PAGE, "tick"), (role, "trigger")):
        actions = map(html.unescape, re.findall(r'action="(.*?)"', console.showing(page, f"/{verb}?").text))
        press(console, next(each for each in actions if f"/{verb}?" in each and f"of={of}" in each))
        assert wait_until(lambda: reached(site), f"the {verb}") == {instance}
    for action in (f"{PAGE}/trigger?of={of}", f"/dead/replay?reactor=stamper&of={of}"):
        press(console, action)
        assert wait_until(lambda: reached(site), action) == {instance}


def test_a_form_that_names_neither_is_refused(site):
    token = site.console.form_token(PAGE)
    for action in (f"{PAGE}/tick?handler=leap", f"{PAGE}/trigger", "/dead/purge?reactor=stamper"):
        answer = site.console.post(action, token)
        assert answer.status == 400 and "would reach both" in answer.text
    assert reached(site) == set()
