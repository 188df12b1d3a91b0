"""Each page and action in Chromium, against real servers. Names and errors hold markup throughout."""

import contextlib
import http.client
import http.server
import re
import threading
from urllib.parse import urlencode

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from bus.sandbox import NatsServer, free_port, wait_until
from tests.console.cast import MARKUP
from tests.console.site import CAST, DESKTOP, PHONE, Console, add_role, listed, set_signal
from tests.stack import Stack

pytestmark = pytest.mark.slow

TRACES = "https://traces.invalid/"
LISTS = ("./", "reactors", "plan", "dead", "objects", "activity")


@pytest.fixture(scope="module")
def site(browser, sandbox, tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as nats, Stack(sandbox) as stack:
        stack.env |= {"NATS_URL": nats.url, "KUBEREACTOR_TRACE_URL": TRACES + "{trace_id}"}
        set_signal(stack)
        stack.spawn("bridge")
        stack.spawn("run", f"{CAST}:stamper")
        stack.spawn("run", f"{CAST}:painter", "--dry-run")
        stack.spawn("run", f"{CAST}:reaper", "--require-approval")
        stack.spawn("run", f"{CAST}:capped", env={"KUBEREACTOR_DESTRUCTIVE_PER_HOUR": "1"})
        add_role(stack, odd("painted"), "paint", colour="plain")
        add_role(stack, odd("lasting"), "stamp", fault="lasting")
        stack.nats, stack.console = nats, Console(stack)
        stack.console.showing("/", "4 replicas")
        yield stack
        assert "the console failed" not in stack.console.process.output()


@pytest.fixture
def page(site, visit):
    return visit(site.console)


def odd(name):
    return f"{name} {MARKUP}#?"


def object_page(site, name):
    return "object?" + urlencode({"kind": "role", "name": f"{site.namespace}/{odd(name)}"})


def press(scope, label):
    scope.get_by_role("button", name=label).click()


def confirm(page, title):
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{title}?")
    press(page, title)
    return page.locator("#result")


def annotation(site, role, name):
    return site.api.refresh(role)["metadata"].get("annotations", {}).get(name)


def wait_for_annotation(site, role, name, value=None):
    def is_there():
        found = annotation(site, role, name)
        return found == value if value else found

    wait_until(is_there, f"the annotation {name}")


def lettered(site):
    return {each["name"] for each in listed(site, "dead", "list")}


def test_the_overview_agrees_with_status_and_leads_to_what_is_wrong(site, page):
    assert page.url == f"{site.console.origin}{site.console.root}/"
    expect(page.locator("#verdict")).to_contain_text("Unhealthy")
    for problem in listed(site, "status")["problems"]:
        expect(page.locator("#findings")).to_contain_text(problem.replace("`", ""))
    wait_for_annotation(site, add_role(site, odd("counted"), "stamp"), "stamp")
    node = page.locator("#node-stamper")
    expect(node).to_contain_text(re.compile(r"Attempts\s+[1-9][\d.]*/.*Time\s+[\d.]+ m?s", re.DOTALL))
    expect(node.locator(".spark.time .line")).to_have_attribute("d", re.compile(r"^M\d"))

    add_role(site, odd("failing"), "stamp", fault="just now")
    page.get_by_role("link", name=re.compile("^Failed [1-9]")).click()
    expect(page.locator("#failures")).to_contain_text(f"RuntimeError: just now {MARKUP}")
    page.go_back()
    page.get_by_role("link", name="See dead letters").click()
    page.get_by_role("link", name=f"RuntimeError: lasting {MARKUP}").click()
    page.get_by_role("link", name=odd("lasting")).click()
    expect(page.locator("#traceback")).to_contain_text(f"RuntimeError: lasting {MARKUP}")
    expect(page.locator("#event")).to_contain_text('"fault": "lasting"')
    with page.expect_download() as started:
        press(page, "Download a capture")
    assert "fault: lasting" in started.value.path().read_text()


def test_another_server_on_the_same_host_gets_no_cookie(site, page):
    heard = []

    class Other(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Cookie"])
            self.send_response(200)
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Other) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.context.new_page().goto(f"http://127.0.0.1:{other.server_port}/reactors")
        other.shutdown()
    assert page.context.cookies() and set(heard) == {None}


def test_a_reactor_is_paused_and_resumed_by_keyboard(site, page):
    page.goto("reactors/stamper")
    expect(page.locator("#instance-stamper")).to_contain_text(
        re.compile(r"May write\s+Role .*update", re.DOTALL)
    )
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    for _ in range(6):
        page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Pause")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("stamper is paused")
    assert [each["state"] for each in listed(site, "status", "stamper")["reactors"]] == ["paused"]
    role = add_role(site, odd("waited"), "stamp")
    expect(page.locator("#work").get_by_role("row").filter(has_text=odd("waited"))).to_contain_text("due")
    assert annotation(site, role, "stamp") is None
    press(page, "Resume")
    wait_for_annotation(site, role, "stamp")


def test_a_reactor_and_a_tick_are_triggered_without_any_script(site, visit):
    page = visit(site.console, java_script_enabled=False)
    stamped, ticked = add_role(site, odd("again"), "stamp"), add_role(site, odd("ticked"), "tick")
    wait_for_annotation(site, stamped, "stamp")
    site.console.showing("/reactors/stamper", "ticked")
    set_signal(site, value="triggered")
    page.goto("reactors/stamper")
    page.get_by_label("Kind").select_option(label="Role")
    press(page, "Trigger")
    expect(confirm(page, "Trigger stamper")).to_contain_text("to look at")
    wait_for_annotation(site, stamped, "stamp", "triggered")
    assert annotation(site, ticked, "tick") is None

    page.get_by_role("link", name="Go back").click()
    expect(page.locator("#schedules")).to_contain_text("0 0 29 2 *")
    press(page, "Run now")
    confirm(page, "Run leap now")
    wait_for_annotation(site, ticked, "tick", "triggered")


def test_a_reactor_at_its_ceiling_is_armed_again(site, page):
    roles = [add_role(site, odd(f"capped-{number}"), "capped") for number in range(2)]
    page.locator("#findings li").filter(has_text="reached its ceiling").get_by_role("link").click()
    wait_until(lambda: sum(bool(site.api.refresh(each)) for each in roles) == 1, "one deletion")
    press(page, "Arm again")
    expect(confirm(page, "Arm capped again")).to_contain_text("capped is armed again")
    wait_until(lambda: not any(map(site.api.refresh, roles)), "the second deletion")


def test_a_dry_runs_plan_is_a_coloured_diff(site, page):
    page.goto("plan")
    page.get_by_label("Reactor").select_option("painter")
    press(page, "Filter")
    assert "reactor=painter" in page.url
    [planned] = listed(site, "plan", "painter")
    expect(page.locator(".diff > *")).to_have_text(planned["diff"].splitlines())
    expect(page.locator("ins")).to_contain_text("<img src=x")
    colours = page.locator("ins, del").evaluate_all("all => all.map(each => getComputedStyle(each).color)")
    assert len(set(colours)) == 2
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)


