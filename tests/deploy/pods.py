"""A stand-in for the kubelet: runs an applied workload's container as a local process.

Command, variables, Secrets, mounted files and service account come from the API server. Each pod gets a
loopback address of its own in place of 0.0.0.0, and the names of Services are replaced by those addresses.
"""

import base64
import contextlib
import http.client
import itertools
import random
import re

from bus.sandbox import KUBEREACTOR, binary, free_port, wait_until
from tests import forks
from tests.deploy.install import NAMESPACE

_OUTSIDE_URL = re.compile(r"://(?:[^/@\s]*@)?(?!127\.)[\w.-]+(?![\w.-]*(?::[^/@\s]*)?@)")


def secret_of(box, name):
    secret = box.api.get("v1", "Secret", name, NAMESPACE)
    return secret and {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}


class Pod(forks.Forked):
    def __init__(self, command, log, env, address, container):
        super().__init__(command, log, env)
        self.address, self.container = address, container

    def get(self, path, port="http"):
        [number] = (each["containerPort"] for each in self.container["ports"] if each["name"] == port)
        with contextlib.closing(http.client.HTTPConnection(self.address, number, timeout=10)) as connection:
            try:
                connection.request("GET", path)
                response = connection.getresponse()
                return response.status, response.read().decode()
            except (OSError, http.client.HTTPException) as error:
                return 0, str(error)

    def passes(self, probe):
        assert self.running, self.tail()
        request = self.container[probe]["httpGet"]
        return self.get(request["path"], request["port"])[0] == 200

    def wait_until_ready(self):
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            wait_until(lambda: self.passes(probe), f"the {probe} of {self.name}", 90)  # noqa: B023
        return self


class Node:
    def __init__(self, box, directory):
        self.box, self.directory = box, directory
        self.pods = []
        self._network = (
            f"127.{random.SystemRandom().randrange(1, 255)}.{random.SystemRandom().randrange(256)}"
        )
        self._addresses = {}
        self._numbers = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pod in self.pods:
            pod.kill()

    def address_of(self, pod_name):
        return self._addresses.setdefault(pod_name, f"{self._network}.{len(self._addresses) + 1}")

    def on_loopback(self, text):
        text = text.replace("nats.kubereactor.svc", self.address_of("nats-0"))
        text = re.sub(r"(nats-\d)\.nats-peers\.kubereactor\.svc", lambda m: self.address_of(m[1]), text)
        assert not _OUTSIDE_URL.search(text), "this would reach a host that the test did not start"
        return text

    def credentials(self, user):
        return {key: self.on_loopback(value) for key, value in secret_of(self.box, f"nats-{user}").items()}

    def cli(self, user, *args):
        """A command as this NATS user, with no access to the cluster."""
        return forks.run(*args, env=self.credentials(user))

    def start_nats(self):
        spec = self.box.api.get("apps/v1", "StatefulSet", "nats", NAMESPACE)["spec"]
        names = [f"nats-{number}" for number in range(spec["replicas"])]
        servers = [self._pod(name, spec["template"]["spec"], {}).start() for name in names]
        return [server.wait_until_ready() for server in servers]

    def prepare(self, name, settings=None):
        """One pod of the bridge, the gateway or a reactor, not yet started."""
        deployment = self.box.api.get("apps/v1", "Deployment", f"kubereactor-{name}", NAMESPACE)
        spec = deployment["spec"]["template"]["spec"]
        account = {}
        if spec.get("automountServiceAccountToken", True):
            account["KUBECONFIG"] = str(self.box.kubeconfig_for(NAMESPACE, spec["serviceAccountName"]))
        return self._pod(f"{name}-{next(self._numbers)}", spec, account | dict(settings or {}))

    def start(self, name, settings=None):
        return self.prepare(name, settings).start()

    def prepare_standalone(self, name, settings=None):
        """The NATS and the process of one pod, not yet started. Its volume outlasts them."""
        pod_name = f"kubereactor-{name}-0"
        spec = self.box.api.get("apps/v1", "StatefulSet", pod_name[:-2], NAMESPACE)["spec"]["template"][
            "spec"
        ]
        ports = {port: free_port() for port in (4222, 8222)}
        # Under another name, since each container needs the mounted files with its own paths in them.
        nats = self._pod(f"{name}-nats", spec | {"containers": spec["initContainers"]}, {}, ports)
        nats.ports = ports
        account = {"KUBECONFIG": str(self.box.kubeconfig_for(NAMESPACE, spec["serviceAccountName"]))}
        return nats, self._pod(pod_name, spec, account | dict(settings or {}), ports)

    def _pod(self, name, spec, more_variables, loopback_ports=None):
        """`loopback_ports` says which port of this machine stands for each of the pod's own loopback."""
        [container] = spec["containers"]
        address = self.address_of(name)
        folders = {mount["mountPath"]: self.directory / name / mount["name"] for mount in _mounts(container)}

        def localized(text):
            for theirs, ours in (loopback_ports or {}).items():
                text = text.replace(f"127.0.0.1:{theirs}", f"127.0.0.1:{ours}")
            for path, folder in folders.items():
                text = re.sub(rf'(^|"){re.escape(path)}(?=$|["/])', rf"\g<1>{folder}", text)
            return address + text if re.fullmatch(r":\d+", text) else text.replace("0.0.0.0", address)

        volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
        for folder in folders.values():
            folder.mkdir(parents=True, exist_ok=True)
            for file, text in self._files(volumes.get(folder.name, {})).items():
                (folder / file).write_text(localized(text))
        env = {key: self.on_loopback(localized(value)) for key, value in self._env(name, container).items()}
        program = [binary(*container["command"])] if "command" in container else KUBEREACTOR
        command = [*program, *map(localized, container["args"])]
        self.pods.append(
            Pod(command, self.directory / f"{name}.log", env | more_variables, address, container)
        )
        return self.pods[-1]

    def _files(self, volume):
        if "configMap" in volume:
            return self.box.api.get("v1", "ConfigMap", volume["configMap"]["name"], NAMESPACE)["data"]
        if not (source := volume.get("secret")):
            return {}
        files = secret_of(self.box, source["secretName"])
        assert files or source.get("optional"), f"the pod would wait for {source}"
        return files or {}

    def _env(self, pod_name, container):
        env = {}
        for source in container.get("envFrom", ()):
            values = secret_of(self.box, source["secretRef"]["name"])
            assert values or source["secretRef"].get("optional"), f"the pod would wait for {source}"
            env |= values or {}
        for entry in container.get("env", ()):
            source = entry.get("valueFrom", {})
            if reference := source.get("secretKeyRef"):
                env[entry["name"]] = secret_of(self.box, reference["name"])[reference["key"]]
            elif source:
                assert source["fieldRef"]["fieldPath"] == "metadata.name"
                env[entry["name"]] = pod_name
            else:
                # Only a variable that was defined earlier is expanded.
                env[entry["name"]] = re.sub(
                    r"\$\$|\$\((\w+)\)", lambda m: env[m[1]] if m[1] else "$", entry["value"]
                )
        return env


def _mounts(container):
    return container.get("volumeMounts", ())
