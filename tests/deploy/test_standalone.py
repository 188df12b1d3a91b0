"""What `manifests --standalone` prints, and its pod at work under only its own account and NATS users."""

import itertools
import json
import re
import urllib.request

import pytest
import yaml

from bus.files.writer import as_yaml
from bus.manifests.standalone import NATS_IMAGE
from bus.sandbox import RequestFailed, Sandbox, wait_until
from tests.deploy.generated import DEPLOY, ROOT, manifests, printed
from tests.deploy.install import NAMESPACE, admit_pod, apply, container_of, kubectl, may, of_kind
from tests.deploy.pods import Node
from tests.deploy.test_running import refusals
from tests.kubelet import Kubelet
from tests.remote.site import Site
from tests.rig import wait_for_log

EXAMPLES = ("backup", "janitor", "scale_on_alert")
"""One validates, one has a wildcard, and one takes webhooks."""
SHARED = {"KUBEREACTOR_INSTALL_NAMESPACE": NAMESPACE, "KUBEREACTOR_LEASE": "2s", "KUBEREACTOR_DRAIN": "1s"}
TOKEN = "a-secret-that-is-long-enough"
KEEPER = """
import os, pathlib, time
from bus import Reactor, Reject

reactor = Reactor("keeper")
reactor.writes("v1", "ConfigMap", "delete")
FOLDER = pathlib.Path(os.environ.get("FOLDER", ""))


@reactor.on("v1", "ConfigMap", labels="keeper")
async def keep(event, ctx):
    (FOLDER / f"{event.name}-{'deleted' if event.deleted else 'seen'}").touch()
    while event.name == "block" and not (FOLDER / "go-on").exists():
        time.sleep(0.05)
    if event.name == "die" and not (FOLDER / "go-on-living").exists():
        os._exit(9)
    if event.name == "litter" and (live := await ctx.live()):
        await ctx.delete(live, reason="it is litter")


@reactor.on_webhook("notes")
async def note(event, ctx):
    (FOLDER / "webhook-seen").touch()


@reactor.validate("v1", "ConfigMap")
async def admit(event, ctx):
    if event.name == "unwanted":
        raise Reject("it is unwanted")
"""


def objects_of(*args, env=None):
    return list(yaml.load_all(printed(*args, env=env), yaml.CSafeLoader))


@pytest.fixture(scope="module")
def box():
    """Its own, since `--context` searches all namespaces."""
    with Sandbox() as own:
        yield own


@pytest.fixture(scope="module")
def examples():
    return {name: objects_of(ROOT / f"examples/{name}.py", "--standalone") for name in EXAMPLES}


def test_apply_is_the_whole_install_and_the_full_install_takes_the_roles_over(box, examples):
    texts = {name: as_yaml(objects) for name, objects in examples.items()}
    for name, text in texts.items():
        apply(box, "-f", "-", input=text)
        [workload] = of_kind(examples[name], "StatefulSet", "Deployment").values()
        admit_pod(box, workload)
    assert may(box, "backup", "watch", "backups", group="acme.dev", home="kubereactor-backup")
    assert not may(box, "backup", "list", "secrets", home="kubereactor-backup")
    names = [
        (each["kind"], *map(each["metadata"].get, ("namespace", "name")))
        for each in itertools.chain(*examples.values())
    ]
    assert len(set(names)) == len(names)

    box.api.namespace(NAMESPACE)
    apply(box, "-f", "-", input=printed(ROOT / "examples/backup.py"))
    for account, home, is_allowed in (("backup", "kubereactor-backup", False), ("bridge", NAMESPACE, True)):
        assert may(box, account, "watch", "backups", group="acme.dev", home=home) == is_allowed
    for text in texts.values():
        kubectl(box, "delete", "--wait=false", "-f", "-", input=text)


@pytest.mark.parametrize("name", EXAMPLES[:2])
def test_the_pod_holds_the_roles_of_the_reactor_and_of_its_watches_and_no_other(examples, name):
    def rules(objects):
        return {name: each["rules"] for name, each in of_kind(objects, "Role", "ClusterRole").items()}

    assert rules(examples[name]) == rules(objects_of(ROOT / f"examples/{name}.py"))
    bindings = of_kind(examples[name], "RoleBinding", "ClusterRoleBinding")
    account = {"kind": "ServiceAccount", "name": f"kubereactor-{name}", "namespace": f"kubereactor-{name}"}
    assert [each["subjects"] for each in bindings.values()] == [[account]] * len(rules(examples[name]))