def test_writes_are_answered_singly_and_by_a_filter_that_binds_what_it_counted(site, page):
    roles = {name: add_role(site, odd(name), "reaper") for name in ("yes", "no", "one", "two", "vetoed")}
    page.goto("plan?reactor=reaper")
    expect(page.locator("#totals")).to_contain_text("5 writes")

    def write_to(name):
        return page.locator("#writes li").filter(has_text=f"/{odd(name)}")

    expect(write_to("yes")).to_contain_text(f"unwanted {MARKUP}")
    for name, verb, result in (("yes", "Approve", "Approved"), ("no", "Deny", "Denied")):
        press(write_to(name), verb)
        expect(page.locator("#chosen")).to_contain_text(odd(name))
        expect(confirm(page, f"{verb} 1 write")).to_contain_text(f"{result} 1 write.")
        page.get_by_role("link", name="Go back").click()
    wait_until(lambda: not site.api.refresh(roles["yes"]), "the approved deletion")
    expect(write_to("no")).to_contain_text("denied")

    press(page, "Approve 3")
    expect(page).to_have_title(re.compile("Approve 3 writes"))
    roles["late"] = add_role(site, odd("late"), "reaper")
    site.console.showing("/plan?reactor=reaper", "/late")
    assert site.cli("deny", "--name", odd("vetoed"), "--yes").returncode == 0
    expect(confirm(page, "Approve 3 writes")).to_contain_text("Approved 2 writes.")
    expect(page.locator("#result.warn #warnings")).to_contain_text(
        re.compile("vetoed .* denied it meanwhile")
    )
    wait_until(lambda: not any(site.api.refresh(roles[name]) for name in ("one", "two")), "the deletions")

    def states():
        return {each["name"].split()[0]: each["state"] for each in listed(site, "plan", "reaper")}

    wait_until(lambda: states() == {"no": "denied", "vetoed": "denied", "late": "waiting"}, "the plan")
    page.goto("plan?reactor=reaper&state=waiting")
    press(page, "Deny 1")
    expect(confirm(page, "Deny 1 write")).to_contain_text("Denied 1 write.")
    assert states()["late"] == "denied"
    assert {name for name, role in roles.items() if site.api.refresh(role)} == {"no", "vetoed", "late"}

    page.goto("objects")
    page.get_by_label("Name", exact=True).fill("YES <img")
    page.get_by_label("Kind").select_option("role")
    press(page, "Search")
    page.get_by_role("link", name=odd("yes")).click()
    expect(page.locator("#answer")).to_contain_text(re.compile(f"reaper deleted it .*{re.escape(MARKUP)}"))
    expect(page.locator("#timeline")).to_contain_text(re.compile("Approved by .* in the console"))


