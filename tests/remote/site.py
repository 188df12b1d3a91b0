"""An install as `--context` sees it: real objects and a real NATS, behind the stand-in kubelet."""

import json
import re

import yaml

from bus.sandbox import KUBEREACTOR
from tests import forks
from tests.deploy.generated import DEPLOY, ROOT
from tests.stack import Stack

USERS = ("bridge", "reactor", "tester", "gateway", "operator")
SHIPPED_USERS = "".join(f"{user.upper()}_PASSWORD: {user}-password\n" for user in USERS) + (
    (DEPLOY / "core/nats/users.conf").read_text()
)


def shipped(path, kind, name):
    found = yaml.safe_load_all((DEPLOY / path).read_text())
    return next(each for each in found if (each["kind"], each["metadata"]["name"]) == (kind, name))


def documented_rules():
    return yaml.safe_load(
        re.search(r"```yaml\n(.*?)```", (ROOT / "docs/guides/remote.md").read_text(), re.S)[1]
    )["rules"]


class Site(Stack):
    """Its context `prod` is in `~/.kube/config`, whose current context leads nowhere."""

    def __init__(self, box, kubelet, directory):
        super().__init__(box)
        self.kubelet, self.home = kubelet, directory
        self.env = {"HOME": str(directory), "KUBECONFIG": "", "KUBEREACTOR_INSTALL_NAMESPACE": self.namespace}
        self.env |= {"PYTHONWARNINGS": "always::ResourceWarning"}
        self.bridge = self.add(shipped("core/bridge/generated.yaml", "Deployment", "kubereactor-bridge"))
        self.add(shipped("core/nats/server.yaml", "Service", "nats"))
        for user in USERS:
            url = f"nats://nats.{self.namespace}.svc:4222"
            self.set_secret(f"nats-{user}", NATS_URL=url, NATS_USER=user, NATS_PASSWORD=f"{user}-password")
        self.sign_in({"token": box.apiserver.token})

    def __exit__(self, *_):
        super().__exit__()
        self.api.delete(self.bridge)

    def add(self, obj):
        return self.api.create(obj | {"metadata": obj["metadata"] | {"namespace": self.namespace}})

    def set_secret(self, name, **keys):
        if old := self.api.get("v1", "Secret", name, self.namespace):
            self.api.delete(old)
        if keys:
            self.add({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": keys})

    def add_pod(self, name, server, *, ready=True):
        """Without a `server` it refuses connections."""
        container = {"name": "nats", "image": "nats", "ports": [{"name": "client", "containerPort": 4333}]}
        metadata = {"name": name, "labels": {"app.kubernetes.io/name": "nats"}}
        spec = {"nodeName": self.kubelet.node, "containers": [container], "terminationGracePeriodSeconds": 0}
        pod = self.add({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        pod["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
        if server:
            self.kubelet.set_port(pod, 4333, server.port)
        return self.api.request("PUT", self.api.path("v1", "Pod", name, self.namespace) + "/status", pod)

    def sign_in(self, user, **cluster):
        config = json.loads(self.box.kubeconfig.read_text())
        config["users"][0]["user"], config["current-context"] = user, "nowhere"
        config["clusters"][0]["cluster"] |= cluster
        config["contexts"][0]["name"] = "prod"
        (self.home / ".kube").mkdir(exist_ok=True)
        (self.home / ".kube/config").write_text(json.dumps(config))

    def allow(self, name, rules):
        """From now on the context is a user with only these rules."""
        rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
        self.add(rbac | {"kind": "Role", "rules": rules})
        subjects, role = [{"kind": "User", "name": name}], {"kind": "Role", "name": name}
        self.add(rbac | {"kind": "RoleBinding", "subjects": subjects, "roleRef": role})
        self.sign_in({"token": self.box.apiserver.token, "as": name})

    def deploy(self, user, server, *args):
        """As the install's own pod."""
        signed_in = {"NATS_URL": server.url, "NATS_USER": user, "NATS_PASSWORD": f"{user}-password"}
        return self.spawn(*args, env=self.box.env | signed_in)

    def start(self, *args, env=None):
        log = self.home / f"{args[0]}-{len(self.processes)}.log"
        command = [*KUBEREACTOR, "--context", "prod", *args]
        self.processes.append(forks.Forked(command, log, self.env | (env or {})))
        return self.processes[-1].start()
