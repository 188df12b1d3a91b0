"""Each action by keyboard alone, through `--context`, as the NATS user `operator`, across a failover."""

import re

import pytest
from playwright.sync_api import expect

from bus.sandbox import nats_cluster, wait_until
from tests.console.site import CAST, Client, add_role, set_signal
from tests.kubelet import Kubelet
from tests.remote.site import SHIPPED_USERS, Site, documented_rules

pytestmark = pytest.mark.slow


def key_in(page, label):
    """Tabs to the first button or link of this label, and presses Enter."""
    target = page.locator("main :is(button, a)").filter(has_text=re.compile(rf"^\s*{label}")).first
    expect(target).to_be_visible()
    element = target.element_handle()
    for _ in range(80):
        page.keyboard.press("Tab")
        if element.evaluate("each => each === document.activeElement"):
            return page.keyboard.press("Enter")
    raise AssertionError(f"Tab does not reach {label}")


def act(page, path, label, question, result):
    page.goto(path)
    key_in(page, label)
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{question}?")
    key_in(page, question)
    expect(page.locator("#result")).to_contain_text(result)


def test_each_action_works_by_keyboard_through_a_context_and_across_a_failover(sandbox, tmp_path, visit):
    with (
        nats_cluster(tmp_path, SHIPPED_USERS) as nodes,
        Kubelet(sandbox) as kubelet,
        Site(sandbox, kubelet, tmp_path) as site,
    ):

        def deploy(user, *args, **settings):
            signed_in = {"NATS_URL": nodes[2].url, "NATS_USER": user, "NATS_PASSWORD": f"{user}-password"}
            shared = {"KUBEREACTOR_NAMESPACES": site.namespace, "KUBEREACTOR_STREAM_REPLICAS": "3"}
            site.spawn(*args, env=sandbox.env | signed_in | shared | settings)

        def annotation(role, name):
            return site.api.refresh(role)["metadata"].get("annotations", {}).get(name)

        first_pod = site.add_pod("nats-0", nodes[0])
        set_signal(site)
        deploy("bridge", "bridge")
        deploy("reactor", "run", f"{CAST}:stamper")
        deploy("reactor", "run", f"{CAST}:stamper", "--dry-run")
        deploy("reactor", "run", f"{CAST}:capped", KUBEREACTOR_DESTRUCTIVE_PER_HOUR="1")
        stamped, ticked = add_role(site, "stamped", "stamp"), add_role(site, "ticked", "tick")
        mended = add_role(site, "mended", "stamp", fault="passing")
        add_role(site, "hopeless", "stamp", fault="hopeless")
        site.allow("alice", documented_rules())
        process = site.start("console", "--listen", "127.0.0.1:0")
        console = Client(process.output)
        console.showing("/", "3 replicas")
        page = visit(console, tolerated="status of 503")

        console.showing("/reactors/stamper", "ticked")
        act(page, "reactors/stamper", "Run now leap as", "Run leap now as a dry run", "(dry run) has 1")
        console.showing("/plan?name=ticked", "annotations.tick")
        assert annotation(ticked, "tick") is None
        page.goto("reactors/stamper")
        key_in(page, "Pause")
        expect(page.locator("#notice")).to_contain_text("stamper is paused")
        held = "stamper is paused, so nothing runs until it is resumed"
        act(page, "reactors/stamper", r"Run now leap\s*$", "Run leap now", held)
        expect(page.locator("#result.warn")).to_be_visible()
        set_signal(site, value="second", mended="passing")
        act(page, "reactors/stamper", "Trigger the armed", "Trigger stamper", held)
        act(page, "dead?of=armed&object=hopeless", "Purge", "Purge 1 dead letter", "Purged 1")
        act(page, "dead?of=armed&object=mended", "Replay", "Replay 1 dead letter", held)
        assert annotation(ticked, "tick") is None

        page.goto("reactors/stamper")
        site.add_pod("nats-1", nodes[1])
        site.api.delete(first_pod)
        nodes[0].kill()
        doomed = [add_role(site, "first", "capped")]
        wait_until(lambda: not site.api.refresh(doomed[0]), "the bus to work again", 90)
        doomed = [add_role(site, name, "capped") for name in ("approved", "denied", "rearmed")]
        console.showing("/plan?reactor=capped", "3 writes")
        console.showing("/reactors/stamper", "Resume the armed")

        key_in(page, "Resume the armed")
        wait_until(lambda: annotation(ticked, "tick") and annotation(mended, "stamp"), "the held work", 60)
        wait_until(lambda: annotation(stamped, "stamp") == "second", "the trigger", 60)
        page.goto(f"object?kind=role&name={site.namespace}/stamped")
        with page.expect_download():
            key_in(page, "Download a capture")
        set_signal(site, value="third")
        key_in(page, "Trigger armed")
        expect(page.locator("#notice")).to_contain_text("stamper has 1 to look at")
        wait_until(lambda: annotation(stamped, "stamp") == "third", "the object's trigger", 60)
        act(page, "plan?name=approved", "Approve delete", "Approve 1 write", "Approved 1 write")
        act(page, "plan?name=denied", "Deny 1", "Deny 1 write", "Denied 1 write")
        act(page, "reactors/capped", "Arm again", "Arm capped again", "capped is armed again")
        wait_until(
            lambda: [bool(site.api.refresh(each)) for each in doomed] == [False, True, False], "deletions", 60
        )
        assert "the console failed" not in process.output()