def test_its_nats_is_the_shipped_one_on_loopback(examples):
    def settings(text):
        return dict(re.findall(r"^ *(\w+): (.+)$", text.partition("authorization")[0], re.MULTILINE))

    [config] = of_kind(examples["janitor"], "ConfigMap").values()
    shipped = settings((DEPLOY / "core/nats/nats.conf").read_text().replace("0.0.0.0", "127.0.0.1"))
    assert settings(config["data"]["nats.conf"]) | {"server_name": "$POD_NAME"} == shipped
    server, *_ = yaml.safe_load_all((DEPLOY / "core/nats/server.yaml").read_text())
    [ours] = of_kind(examples["janitor"], "StatefulSet").values()
    assert container_of(server)["image"] == NATS_IMAGE
    assert ours["spec"]["volumeClaimTemplates"] == server["spec"]["volumeClaimTemplates"]


def test_in_a_named_namespace_it_brings_none_and_checks_its_own_kind_there():
    objects = objects_of(
        ROOT / "examples/backup.py", "--standalone", env={"KUBEREACTOR_INSTALL_NAMESPACE": "shop"}
    )
    assert not of_kind(objects, "Namespace")
    assert {each["metadata"].get("namespace") for each in objects} == {None, "shop"}
    [configuration] = of_kind(objects, "ValidatingWebhookConfiguration").values()
    [webhook] = configuration["webhooks"]
    assert webhook["namespaceSelector"]["matchExpressions"][0]["values"] == ["kube-system"]


@pytest.mark.parametrize(
    ("args", "env", "cause"),
    [
        (["bridge"], {}, "--standalone is for a reactor"),
        (["reporting", "--helm-values"], {}, "not both"),
        (["reporting"], {"KUBEREACTOR_STREAM_REPLICAS": "3"}, "has one NATS server"),
    ],
)
def test_what_one_pod_cannot_be_is_refused(args, env, cause):
    done = manifests(*args, "--standalone", env=env)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("args", "env", "cause"),
    [
        (["--listen", "127.0.0.1:1"], {}, "--listen goes with --standalone"),
        (["--standalone", "--listen", "127.0.0.1:1"], {}, "reporting has none"),
        (["--standalone", "--dry-run", "--context", "prod"], {}, "cannot run under --context"),
        (["--standalone"], {"KUBEREACTOR_STANDALONE_POD": "kubereactor-reporting-10"}, "Scale it back to 1"),
    ],
)
def test_what_one_process_cannot_do_is_refused(box, args, env, cause):
    with box.spawn("run", "reporting", *args, env=env) as process:
        wait_until(lambda: not process.running, "the refusal")
        assert process.returncode == 2
        assert cause in process.output()


def test_a_failure_beside_the_replica_ends_the_process(box, tmp_path):
    taken, env = f"127.0.0.1:{box.nats.port}", {"KUBEREACTOR_GATEWAY_SECRETS": str(tmp_path)}
    file = ROOT / "examples/scale_on_alert.py"
    with box.spawn("run", str(file), "--standalone", "--listen", taken, env=env) as process:
        wait_until(lambda: not process.running, "the process to end")
        assert process.returncode == 2
        assert f"kubereactor: --listen {taken}" in process.output()


class Operators:
    """Two in one namespace, and a laptop with only a kubeconfig."""

    def __init__(self, node, site, folder):
        self.node, self.site, self.folder, self.api = node, site, folder, node.box.api
        self.api.namespace(NAMESPACE)
        secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"keeper.notes": TOKEN}}
        self.api.create(secret | {"metadata": {"name": "kubereactor-keeper-hooks", "namespace": NAMESPACE}})
        (source := folder / "keeper.py").write_text(KEEPER)
        self.nats, self.keeper = self.start("keeper", source, "--require-approval")
        self.start("janitor", ROOT / "examples/janitor.py", "--dry-run", KUBEREACTOR_PREFIX="other")

    def start(self, name, source, mode, **settings):
        objects = objects_of(source, "--standalone", mode, env=SHARED | settings)
        others = [each for each in objects if not each["metadata"]["name"].endswith("-admission")]
        apply(self.node.box, "-f", "-", input=as_yaml(others))
        env = {"FOLDER": str(self.folder)} | self.node.box.route_admission(objects)
        nats, process = (each.start() for each in self.node.prepare_standalone(name, env))
        spec = {"nodeName": self.site.kubelet.node, "containers": [{"name": "nats", "image": "nats"}]}
        metadata = {"name": f"kubereactor-{name}-0", "namespace": NAMESPACE}
        pod = self.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        self.site.kubelet.set_port(pod, 4222, nats.ports[4222])
        return nats, process

    def cli(self, name, *args):
        return self.site.cli("--context", "prod", *args, env={"KUBEREACTOR_STANDALONE": name})

    def add(self, name):
        metadata = {"name": name, "namespace": "default", "labels": {"keeper": "yes"}}
        return self.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})

    def wait_for(self, *notes):
        wait_until(lambda: all((self.folder / each).exists() for each in notes), " and ".join(notes), 60)

    def stored_events(self):
        url = f"http://127.0.0.1:{self.nats.ports[8222]}/jsz?streams=true"
        [account] = json.load(DIRECT.open(url))["account_details"]
        return next(
            s["state"]["last_seq"] for s in account["stream_detail"] if s["name"] == "kubereactor_event"
        )


DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(scope="module")
def operators(box, tmp_path_factory):
    folder = tmp_path_factory.mktemp("standalone")
    with Kubelet(box) as kubelet, Site(box, kubelet, folder) as site, Node(box, folder / "node") as node:
        site.env["KUBEREACTOR_INSTALL_NAMESPACE"] = NAMESPACE
        own = Operators(node, site, folder)
        for message in ("serving admission", "taking webhooks", "watch is watching"):
            wait_for_log(own.keeper, message)
        yield own
        assert refusals(node) == []


@pytest.mark.slow
def test_each_of_two_in_one_namespace_is_reached_from_a_laptop(operators):
    api, cli = operators.api, operators.cli
    assert "janitor, keeper are standalone reactors: choose one" in cli("", "status").stderr
    assert f"no standalone reactor other in namespace {NAMESPACE}" in cli("other", "status").stderr
    litter = operators.add("litter")
    api.patch(litter, {"metadata": {"annotations": {"example.com/ttl": "0s"}}})
    wait_until(lambda: "ConfigMap default/litter" in cli("janitor", "plan").stdout, "the dry run's plan", 90)

    page = next(ROOT.glob("docs/**/standalone.md")).read_text()
    role = yaml.safe_load(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1].replace("website", "keeper"))
    role["metadata"]["namespace"], operators.site.namespace = NAMESPACE, NAMESPACE
    operators.site.allow("alice", role["rules"])
    assert "needs get and create on pods/portforward" in cli("janitor", "plan").stderr
    done = cli("keeper", "status", "-o", "json")
    assert done.stderr.endswith(f"namespace {NAMESPACE}, pod kubereactor-keeper-0\n")
    status = json.loads(done.stdout)
    assert (status["bridges"], [each["replicas"] for each in status["reactors"]]) == (1, [1])
    assert "keeper waits for approval" in cli("keeper", "why", "configmap", "default/litter").stdout
    assert api.refresh(litter)
    done = cli("keeper", "approve", "--reactor", "keeper", "--yes")
    assert done.returncode == 0, done.stderr
    wait_until(lambda: not api.refresh(litter), "the approved deletion")
    with pytest.raises(RequestFailed, match="it is unwanted"):
        operators.add("unwanted")


@pytest.mark.slow
def test_the_bridge_and_the_gateway_go_on_while_a_handler_blocks(operators):
    # Otherwise each write would wait for the blocked replica's verdict until its time is up.
    kubectl(operators.node.box, "delete", "validatingwebhookconfiguration", "kubereactor-keeper-admission")
    operators.add("block")
    operators.wait_for("block-seen")
    before = operators.stored_events()
    operators.api.delete(operators.add("brief"))
    wait_until(lambda: operators.stored_events() >= before + 2, "the bridge to store both changes")
    url = f"http://{operators.keeper.address}:8080/hooks/keeper/notes"
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    assert DIRECT.open(urllib.request.Request(url, b"{}", headers), timeout=10).status == 202
    assert not (operators.folder / "webhook-seen").exists()
    (operators.folder / "go-on").touch()
    operators.wait_for("brief-deleted", "webhook-seen")


@pytest.mark.slow
def test_a_deletion_arrives_although_a_handler_killed_the_process_and_nats_died_too(operators):
    keeper, victim = operators.keeper, operators.add("victim")
    operators.wait_for("victim-seen")
    operators.add("die")
    wait_until(lambda: keeper.returncode == 9, "the handler to kill the process")
    operators.api.delete(victim)
    operators.nats.kill()
    (operators.folder / "go-on-living").touch()
    operators.nats.start()
    keeper.start()
    operators.wait_for("victim-deleted")
    keeper.stop()
    assert keeper.returncode == 0