def test_a_confirmation_is_of_what_the_approver_sees_and_has_typed(site, page):
    roles = [add_role(site, odd(name), "reaper") for name in ("contested", "bystanding")]
    for name in ("contested", "bystanding"):
        site.console.showing("/plan", f"/{name}")
    page.goto("plan?follow=0")
    page.get_by_label("Verb").fill("Delete")
    page.get_by_label("Namespace").fill(f"{site.namespace} ")
    page.get_by_label("Name", exact=True).fill(f"{site.namespace}/{odd('contested')}")
    press(page.locator("#totals"), "Approve")
    expect(page).to_have_title(re.compile("Approve 1 write"))
    expect(page.locator("#reach")).to_contain_text(re.compile(rf"verb=Delete.*{site.namespace} \(1\)"))
    expect(page.locator("#chosen")).to_contain_text(f"While handling Role {site.namespace}/contested")

    page.goto(own_page := object_page(site, "contested") + "&follow=0")
    press(page, "Approve")
    page.get_by_role("link", name="Cancel").click()
    assert page.url.endswith(own_page)
    assert site.cli("deny", "--name", odd("contested"), "--yes", "--by", "bob").returncode == 0
    [write_id] = [each["id"] for each in listed(site, "plan", "--name", odd("contested"))]
    assert "bob has denied write" in site.cli("approve", write_id).stderr
    page.tolerate("status of 409")
    press(page, "Approve")
    expect(page.get_by_role("heading", level=1)).to_have_text("bob has denied this write meanwhile")
    assert all(map(site.api.refresh, roles))

    page.goto(own_page)
    press(page, "Approve")
    expect(page.locator(".lede")).to_contain_text("This overrules bob")
    confirm(page, "Approve 1 write")
    wait_until(lambda: not site.api.refresh(roles[0]), "the deletion")
    uid = add_role(site, odd("contested"), "stamp")["metadata"]["uid"]
    page.goto(object_page(site, "contested"))
    expect(page.locator("#answer")).to_contain_text(re.compile(r"^\s*stamper .* created again"))
    expect(page.locator("#created")).to_contain_text(uid)
    with page.expect_download() as started:
        press(page.locator("#decisions li").filter(has_text="an earlier object"), "Download a capture")
    assert roles[0]["metadata"]["uid"] in started.value.path().read_text()
    site.api.delete(roles[1])


def test_a_shared_address_outlasts_the_sign_in(site, page):
    page.context.clear_cookies()
    page.tolerate("status of 401")
    page.goto("plan?reactor=painter")
    page.goto(site.console.link)
    expect(page).to_have_url(re.compile(r"/plan\?reactor=painter$"))


def test_a_replay_is_watched_to_its_result(site, page):
    roles = [add_role(site, odd(f"replayed-{number}"), "stamp", fault="passing") for number in range(2)]
    page.goto("dead")
    group = page.locator("#causes li").filter(has_text=f"passing {MARKUP}")
    expect(group.locator(".tally")).to_have_text("2 letters")
    press(group, "Replay")
    expect(confirm(page, "Replay 2 dead letters")).to_contain_text(re.compile(r"Failed again\s*2"))

    set_signal(site, mended="passing")
    page.get_by_role("link", name="Go back").click()
    press(group, "Replay")
    expect(confirm(page, "Replay 2 dead letters")).to_contain_text(re.compile(r"Succeeded\s*2"))
    assert all(annotation(site, each, "stamp") for each in roles)
    assert not lettered(site) & {each["metadata"]["name"] for each in roles}


