"""Who gets in, and what the console says of bad input and of NATS's refusals. No browser is needed."""

import re
import socket
from pathlib import Path

import psutil
import pytest

from bus.console.server import FORMS, PAGES
from bus.sandbox import NatsServer, wait_until
from tests.console.site import CAST, Console, listed
from tests.stack import Stack

USERS = ("bridge", "reactor", "tester", "gateway", "operator")
REACTOR, PAUSE = "/reactors/stamper", "/reactors/stamper/pause"
EVERY_PAGE = [path.format(reactor="stamper", id="0") for path in PAGES]
EVERY_FORM = [path.format(reactor="stamper", id="0") for path in FORMS]


def as_user(name):
    return {"NATS_USER": name, "NATS_PASSWORD": f"of-{name}"}


@pytest.fixture(scope="module")
def site(sandbox, tmp_path_factory):
    """With the NATS users of deploy/, as the operator."""
    passwords = "".join(f'{name.upper()}_PASSWORD: "of-{name}"\n' for name in USERS)
    users = (Path(__file__).parents[2] / "deploy/core/nats/users.conf").read_text()
    with NatsServer(tmp_path_factory.mktemp("nats"), passwords + users) as nats, Stack(sandbox) as stack:
        stack.env |= {"NATS_URL": nats.url, "KUBEREACTOR_PREFIX": "kubereactor", **as_user("operator")}
        stack.spawn("bridge", env=as_user("bridge"))
        stack.spawn("run", f"{CAST}:stamper", env=as_user("reactor"))
        yield stack


@pytest.fixture(scope="module")
def console(site):
    running = Console(site)
    running.showing(REACTOR, "working")
    yield running
    assert running.process.stop() == 0
    assert running.process.output() == f"The console is at {running.link}\n"


def is_paused(site):
    return listed(site, "status")["reactors"][0]["state"] == "paused"


def test_the_link_sets_a_cookie_and_leaves_the_address_bar(console):
    token = console.link.partition("token=")[2]
    answer = console.get(f"/dead?reactor=stamper&token={token}", Cookie=None, as_written=True)
    assert (answer.status, answer.headers["Location"]) == (303, f"{console.root}/dead?reactor=stamper")
    cookie = answer.headers["Set-Cookie"]
    assert "HttpOnly" in cookie and "SameSite=Lax" in cookie and token not in cookie
    onward = console.get(f"//elsewhere.invalid/?token={token}", as_written=True).headers["Location"]
    assert onward == f"{console.root}/elsewhere.invalid/"


def test_the_cookie_is_for_a_secret_path_and_opens_nothing_without_it(site, console):
    signed_in = console.get(console.link.removeprefix(console.origin), as_written=True)
    assert f"Path={console.root}/;" in signed_in.headers["Set-Cookie"] and len(console.root) > 20
    token = console.form_token(REACTOR)
    answers = [console.get(path, as_written=True) for path in (*EVERY_PAGE, "/nothing", console.root[:-1])]
    answers += [console.post(path, token, as_written=True) for path in EVERY_FORM]
    assert {each.status for each in answers} == {401}
    assert not any(console.root in f"{each.headers}{each.text}" for each in answers)
    assert not is_paused(site)


def test_every_link_and_form_stays_below_that_path(console):
    for page in (*EVERY_PAGE, "/nothing"):
        targets = re.findall(r'(?:href|action)="(.*?)"', console.get(page).text)
        assert targets
        assert [each for each in targets if not each.startswith((console.root, "/static/", "#"))] == []


def test_without_the_token_every_page_and_form_is_refused(site, console):
    token, name = console.form_token(REACTOR), console.cookie.partition("=")[0]
    for cookie in (None, f"{name}=wrong", f"{name}=", f"{name}=é", f"{name}={token}"):
        answers = [console.get(path, Cookie=cookie) for path in (*EVERY_PAGE, "/nothing", "/static/")]
        answers += [console.post(path, token, Cookie=cookie) for path in EVERY_FORM]
        assert {each.status for each in answers} == {401}
        assert not any(token in each.text or "stamper" in each.text for each in answers)
    for wrong in ("", "wrong", "%C3%A9", token):
        answer = console.get(f"/?token={wrong}", Cookie=None)
        assert answer.status == 401 and "Set-Cookie" not in answer.headers
    assert not is_paused(site)


def test_only_its_own_names_are_answered(console):
    port = console.address.rpartition(":")[2]
    for host in (f"localhost:{port}", f"LOCALHOST:{port}", f"[::1]:{port}"):
        assert console.get("/", Host=host).status == 200
    for host in (
        f"evil.invalid:{port}",
        f"127.0.0.1.evil.invalid:{port}",
        f"x@127.0.0.1:{port}",
        "localhost:x",
    ):
        for path in ("/", "/static/console.js", console.link.removeprefix(console.origin)):
            assert console.get(path, Host=host).status == 421


