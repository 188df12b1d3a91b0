"""The client against a real API server: names, refusals, warnings, selectors and load."""

import asyncio
import base64
import contextlib
import json
import os
import signal
import ssl
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest

from bus.kube.errors import Expired, NotFound, OverBudget, Overloaded, error_for, warnings_in
from bus.model import selectors
from bus.model.declarations import Watch
from bus.model.errors import ApiError, Forbidden, Refused, Reject, Unavailable, WebhookUnreachable
from bus.model.objects import Ref
from bus.sandbox import RequestFailed, wait_until
from bus.sandbox.crds import minimal_crd
from tests.freezing import freeze
from tests.kube.calling import with_kube
from tests.kube.servers import write_certificate
from tests.proxies import ApiProxy, _Server, status


def config_map(stack, name, **more):
    metadata = {"name": name, "namespace": stack.namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, **more}


def failure(env, operation):
    try:
        with_kube(env, operation)
    except ApiError as error:
        return error
    return None


@pytest.mark.parametrize("text", ["key/", "pod/log", "/key", "%", "%6bey", ".", "..", "\ud800", 7])
def test_what_is_not_a_name_addresses_nothing(stack, text):
    stack.api.create(config_map(stack, "key"))
    for operation in (
        lambda kube: kube.get(Ref("v1", "ConfigMap", stack.namespace, text)),
        lambda kube: kube.get(Ref("v1", "ConfigMap", text, "key")),
        lambda kube: kube.list(Watch("v1", "ConfigMap", text), None),
    ):
        with pytest.raises(Reject, match="is not a name"):
            with_kube(stack.env, operation)