def test_a_purge_takes_only_the_letters_that_it_counted(site, page):
    roles = [add_role(site, odd(f"purged-{number}"), "stamp", fault="hopeless") for number in range(3)]
    page.goto("dead")
    group = page.locator("#causes li").filter(has_text="hopeless")
    expect(group.locator(".tally")).to_have_text("3 letters")
    press(group, "Purge")
    expect(page).to_have_title(re.compile("Purge 3 dead letters"))
    site.api.patch(roles[0], {"metadata": {"annotations": {"fault": "hopeless anew"}}})
    add_role(site, odd("purged-late"), "stamp", fault="hopeless")
    site.console.showing("/dead", "hopeless anew")
    site.console.showing("/dead?" + urlencode({"object": odd("purged-late")}), "1 letter")
    expect(confirm(page, "Purge 3 dead letters")).to_contain_text("Purged 2 dead letters.")
    expect(page.locator("#warnings")).to_contain_text("Left out 1")
    assert {name for name in lettered(site) if "purged" in name} == {odd("purged-0"), odd("purged-late")}
    assert odd("lasting") in lettered(site)


def test_an_object_is_triggered_and_captured_and_links_to_traces(site, page):
    role, other = add_role(site, odd("single"), "stamp"), add_role(site, odd("bystander"), "stamp")
    for each in (role, other):
        wait_for_annotation(site, each, "stamp")
    page.goto(object_page(site, "single"))
    expect(page.locator("#decisions")).to_contain_text("metadata.annotations changed")
    expect(page.locator("#timeline")).to_contain_text(f"explained {MARKUP}")
    trace = page.locator("#timeline").get_by_role("link", name="Trace").first
    expect(trace).to_have_attribute("href", re.compile(f"^{TRACES}[0-9a-f]{{32}}$"))
    expect(trace).to_have_attribute("rel", "noreferrer")

    set_signal(site, value="singled out")
    with page.expect_download() as started:
        press(page, "Download a capture")
    assert re.fullmatch(r"capture-role-single-[a-z0-9-]+\.yaml", started.value.suggested_filename)
    assert "singled out" in started.value.path().read_text()
    assert annotation(site, role, "stamp") != "singled out"
    press(page, "Trigger")
    wait_for_annotation(site, role, "stamp", "singled out")
    expect(page.locator("#timeline")).to_contain_text("a person triggered it")
    assert annotation(site, other, "stamp") != "singled out"


def test_activity_follows_without_disturbing_its_reader_and_stops(site, page):
    def row(name):
        return page.locator("#log li").filter(has_text=odd(name))

    add_role(site, odd("earlier"), "stamp")
    page.goto("activity?reactor=stamper")
    row("earlier").locator("summary").click()
    place = row("earlier").bounding_box()["y"]
    page.get_by_label("Namespace").press_sequentially("half-typ")
    add_role(site, odd("followed"), "stamp")
    expect(page.locator("#log li").first).to_contain_text(odd("followed"))
    expect(row("earlier").locator("ins")).to_be_visible()
    assert row("earlier").bounding_box()["y"] == pytest.approx(place, abs=1)
    expect(row("followed").locator("ins")).to_be_hidden()
    expect(page.get_by_label("Namespace")).to_be_focused()
    expect(page.get_by_label("Namespace")).to_have_value("half-typ")

    press(page, "Stop following")
    assert page.url.endswith("/activity?reactor=stamper&follow=0")
    add_role(site, odd("unseen"), "stamp")
    site.console.showing("/activity", "unseen &lt;")
    page.wait_for_timeout(3000)
    expect(row("unseen")).to_have_count(0)
    press(page, "Follow")
    expect(row("unseen")).to_have_count(1)
    press(page, "Stop following")
    page.get_by_label("Since").fill(" 2h")
    page.get_by_label("Namespace").fill("")
    page.get_by_label("Destructive").check()
    press(page, "Filter")
    expect(page.locator("main")).to_contain_text("No writes pass this filter")
    assert "follow=0" in page.url


def faults_of(page):
    """In light and dark, at a desktop's and a phone's width."""
    found = []
    page.evaluate(Axe().axe_script)
    for size in (DESKTOP, PHONE):
        page.set_viewport_size(size)
        if page.evaluate("document.documentElement.scrollWidth") > size["width"]:
            found.append((page.url, size, "it scrolls sideways"))
        # Only colours differ in the dark.
        for scheme, rules in (("light", {}), ("dark", {"runOnly": ["color-contrast", "link-in-text-block"]})):
            page.emulate_media(color_scheme=scheme)
            options = {"resultTypes": ["violations"], **rules}
            for each in page.evaluate("async options => (await axe.run(options)).violations", options):
                found.append((each["id"], page.url, size, scheme, each["nodes"][0]["html"][:200]))
    page.set_viewport_size(DESKTOP)
    return found


