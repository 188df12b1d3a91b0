"""A user at a shell, who pastes commands from the docs."""

import json
import os
import re
import secrets
import shlex
import shutil
import subprocess

from bus.sandbox import Process, wait_until
from tests.deploy.generated import ROOT
from tests.node.cluster import CONTEXT
from tests.node.images import PRODUCT
from tests.node.objects import running_pod

PAGES = ("install", "helm", "remote", "runbook", "standalone")
pasted = set()
"""Each command of the docs that some test has run."""


def commands_in(page):
    """The shell blocks of a guide and its reference, and the commands in their sentences and tables."""
    text = "".join(each.read_text() for each in sorted((ROOT / "docs").rglob(f"{page}.md")))
    blocks = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    return blocks, re.findall(r"`((?:[A-Z_]+=\S+|kubectl|kubereactor|helm) [^`]+)`", text)


class User:
    """Has a copy of `deploy` and `examples` in the working directory, and the runbook's alias."""

    def __init__(self, folder, api):
        self.folder, self.api = folder, api
        self.take(ROOT)

    def take(self, root):
        """Changes to the files of another release."""
        for name in ("deploy", "examples"):
            shutil.rmtree(self.folder / name, ignore_errors=True)
            shutil.copytree(root / name, self.folder / name)

    def _shell(self, script):
        whole = f"shopt -s expand_aliases\n{self.command('runbook', 'alias kubereactor')}\n{script}"
        return ["bash", "-e", "-o", "pipefail", "-c", whole]

    def attempt(self, script):
        print(f"$ {script.strip()}")
        done = subprocess.run(
            self._shell(script),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        print(done.stdout[-3000:], done.stderr[-3000:], sep="", end="")
        return done

    def run(self, script):
        done = self.attempt(script)
        assert done.returncode == 0, f"{script}\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
        return done.stdout

    def background(self, command):
        log = self.folder / f"{secrets.token_hex(4)}.log"
        return Process(self._shell(command), log, {"KUBECONFIG": os.environ["KUBECONFIG"]})

    def command(self, page, fragment, **placeholders):
        """The one command of the page that holds the fragment, with its placeholders filled in."""
        blocks, inline = commands_in(page)
        found = {each for each in (*blocks, *inline) if fragment in each}
        found = found & {fragment} or found & set(blocks) or found
        assert len(found) == 1, f"{page}.md has {len(found)} commands with {fragment!r}: {found}"
        pasted.add(text := found.pop())
        for word, value in ({"CONTEXT": CONTEXT} | placeholders).items():
            text = re.sub(rf"\b{word}\b", value, text)
        return text

    def paste(self, page, fragment, **placeholders):
        return self.run(self.command(page, fragment, **placeholders))

    def edit(self, file, old, new):
        text = (self.folder / file).read_text()
        assert old in text, f"{file} lacks {old!r}"
        (self.folder / file).write_text(text.replace(old, new))

    def name_the_image(self, image=PRODUCT):
        name, tag = image.split(":")
        self.edit("deploy/kustomization.yaml", "newName: kubereactor", f"newName: {name}")
        self.edit("deploy/kustomization.yaml", "newTag: 0.1.0", f"newTag: {tag}")

    def enable(self, line):
        self.edit("deploy/kustomization.yaml", f"  # - {line}\n", f"  - {line}\n")

    def deploy(self, source):
        (self.folder / "my_reactor.py").write_text(source)
        self.paste("install", "manifests my_reactor.py --image")

    def request(self, url, body=None, **headers):
        """The answer that a pod in another namespace gets, or the error that it ends with."""
        if not self.api.get("v1", "Pod", "client", "default"):
            running_pod(self.api, "client", "sleep 3600", PRODUCT)
        asked = f"Request({url!r}, {body and json.dumps(body).encode()!r}, {headers!r})"
        script = f"from urllib.request import *; print(urlopen({asked}, timeout=5).read().decode())"
        done = self.attempt(f"kubectl exec client -- python3 -c {shlex.quote(script)}")
        return done.stdout.strip() or done.stderr

    def json(self, arguments):
        """Of a `kubereactor` command, whose exit code may tell of a problem."""
        done = self.attempt(f"kubereactor {arguments} -o json")
        assert done.returncode in (0, 1), done.stderr
        return json.loads(done.stdout)

    def wait_until_healthy(self):
        wait_until(lambda: self.attempt("kubereactor status").returncode == 0, "status to be content", 180)

    def wait_for_rollouts(self, namespace="kubereactor"):
        wait_until(lambda: self.has_rolled_out(namespace), "every rollout to end", 300)

    def has_rolled_out(self, namespace="kubereactor"):
        def is_done(workload):
            status, wanted = workload["status"], workload["spec"]["replicas"]
            counts = {status.get(each) for each in ("replicas", "updatedReplicas", "readyReplicas")}
            return status.get("observedGeneration") == workload["metadata"]["generation"] and counts == {
                wanted
            }

        kinds = ("StatefulSet", "Deployment")
        return all(is_done(each) for kind in kinds for each in self.api.list("apps/v1", kind, namespace))

    def pods(self, name=None, namespace="kubereactor"):
        """Those that are not on their way out."""
        return [
            each
            for each in self.api.list("v1", "Pod", namespace)
            if "deletionTimestamp" not in each["metadata"]
            and name in (None, each["metadata"].get("labels", {}).get("app.kubernetes.io/name"))
        ]