@pytest.mark.slow
def test_a_change_takes_a_post_with_our_origin_and_the_forms_token(site, console):
    token = console.form_token(REACTOR)
    for path in EVERY_FORM:
        for origin in (None, "null", "http://127.0.0.1:1", "http://evil.invalid", f"{console.origin}0"):
            assert console.post(path, token, Origin=origin).status == 403
        for wrong in ("", "wrong", "é", console.cookie.partition("=")[2]):
            assert console.post(path, wrong).status == 403
    for method in ("GET", "HEAD", "PUT", "DELETE"):
        assert console.request(method, f"{PAUSE}?form_token={token}", Origin=console.origin).status == 405
    assert not is_paused(site)

    assert console.post(PAUSE, token).status == 303
    assert is_paused(site)
    assert console.post(f"{REACTOR}/resume", token).status == 303


@pytest.mark.slow
def test_a_read_only_console_offers_and_takes_no_form(site, console):
    viewer = Console(site, "--read-only")
    assert 'method="post"' in console.get(REACTOR).text
    assert 'method="post"' not in viewer.showing(REACTOR, "working").text
    for path in EVERY_FORM:
        answer = viewer.post(path, console.form_token(REACTOR))
        assert answer.status == 403 and "This console is read-only" in answer.text
    assert viewer.get("/", Cookie=console.cookie).status == 401
    assert not is_paused(site)
    viewer.process.kill()


def test_every_answer_has_the_strict_policy_and_needs_no_more(console):
    answers = [console.get(path) for path in (*EVERY_PAGE, "/nothing", "/static/console.css")]
    for answer in (*answers, console.get("/", Cookie=None), console.get("/", Host="evil.invalid")):
        policy = answer.headers["Content-Security-Policy"]
        assert {word for part in policy.split(";") for word in part.split()[1:]} == {"'none'", "'self'"}
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert answer.headers["Referrer-Policy"] == "same-origin"
        assert answer.headers["Cache-Control"] == "no-store"
        assert not re.search(r"<style| style=|<script(?! src=\"/static/)|https?://", answer.text)


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/reactors/stampr", 400, "those that have: stamper"),
        ("/reactors/stamper?state=asleep", 400, "expected one of running"),
        ("/reactors/stamper?page=9999", 200, "It has finished all its work"),
        ("/plan?page=-1", 400, "expected a number from 1"),
        ("/plan?destructive=perhaps", 400, "expected one of 0, 1"),
        ("/plan?name=%22%3E%3Cb%3E", 200, 'value="&#34;&gt;&lt;b&gt;"'),
        ("/dead?object=a/b/c", 400, "is not NAMESPACE/NAME"),
        ("/dead?cause=gone", 200, "No dead letters pass this filter"),
        ("/dead/gone", 200, "This dead letter is gone"),
        ("/objects?kind=rolle", 400, "did you mean"),
        ("/objects?q=%FF%00&page=999999", 200, "No objects pass this filter"),
        ("/object?kind=role", 400, "lacks a value for name"),
        ("/object?kind=role&name=a/*.%3E%20%E2%80%AEb", 200, "a/*.&gt; \\u202eb"),
        (f"/object?kind=role&name={'x' * 2000}", 400, "longer than 1024"),
        (f"/object?kind=role&name={'.' * 500}/{'.' * 500}", 200, "No reactor has seen"),
        ("/activity?before=yesterday", 400, "is not a cursor"),
        ("/activity?namespace=*%20%3E", 200, "No writes pass this filter"),
        ("/actions/0", 410, "has expired"),
        ("/static/../server.py", 404, "no such page"),
        ("/%FF%00", 404, "no such page"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_odd_address_gets_a_plain_answer(console, path, status, text):
    answer = console.get(path)
    assert answer.status == status and text in answer.text


@pytest.mark.slow
def test_what_nats_refuses_its_user_is_shown_as_that(site, console):
    tester, reactor = (Console(site, env=as_user(name)) for name in ("tester", "reactor"))
    for path in ("/", "/plan", "/dead", "/objects", "/activity"):
        answer = tester.get(path)
        assert answer.status == 403 and "NATS refused this" in answer.text, path
    result = reactor.get(reactor.post(PAUSE, reactor.form_token(REACTOR)).headers["Location"])
    assert "NATS refused this" in result.text and "control.paused.stamper" in result.text
    assert not is_paused(site)


@pytest.mark.slow
def test_an_address_or_a_bus_that_cannot_be_used_is_one_line(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for listen in ("8484", "127.0.0.1:70000", f"127.0.0.1:{taken.getsockname()[1]}"):
            done = site.cli("console", "--listen", listen)
            assert done.returncode == 2 and re.fullmatch(r"kubereactor: --listen .*\n", done.stderr)
    done = site.cli("console", "--listen", "127.0.0.1:0", env={"NATS_PASSWORD": "wrong"})
    assert (done.returncode, done.stdout) == (2, "")
    assert re.fullmatch(r"kubereactor: cannot connect to NATS.*\n", done.stderr)


def test_it_listens_on_loopback_unless_told_otherwise(site):
    process = site.spawn("console")
    wait_until(lambda: "token=" in process.output(), "the link", 90)
    sockets = psutil.Process(process.pid).net_connections()
    assert [each.laddr.ip for each in sockets if each.status == "LISTEN"] == ["127.0.0.1"]
