"""P11: a process goes where kubectl would, as the same user, and stays there."""

import asyncio
import base64
import json
import logging
import os
import subprocess
import sys

import psutil
import pytest

from bus.kube import credentials, kubeconfig
from bus.kube.proxy import proxy_for
from bus.model.errors import Unavailable, UserError
from bus.sandbox import clean_environment, wait_until
from bus.sandbox.binaries import binary
from tests.kube.calling import with_kube
from tests.kube.servers import ConnectProxy, EchoServer

EXEC_V1 = "client.authentication.k8s.io/v1"


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """conda-forge's build, since the one on PATH may be a vendor's wrapper."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(tmp_path_factory.mktemp("empty")))
        return binary("kubectl")


class Site:
    """A folder of kubeconfigs. Their clusters are paths of one server, and so can be told apart."""

    def __init__(self, folder, server):
        self.folder, self.server = folder, server

    def config(self, name, user=None, cluster=None, *, file=None, **top):
        about = {"server": f"{self.server.url}/{name}", "certificate-authority": "server.crt"}
        content = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": about | (cluster or {})}],
            "users": [{"name": name, "user": user or {"token": name}}],
        }
        return self.write(file or name, json.dumps(content | top))

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)
        return str(self.folder / name)

    def data(self, name):
        return base64.b64encode((self.folder / name).read_bytes()).decode()

    def plugin(self, code, **options):
        """A user whose plugin runs `code`, which sets `status`. `runs` counts from 1."""
        script = self.write(
            "plugin",
            f"#!{sys.executable}\nimport json, os, pathlib, subprocess, sys, time\n"
            f"os.chdir({str(self.folder)!r})\n"
            "with open('runs', 'a') as log: log.write('.')\n"
            f"runs = os.path.getsize('runs')\n{code}\n"
            f"print(json.dumps(dict(apiVersion={EXEC_V1!r}, kind='ExecCredential', status=status)))",
        )
        (self.folder / script).chmod(0o755)
        return {"exec": {"apiVersion": EXEC_V1, "command": "./plugin", "interactiveMode": "Never"} | options}


@pytest.fixture
def site(tmp_path):
    with EchoServer(tmp_path) as server:
        yield Site(tmp_path, server)


def echo(kube):
    return kube.transport.call("GET", "/echo")


def by_kubectl(kubectl, site, env):
    def run(*args):
        context = ["--context", env["KUBEREACTOR_CONTEXT"]] if "KUBEREACTOR_CONTEXT" in env else []
        variables = clean_environment(env | {"HOME": str(site.folder)})
        done = subprocess.run(
            [kubectl, *context, *args], env=variables, input="", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    # This reads files only. With a context that does not resolve, kubectl would call its default address.
    [cluster] = run("config", "view", "--minify", "-o", "json")["clusters"]
    assert f":{site.server.port}/" in cluster["cluster"]["server"]
    return run("get", "--raw", "/echo")


def joined(*files):
    return {"KUBECONFIG": os.pathsep.join(files)}


def of_user(site, user):
    return joined(site.config("staging", user))


def jwt(expires):
    """Its claims have both `-` and `_`."""
    claims = json.dumps({"exp": expires, "name": "???>>>"}).encode()
    return "e30." + base64.urlsafe_b64encode(claims).decode().rstrip("=") + ".x"


def oidc(site, token=None, **more):
    config = {"id-token": token or jwt(2**32), "client-id": "a", "idp-issuer-url": site.server.url, **more}
    return {"auth-provider": {"name": "oidc", "config": config}}


def token_file(site, **more):
    site.write("token", "from-file\n")
    return {"tokenFile": "token", **more}


def user_in_another_folder(site):
    user = {"client-certificate": "../alice.crt", "client-key": "../alice.key"}
    users = site.write("other/users", json.dumps({"users": [{"name": "staging", "user": user}]}))
    return joined(users, site.config("staging"))


IMPERSONATING = {
    "token": "admin",
    "as": "jane",
    "as-uid": "7",
    "as-groups": ["a", "b c"],
    "as-user-extra": {"acme.dev/project": ["x", "y"]},
}
ECHO_INFO = (
    "info = json.loads(os.environ['KUBERNETES_EXEC_INFO'])\n"
    "status = {'token': json.dumps([info, sys.argv[1:], os.environ['GREETING']], sort_keys=True)}"
)
READ_BOB = (
    "status = {'clientCertificateData': open('bob.crt').read(), 'clientKeyData': open('bob.key').read()}"
)
CASES = {
    "the first file's context": lambda s: joined(s.config("staging"), s.config("prod")),
    "the first definition": lambda s: joined(
        s.config("staging"), s.config("staging", {"token": "b"}, file="b")
    ),
    "an empty current-context": lambda s: joined(
        s.config("prod", **{"current-context": ""}), s.config("staging")
    ),
    "empty and missing files": lambda s: joined(
        s.write("a", ""), "", str(s.folder / "missing"), s.config("staging"), s.write("b", "users: null")
    ),
    "a chosen context": lambda s: (
        joined(s.config("prod"), s.config("staging")) | {"KUBEREACTOR_CONTEXT": "staging"}
    ),
    "paths relative to their own file": user_in_another_folder,
    "impersonation": lambda s: of_user(s, IMPERSONATING),
    "a token file": lambda s: of_user(s, token_file(s)),
    "a token file and a token": lambda s: of_user(s, token_file(s, token="inline")),
    "a missing token file and a token": lambda s: of_user(s, {"tokenFile": "missing", "token": "inline"}),
    "a password": lambda s: of_user(s, {"username": "jane", "password": "é:x"}),
    "an inline certificate": lambda s: of_user(
        s, {"client-certificate-data": s.data("alice.crt"), "client-key-data": s.data("alice.key")}
    ),
    "oidc": lambda s: of_user(s, oidc(s)),
    "oidc with the issuer's authority": lambda s: of_user(
        s, oidc(s, **{"idp-certificate-authority-data": s.data("server.crt")})
    ),
    "a plugin's certificate": lambda s: of_user(s, s.plugin(READ_BOB)),
    "a plugin and a token": lambda s: of_user(s, s.plugin("status = {'token': 'a'}") | {"token": "inline"}),
    "a plugin and a certificate": lambda s: of_user(
        s, s.plugin("status = {'token': 'a'}") | {"client-certificate": "bob.crt", "client-key": "bob.key"}
    ),
    "what a plugin is told": lambda s: joined(
        s.config(
            "staging",
            s.plugin(
                ECHO_INFO, provideClusterInfo=True, args=["a b"], env=[{"name": "GREETING", "value": "hi"}]
            ),
            {"extensions": [{"name": "client.authentication.k8s.io/exec", "extension": {"a": 1}}]},
        )
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_server_sees_what_it_sees_from_kubectl(kubectl, site, case):
    env = CASES[case](site)
    seen = with_kube(env, echo)
    assert seen == by_kubectl(kubectl, site, env)
    assert seen["path"] == "/staging/echo"
    assert seen.keys() & {"authorization", "certificate"}


@pytest.mark.parametrize(
    ("host", "source", "exempt", "proxied"),
    [
        ("127.0.0.1", "proxy-url", "*", True),
        ("127.0.0.1", "HTTPS_PROXY", "", False),
        # This address reaches the same server, but does not count as loopback.
        ("0.0.0.0", "HTTPS_PROXY", "example.test,0.0.0.0:1", True),
        ("0.0.0.0", "https_proxy", "", True),
        ("0.0.0.0", "HTTP_PROXY", "", False),
        ("0.0.0.0", "HTTPS_PROXY", "example.test, 0.0.0.0/8", False),
    ],
)
def test_a_proxy_is_used_when_kubectl_uses_it(kubectl, site, host, source, exempt, proxied):
    with ConnectProxy(site.server.port) as proxy:
        cluster = {"server": f"https://{host}:{site.server.port}/staging", "tls-server-name": "cluster.test"}
        env = {"NO_PROXY": exempt}
        (cluster if source == "proxy-url" else env)[source] = proxy.url
        env |= joined(site.config("staging", None, cluster))
        seen = with_kube(env, echo)
        assert len(proxy.pipes) == proxied
        assert by_kubectl(kubectl, site, env) == seen
        assert len(proxy.pipes) == 2 * proxied


@pytest.mark.parametrize(
    ("host", "exempt", "proxied"),
    [
        ("localhost", "", False),
        ("[::1]", "", False),
        ("api.example.test", "*", False),
        ("api.example.test", "EXAMPLE.test", False),
        ("api.example.test", "ample.test,,:443", True),
        ("api.example.test", "*.example.test:443", False),
        ("api.example.test:6443", "example.test:443", True),
        ("example.test", ".example.test", True),
        ("192.0.2.1", "2.1", True),
        ("[2001:db8::1]", "2001:db8::/32", False),
        ("[2001:db8::1]", "[2001:db8::1]:443", False),
    ],
)
def test_no_proxy_follows_the_rules_of_go(host, exempt, proxied):
    env = {"HTTPS_PROXY": "proxy.test:3128", "no_proxy": exempt}
    assert proxy_for(kubeconfig.ClusterEntry(f"https://{host}"), env) == (
        "http://proxy.test:3128" if proxied else None
    )


@pytest.fixture
def always_reloading(monkeypatch):
    monkeypatch.setattr(credentials, "_RELOAD_AFTER", -1)


def test_a_switch_of_context_is_ignored_even_before_the_first_call(site, always_reloading, caplog):
    env = joined(site.config("staging"), site.config("prod"))

    async def switch(kube):
        site.config("staging", {"token": "rotated"}, **{"current-context": "prod"})
        return [await echo(kube), await echo(kube)]

    with caplog.at_level(logging.INFO, "kubereactor"):
        assert with_kube(env, switch) == [{"path": "/staging/echo", "authorization": ["Bearer rotated"]}] * 2
    assert [record.fields["server"] for record in caplog.records] == [f"{site.server.url}/staging"]


@pytest.mark.parametrize(
    "change",
    [
        lambda s: s.config("staging", {"token": "prod"}, {"server": f"{s.server.url}/prod"}),
        lambda s: s.config("staging", {"token": "prod", "as": "root"}),
        lambda s: s.config("staging", users=[]),
        lambda s: s.config("prod", file="staging"),
        lambda s: s.write("staging", "{half written"),
        lambda s: (s.folder / "staging").unlink(),
    ],
)
def test_a_kubeconfig_that_now_means_something_else_is_not_followed(site, always_reloading, caplog, change):
    async def calls(kube):
        change(site)
        return [await echo(kube), await echo(kube)]

    seen = with_kube(of_user(site, None), calls)
    assert seen == [{"path": "/staging/echo", "authorization": ["Bearer staging"]}] * 2
    assert caplog.messages.count("the kubeconfig changed; keeping what was read before") == 1


def test_a_rotated_certificate_is_picked_up(site, always_reloading):
    def become(name):
        for ending in ("crt", "key"):
            site.write(f"own.{ending}", (site.folder / f"{name}.{ending}").read_text())

    async def calls(kube):
        return [become(name) or (await echo(kube))["certificate"] for name in ("alice", "bob")]

    user = {"client-certificate": "own.crt", "client-key": "own.key"}
    assert with_kube(of_user(site, user), calls) == ["alice", "bob"]


def test_a_pod_uses_its_service_account(site, monkeypatch):
    site.write("token", "of-the-pod")
    site.write("ca.crt", (site.folder / "server.crt").read_text())
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", site.folder)
    env = {
        "KUBECONFIG": "",
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": site.server.port,
    }
    assert with_kube(env, echo) == {"path": "/echo", "authorization": ["Bearer of-the-pod"]}


def test_a_server_that_the_authority_did_not_sign_gets_no_token(site):
    with pytest.raises(Unavailable, match="certificate verify failed"):
        with_kube(joined(site.config("staging", None, {"certificate-authority": "bob.crt"})), echo)
    assert site.server.seen == []


def test_a_plugin_runs_once_until_its_token_expires_or_is_refused(site, always_reloading):
    expiry = "'2001-01-01T00:00:00Z' if runs == 1 else '2999-01-01T00:00:00Z'"
    user = site.plugin(f"status = {{'token': str(runs), 'expirationTimestamp': {expiry}}}")

    async def calls(kube):
        await asyncio.gather(*(echo(kube) for _ in range(3)))
        await echo(kube)
        site.server.revoked = "2"
        with pytest.raises(Unavailable, match="401"):
            await echo(kube)
        await echo(kube)

    with_kube(of_user(site, user), calls)
    assert [seen["authorization"][0][-1] for seen in site.server.seen] == list("111223")


def test_a_token_that_expires_within_the_minute_is_not_kept_for_it(site):
    user = site.plugin("status = {'token': str(runs), 'expirationTimestamp': '2001-01-01T00:00:00Z'}")

    async def calls(kube):
        return [(await echo(kube))["authorization"] for _ in range(2)]

    assert with_kube(of_user(site, user), calls) == [["Bearer 1"], ["Bearer 2"]]


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (lambda s: s.plugin("sys.exit('please log in')"), "exit code 1: please log in"),
        (lambda s: s.plugin("", command="./absent", installHint="brew it"), "cannot be started.*brew it"),
        (lambda s: s.plugin("print('sesame'); sys.exit()"), "did not print an ExecCredential"),
        (lambda s: s.plugin("status = {}"), "neither a token nor a certificate"),
        (lambda s: s.plugin("input()"), "EOFError"),
        (lambda s: s.plugin("", interactiveMode="Always"), "needs a terminal"),
        (lambda s: {"tokenFile": "absent"}, "No such file"),
        (lambda s: {"token": "sesame\nopen"}, "line break"),
        (lambda s: {"client-certificate": "alice.crt", "client-key": "bob.key"}, "not a pair"),
        (lambda s: {"client-certificate-data": "é"}, "client-certificate-data is not base64"),
        (lambda s: {"client-certificate": "bob.crt", "client-key-data": "sesame"}, "client-key-data is not"),
        (lambda s: oidc(s, jwt(1), **{"refresh-token": "sesame", "client-secret": "b"}), "has expired: run"),
        (lambda s: oidc(s, "sesame"), "is not a JWT"),
        (lambda s: {"auth-provider": {"name": "oidc"}}, "has no id-token"),
        (lambda s: {"auth-provider": {"name": "azure"}}, "azure is not supported"),
    ],
)
def test_a_failed_sign_in_names_its_cause_and_sends_nothing(site, user, cause):
    with pytest.raises(Unavailable, match=cause) as raised:
        with_kube(of_user(site, user(site)), echo)
    assert "sesame" not in str(raised.value)
    assert site.server.seen == []


def test_an_id_token_that_kubectl_renewed_is_picked_up(site, always_reloading):
    async def calls(kube):
        site.config("staging", oidc(site, jwt(2**33)))
        return (await echo(kube))["authorization"]

    assert with_kube(of_user(site, oidc(site)), calls) == [f"Bearer {jwt(2**33)}"]


def test_a_plugins_prompt_is_shown_and_a_child_that_keeps_stderr_open_is_not_waited_for(site, capfd):
    user = site.plugin(
        "print('enter ABCD-1234', end='', file=sys.stderr, flush=True)\n"
        "child = subprocess.Popen(['sleep', '100'], stdout=subprocess.DEVNULL)\n"
        "status = {'token': str(child.pid)}"
    )
    [header] = with_kube(of_user(site, user), echo)["authorization"]
    psutil.Process(int(header.removeprefix("Bearer "))).kill()
    assert "enter ABCD-1234" in capfd.readouterr().err


def test_a_plugin_that_hangs_is_ended_with_its_children(site):
    user = site.plugin(
        "child = subprocess.Popen(['sleep', '100'])\npathlib.Path('child').write_text(str(child.pid))\n"
        "print('open this link', file=sys.stderr, flush=True)\ntime.sleep(100)"
    )
    with pytest.raises(Unavailable, match="KUBEREACTOR_API_TIMEOUT=3s: open this link"):
        with_kube(of_user(site, user) | {"KUBEREACTOR_API_TIMEOUT": "3"}, echo)

    def has_ended():
        try:
            return psutil.Process(int((site.folder / "child").read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_ended, "the plugin's child to end", 10)


@pytest.mark.parametrize(
    ("env", "cause"),
    [
        (lambda s: of_user(s, None) | {"KUBEREACTOR_CONTEXT": "prod"}, "no context 'prod'; it has staging"),
        (lambda s: {"KUBECONFIG": "", "KUBEREACTOR_CONTEXT": "prod"}, "needs KUBECONFIG"),
        (lambda s: joined(s.write("a", "")), "no current-context"),
        (lambda s: joined(s.config("a", clusters=[])), "no cluster 'a'"),
        (lambda s: joined(s.config("a", None, {"server": ""})), "is not a URL"),
        (lambda s: joined(s.config("a", None, {"server": "https://a:b"})), "is not a URL"),
        (lambda s: joined(s.config("a", None, {"proxy-url": "socks5://a:sesame@b"})), "SOCKS"),
        (lambda s: joined(s.config("a", users=[{"name": "a"}] * 2)), "the user 'a' twice"),
        (lambda s: joined(s.config("a", users="sesame")), "Expected `array`"),
        (lambda s: joined(s.write("a", "token: sesame: x")), "not YAML at line 1"),
        (lambda s: joined(s.write("a", "sesame")), "not a kubeconfig"),
        (lambda s: of_user(s, {"token": "sesame", "as-groups": ["a"]}), "without `as`"),
    ],
)
def test_a_kubeconfig_that_names_no_cluster_stops_the_start(site, env, cause):
    with pytest.raises(UserError, match=cause) as raised:
        with_kube(env(site), lambda _: pytest.fail("it was accepted"))
    assert "sesame" not in str(raised.value)
