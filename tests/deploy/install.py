"""Installs deploy/ on the sandbox's API server with the commands that docs/guides/install.md gives."""

import copy
import os
import shutil
import subprocess

import yaml

from bus.sandbox import binary, clean_environment
from tests.deploy.generated import DEPLOY

NAMESPACE = "kubereactor"
REGISTRATION = "reactors/registration"


def edited_copy(directory, *, enable=(), remove=()):
    """deploy/ with lines of its kustomization.yaml uncommented or removed."""
    folder = shutil.copytree(DEPLOY, directory / "deploy")
    text = (folder / "kustomization.yaml").read_text()
    edits = [(f"  # - {line}\n", f"  - {line}\n") for line in enable]
    for old, new in edits + [(f"  - {line}\n", "") for line in remove]:
        assert old in text, old
        text = text.replace(old, new)
    (folder / "kustomization.yaml").write_text(text)
    return folder


def build(folder):
    done = subprocess.run([binary("kustomize"), "build", folder], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return list(yaml.load_all(done.stdout, yaml.CSafeLoader))


def run_as_administrator(box, *command, input=""):
    tools = f"{binary('kubectl').parent}{os.pathsep}{os.environ['PATH']}"
    env = {"KUBECONFIG": str(box.kubeconfig), "HOME": str(box.directory), "PATH": tools}
    return subprocess.run(command, env=clean_environment(env), input=input, capture_output=True, text=True)


def kubectl(box, *args, input=""):
    done = run_as_administrator(box, "kubectl", "--warnings-as-errors", *args, input=input)
    assert done.returncode == 0, done.stderr
    return done.stdout


def apply(box, *source, input=""):
    return kubectl(box, "apply", "--validate=strict", *source, input=input)


def create_secrets(box):
    done = run_as_administrator(box, DEPLOY / "create-secrets")
    assert done.returncode == 0, done.stderr


def install(box, directory, *, enable=(), remove=()):
    for namespace in ("kubeflow", "team-a"):
        box.api.namespace(namespace)
    folder = edited_copy(directory, enable=enable, remove=remove)
    apply(box, "-k", folder)
    create_secrets(box)
    return folder


def may(box, account, verb, resource, *, group="", namespace="", name="", home=NAMESPACE):
    """Whether the API server's RBAC allows a service account this."""
    resource, _, subresource = resource.partition("/")
    attributes = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
    spec = {
        "user": f"system:serviceaccount:{home}:kubereactor-{account}",
        "resourceAttributes": attributes | {"namespace": namespace, "name": name},
    }
    reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    return box.api.request("POST", reviews, {"spec": spec})["status"]["allowed"]


def of_kind(objects, *kinds):
    return {obj["metadata"]["name"]: obj for obj in objects if obj["kind"] in kinds}


def container_of(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


def admit_pod(box, workload, namespace=None):
    """Pod Security is enforced on pods alone, and no controller is here to create them."""
    template = copy.deepcopy(workload["spec"]["template"])
    for claim in workload["spec"].get("volumeClaimTemplates", ()):
        volume = {"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": "claim"}}
        template["spec"]["volumes"].append(volume)
    template["metadata"]["name"] = "pod"
    path = box.api.path("v1", "Pod", namespace=namespace or workload["metadata"]["namespace"])
    box.api.request("POST", f"{path}?dryRun=All&fieldValidation=Strict", template)