def test_every_page_is_accessible_and_shows_markup_as_text(site, page):
    add_role(site, odd("audited"), "reaper")
    site.console.showing("/plan", "/audited")
    page.goto("dead")
    cause = page.get_by_role("link", name="RuntimeError: lasting").get_attribute("href")
    page.goto(cause)
    letter = page.get_by_role("link", name=odd("lasting")).get_attribute("href")
    details = (cause, letter, "failures", "reactors/stamper", "reactors/reaper", object_page(site, "painted"))
    faults = []
    for path in (*LISTS, *details):
        page.goto(f"{path}{'&' if '?' in path else '?'}follow=0")
        expect(page.locator("main img")).to_have_count(0)
        if path == "activity":
            page.locator("summary").first.click()
        faults += faults_of(page)
    page.goto("plan?" + urlencode({"name": odd("audited")}))
    press(page, "Deny 1")
    expect(page).to_have_title(re.compile("Deny 1 write"))
    faults += faults_of(page)
    expect(confirm(page, "Deny 1 write")).to_contain_text("Denied")
    assert faults + faults_of(page) == []


def test_the_accessibility_check_can_fail(page):
    page.goto("objects?q=nothing")
    page.evaluate("document.querySelector('main button').textContent = ''")
    page.evaluate("document.querySelector('.lede').style.color = '#eee'")
    page.evaluate("document.querySelector('h1').style.color = '#222'")
    found = {(each[0], each[3]) for each in faults_of(page)}
    assert found == {("button-name", "light"), ("color-contrast", "light"), ("color-contrast", "dark")}


def test_empty_pages_say_what_to_do_next(stack, visit):
    page = visit(Console(stack))
    expect(page.locator("main")).to_contain_text("Start kubereactor bridge")
    assert faults_of(page) == []
    stack.spawn("bridge")
    expect(page.locator("#verdict h2")).to_have_text("Healthy")
    advice = ("kubereactor init", "kubereactor run", "--dry-run", "nothing to do", "selectors", "dry runs")
    for path, text in zip(LISTS, advice, strict=True):
        page.goto(path)
        expect(page.locator("#empty")).to_contain_text(text)
    assert faults_of(page) == []


def test_a_page_of_a_reactor_that_is_not_known_yet_recovers_and_tells_what_is_missing(stack, visit):
    bridge = stack.spawn("bridge", env={"KUBEREACTOR_LISTEN": f"127.0.0.1:{(port := free_port())}"})
    page = visit(console := Console(stack), tolerated="status of 400")
    console.showing("/", "Healthy")
    page.goto("reactors/stamper")
    expect(page.locator("#trouble")).to_contain_text("no reactor named")
    replica = stack.spawn("run", f"{CAST}:stamper")
    expect(page.locator("#schedules")).to_contain_text("-02-29 00:00:00 UTC")
    replica.stop()
    expect(page.locator("#problems")).to_contain_text("it will miss its tick")
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as autoscaler:
        autoscaler.request("GET", "/due/stamper")
        autoscaler.getresponse().read()
    expect(page.locator("#problems")).to_have_count(0)
    bridge.stop()
    expect(page.locator("#problems")).to_contain_text("no bridge is leading")


def test_no_old_figure_is_shown_as_current_while_nats_or_the_console_is_away(site, visit):
    console = Console(site)
    page = visit(console, tolerated="status of 503|ERR_CONNECTION|ERR_EMPTY_RESPONSE")
    expect(page.locator("#node-stamper")).to_be_visible()
    site.nats.stop()
    try:
        expect(page.get_by_role("heading", level=1)).to_have_text("NATS is away")
        expect(page.locator(".count, .flow, #verdict")).to_have_count(0)
        for path in (*LISTS, "/reactors/stamper", object_page(site, "lasting")):
            answer = console.get("/" + path.lstrip("./"))
            assert answer.status == 503 and "NATS is away" in answer.text, path
    finally:
        site.nats.start()
    expect(page.locator("#node-stamper")).to_contain_text("running")
    console.process.kill()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("does not answer.* out of date"))