@pytest.mark.parametrize("name", ["a b?c#d", "system:é+&=", "...", "a\\b"])
def test_an_odd_name_reaches_its_own_object(stack, name):
    role = config_map(stack, name) | {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role"}
    stored = stack.api.create(role)
    assert with_kube(stack.env, lambda kube: kube.get(Ref.of(role))) == stored


@pytest.mark.parametrize("name", ["webhook", 'a" too large', "Too large resource version"])
def test_no_name_keeps_a_denial_by_rbac_from_parking(stack, name):
    env = {"KUBECONFIG": stack.box.kubeconfig_for(stack.namespace, "webhook")}
    assert type(failure(env, lambda kube: kube.get(Ref.of(config_map(stack, name))))) is Forbidden


def test_impersonation_has_the_rights_of_the_other_user(stack, tmp_path):
    config = json.loads(stack.box.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = "jane"
    (tmp_path / "config").write_text(json.dumps(config))
    with pytest.raises(Forbidden, match='User "jane" cannot create'):
        with_kube({"KUBECONFIG": tmp_path / "config"}, lambda kube: kube.create(config_map(stack, "a")))


def test_a_version_from_the_future_means_listing_again(stack):
    path, query = f"/api/v1/namespaces/{stack.namespace}/configmaps", {"resourceVersion": str(10**12)}
    assert type(failure(stack.env, lambda kube: kube.transport.call("GET", path, query))) is Expired


class _Webhook(BaseHTTPRequestHandler):
    """Answers with the verdict that the ConfigMap holds, and with HTTP 500 if it holds none."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        verdict = (request.get("object") or request["oldObject"]).get("data", {}).get("verdict")
        self.send_response(200 if verdict else 500)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        response = json.loads(verdict or "{}") | {"uid": request["uid"]}
        self.wfile.write(json.dumps(review | {"response": response}).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def webhook(tmp_path):
    """The `clientConfig` of a running webhook."""
    write_certificate(tmp_path, "hook")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "hook.crt", tmp_path / "hook.key")
    server = _Server(_Webhook)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    with server:
        authority = base64.b64encode((tmp_path / "hook.crt").read_bytes()).decode()
        yield {"url": f"https://127.0.0.1:{server.port}", "caBundle": authority}


@pytest.fixture
def admission(stack, webhook):
    hook = {
        "name": "hook.example.test",
        "clientConfig": webhook,
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["configmaps"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": stack.namespace}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    created = stack.api.create(header | {"metadata": {"name": stack.prefix}, "webhooks": [hook]})
    path, trial = stack.api.path("v1", "ConfigMap", namespace=stack.namespace), config_map(stack, "trial")

    def rehearse(kube):
        return kube.transport.call("POST", path, {"dryRun": "All"}, trial)

    wait_until(lambda: failure(stack.env, rehearse), "the webhook to take hold")
    yield
    stack.api.delete(created)


def test_a_webhook_without_a_verdict_can_pass_and_no_denial_can_pose_as_something_else(stack, admission):
    def creating(**data):
        return failure(stack.env, lambda kube: kube.create(config_map(stack, "a", data=data)))

    assert type(creating()) is WebhookUnreachable
    for code, reason, message in [
        (403, "Forbidden", 'pods "a" is forbidden: User "u" cannot get resource "pods"'),
        (500, "InternalError", 'failed calling webhook "a": connection refused'),
        *((code, "", "") for code in (401, 404, 409, 410, 429, 503)),
    ]:
        verdict = {"allowed": False, "status": {"code": code, "reason": reason, "message": message}}
        error = creating(verdict=json.dumps(verdict))
        assert (type(error), error.status) == (Refused, code)


def test_a_conversion_webhook_without_a_verdict_can_pass(stack, webhook):
    group = f"{stack.prefix}.test"
    crd = minimal_crd(group, "Thing", "v1", "v2")
    stack.api.install_crd(crd)
    thing = stack.api.create(config_map(stack, "a") | {"apiVersion": f"{group}/v1", "kind": "Thing"})
    other = thing | {"apiVersion": f"{group}/v2"}
    conversion = {
        "strategy": "Webhook",
        "webhook": {"clientConfig": webhook, "conversionReviewVersions": ["v1"]},
    }
    stack.api.patch(crd, {"spec": {"conversion": conversion}})

    def is_unreachable():
        return type(failure(stack.env, lambda kube: kube.get(Ref.of(other)))) is WebhookUnreachable

    try:
        wait_until(is_unreachable, "the conversion to fail")
        error = failure(stack.env, lambda kube: kube.patch(other, {"spec": {"a": 1}}, status=False))
        assert type(error) is WebhookUnreachable, error
    finally:
        stack.api.patch(crd, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})


def test_warnings_reach_the_caller_of_each_write(stack, admission):
    text = 'a "quoted", \\ café'
    new = config_map(stack, "a", data={"verdict": json.dumps({"allowed": True, "warnings": [text]})})
    created, patched, deleted = [], [], []

    async def write(kube):
        live = await kube.create(new, warnings=created)
        live = await kube.patch(live, {"replica": 3}, status=False, warnings=patched)
        await kube.delete(live, warnings=deleted)

    with_kube(stack.env, write)
    assert (created, set(patched), deleted) == ([text], {'unknown field "replica"', text}, [text])
    assert warnings_in(['299 - "a", 299 - "b"', '110 cache "stale"', "junk"]) == ["a", "b"]


FIELDS = {
    "Role": [
        *("", ",", "metadata.name=a", "metadata.name==a", "metadata.name!=a", "metadata.name=a,,"),
        *("metadata.name=", "metadata.name!=", "metadata.name=a,metadata.name=b", "metadata.name=(a)"),
        *("metadata.name= a", "metadata.name=a b", "metadata.name =a", " metadata.name=a", " "),
        *("metadata.name!=a, metadata.name!=b", "metadata.name in (a)", "metadata.name", "!metadata.name"),
        *(r"metadata.name=a\,b", r"metadata.name=a\=b", r"metadata.name=a\\", r"metadata.name!=a\\,"),
        *(
            "metadata.name=a=b",
            "metadata.name===a",
            r"metadata.name=\a",
            "metadata.name=a\\",
            "metadata.name=!a",
        ),
    ],
    "Pod": ["spec.hostNetwork=false", "spec.hostNetwork=", "spec.nodeName=", "status.phase=Pending"],
    "Job": ["status.successful=0", "status.successful!=0"],
    "Secret": ["type=Opaque"],
}


def test_field_selectors_are_read_as_the_server_reads_them(stack):
    pod = {"containers": [{"name": "a", "image": "a"}], "restartPolicy": "Never"}
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role"}
    objects = [
        *(config_map(stack, name) | role for name in ("a", " a", "a b", "a,b", "a=b", "a\\", "(a)", "!a")),
        config_map(stack, "a", kind="Pod", spec=pod),
        config_map(stack, "a", kind="Job", apiVersion="batch/v1", spec={"template": {"spec": pod}}),
        config_map(stack, "a", kind="Secret"),
    ]
    for obj in objects:
        stack.api.create(obj)
    theirs, ours = {}, {}
    for kind, texts in FIELDS.items():
        own = [obj for obj in objects if obj["kind"] == kind]
        for text in texts:
            with contextlib.suppress(RequestFailed):
                found = stack.api.list(own[0]["apiVersion"], kind, stack.namespace, fields=text)
                theirs[text] = {obj["metadata"]["name"] for obj in found}
            with contextlib.suppress(ValueError):
                ours[text] = {obj["metadata"]["name"] for obj in own if selectors.matches(obj, "", text)}
    assert ours == theirs
    assert theirs[r"metadata.name=a\,b"] == {"a,b"}


def test_a_stored_watch_with_a_selector_that_no_server_takes_is_still_usable():
    assert Watch("v1", "Pod", fields="status.phase in (Running)").can_be_left


@pytest.fixture
def proxy(sandbox):
    with ApiProxy(sandbox) as own:
        yield own


@pytest.mark.parametrize(("api_version", "kind"), [("apps/v1", "Absent"), ("absent.test/v1", "Absent")])
def test_500_watches_that_wait_for_a_kind_make_one_request(proxy, api_version, kind):
    async def ask(kube):
        asking = [asyncio.create_task(kube.resource(api_version, kind, fresh=True)) for _ in range(501)]
        await asyncio.sleep(0)
        asking.pop(0).cancel()
        return await asyncio.gather(*asking, return_exceptions=True)

    answers = with_kube(proxy.env, ask)
    assert {(type(answer), answer.reason) for answer in answers} == {(NotFound, "NotServed")}
    assert [path for _, _, path in proxy.requests] == [f"/apis/{api_version}"]


def test_open_watches_leave_room_for_calls(stack):
    version = stack.api.create(config_map(stack, "earlier"))["metadata"]["resourceVersion"]
    stored = stack.api.create(config_map(stack, "a"))

    async def watch_then_get(kube):
        async with contextlib.AsyncExitStack() as open_watches, asyncio.timeout(50):
            for _ in range(70):
                changes = kube.changes(Watch("v1", "ConfigMap", stack.namespace), version, 100)
                await anext(await open_watches.enter_async_context(contextlib.aclosing(changes)))
            return await kube.get(Ref.of(stored))

    assert with_kube(stack.env, watch_then_get) == stored


def test_a_429_holds_back_the_other_calls_of_the_process(proxy):
    proxy.rule = lambda _, path: (
        path == "/api" and (429, status(429, "TooManyRequests"), {"Retry-After": "1"})
    )

    async def calls(kube):
        with pytest.raises(Unavailable):
            await kube.transport.call("GET", "/api")
        await kube.transport.call("GET", "/version")

    with_kube(proxy.env, calls)
    [refused, following] = (at for at, _, _ in proxy.requests)
    assert following - refused >= 1


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"message": "Too many requests, please try again later.", "details": "junk"}, Overloaded),
        ({"message": "storage is (re)initializing"}, Unavailable),
        ({"details": {"causes": [{"reason": "DisruptionBudget"}]}}, OverBudget),
    ],
)
def test_a_429_about_one_kind_or_object_does_not_slow_the_rest(reply, expected):
    error = error_for(429, reply, "2")
    assert (type(error), error.retry_after) == (expected, 2)


def test_a_request_that_is_given_up_keeps_no_socket_to_a_frozen_server(stack):
    def sockets():
        return {each.stat().st_ino for each in Path("/dev/fd").iterdir() if each.is_socket()}

    async def give_up(kube):
        before = sockets()
        await kube.transport.call("GET", "/version")
        freeze(stack.box.apiserver.pid)
        try:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(kube.transport.call("GET", "/version"), 0.2)
            await asyncio.sleep(0.05)
            return sockets() - before
        finally:
            os.kill(stack.box.apiserver.pid, signal.SIGCONT)

    assert with_kube(stack.box.env, give_up) == set()
