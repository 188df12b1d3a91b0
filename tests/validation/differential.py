"""Compares our verdict on mutated pod templates with a real API server's.

`python -m tests.validation.differential FIRST COUNT` runs those seeds, and prints each disagreement.
With no arguments, it tries each odd value in each field instead.
"""

import contextlib
import json
import sys
from collections import Counter

from bus.sandbox import RequestFailed, Sandbox
from bus.sandbox.crds import minimal_crd
from reactors.validation.rules import validate
from tests.validation.jobs import job
from tests.validation.mutations import Mutator

# A server drops the fields of a gate that is off, and then says nothing about them.
GATES = (
    "ClusterTrustBundle",
    "ClusterTrustBundleProjection",
    "ContainerRestartRules",
    "ContainerStopSignals",
    "EnvFiles",
    "HostnameOverride",
    "ImageVolume",
    "PodCertificateRequest",
)
FLAGS = (
    "--feature-gates=" + ",".join(f"{gate}=true" for gate in GATES),
    # Their verdict depends on other objects.
    "--disable-admission-plugins=Priority,RuntimeClass",
)
_NUMBER = r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)"
QUANTITY = rf"^{_NUMBER}([KMGTPE]i|[numkMGTPE]|[eE]{_NUMBER})?$"


class Comparison:
    """A template takes a job's way: through a CRD that has the Pod API's types, and then into a pod."""

    def __init__(self, api):
        self.api = api
        self.mutator = Mutator(api.request("GET", "/openapi/v3/api/v1")["components"]["schemas"])
        crd = minimal_crd("differential.test", "Holder", "v1")
        template = self._structural({"$ref": "io.k8s.api.core.v1.PodTemplateSpec"})
        crd["spec"]["versions"][0]["schema"] = {
            "openAPIV3Schema": {"type": "object", "properties": {"template": template}}
        }
        api.install_crd(crd)

    def _structural(self, schema):
        """As controller-gen writes a type into a CRD, but for the keys of lists, which older CRDs lack."""
        schema = self.mutator.resolved(schema)
        if schema.get("name") in ("Quantity", "IntOrString"):
            pattern = {"pattern": QUANTITY} if schema["name"] == "Quantity" else {}
            return {"x-kubernetes-int-or-string": True, **pattern}
        result = {key: schema[key] for key in ("type", "format", "required") if key in schema}
        for key in schema.keys() & {"items", "additionalProperties"}:
            result[key] = self._structural(schema[key])
        if "properties" in schema:
            result["properties"] = {key: self._structural(each) for key, each in schema["properties"].items()}
        return result

    def refusal(self, template, restart_policy):
        """What the server says against the template, or None."""
        holder = {"apiVersion": "differential.test/v1", "kind": "Holder", "metadata": {"name": "a"}}
        try:
            pod = self._dry_run("apis/differential.test/v1", "holders", holder | {"template": template})[
                "template"
            ]
            # The operator names the pod, and gives it the role's restart policy.
            pod["metadata"] = pod.get("metadata", {}) | {"name": "train-worker-0"}
            pod["spec"] = pod.get("spec", {}) | {"restartPolicy": restart_policy}
            # As the admission plugin would, which the sandbox has switched off.
            if not (pod["spec"].get("serviceAccountName") or pod["spec"].get("serviceAccount")):
                pod["spec"]["serviceAccountName"] = "default"
            self._dry_run("api/v1", "pods", {"apiVersion": "v1", "kind": "Pod", **pod})
        except RequestFailed as error:
            if error.status not in (400, 422):
                raise
            return error.reply["message"]
        return None

    def _dry_run(self, group, plural, manifest):
        return self.api.request("POST", f"/{group}/namespaces/default/{plural}?dryRun=All", manifest)

    def verdicts(self, template, restart_policy="Never"):
        """The server's refusal and our errors. An MPIJob's launcher may have containers of any name."""
        manifest = job("MPIJob", "v1", Launcher={"restartPolicy": restart_policy, "template": template})
        errors = [str(finding) for finding in validate(manifest) if finding.severity == "error"]
        return self.refusal(template, restart_policy), errors

    def run(self, seeds=None):
        """Yields each template's outcome, and a report that is empty where the two agree."""
        mutator = self.mutator
        templates = enumerate(mutator.sweep()) if seeds is None else ((n, mutator.template(n)) for n in seeds)
        for seed, template in templates:
            refusal, errors = self.verdicts(template, ("Never", "OnFailure")[seed % 2])
            if bool(refusal) == bool(errors):
                yield "both refuse" if errors else "both accept", ""
            else:
                outcome = "missed" if refusal else "false error"
                yield outcome, f"{seed} {outcome}: {refusal or errors}\n    {json.dumps(template)}"


@contextlib.contextmanager
def comparison():
    with Sandbox(apiserver_flags=FLAGS) as box:
        yield Comparison(box.api)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:] or (0, 0))
    outcomes = Counter()
    with comparison() as server:
        for outcome, report in server.run(range(first, first + count) if count else None):
            outcomes[outcome] += 1
            if report:
                print(report, flush=True)
    print(dict(outcomes))
    sys.exit(bool(outcomes["missed"] or outcomes["false error"]))
