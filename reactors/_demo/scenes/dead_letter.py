"""An admission policy refuses a reactor's write until it is a dead letter, which is then replayed."""

from bus.sandbox import Object, RequestFailed
from reactors._demo.scenes import _command
from reactors._demo.scenes._training import flag_of, misspelt_job, spec_with
from reactors._demo.stage import Script, Stage

ORDER = 60
TITLE = "an event that keeps failing is set aside with its cause, and replayed after the fix"
PROCESSES = ["validation"]


def play(stage: Stage) -> Script:
    yield {"KUBEREACTOR_RETRY": "0.25"}

    stage.say("Installing an admission policy that refuses every status write to TFJobs in one namespace.")
    job = stage.api.create(misspelt_job(stage) | {"spec": spec_with("tensorflow")})
    binding = _freeze_status(stage)
    stage.expect("the policy is in force", lambda: _is_frozen(stage, job))

    stage.say("Misspelling a job's container there, so that `validation` tries to flag it.")
    stage.api.patch(job, {"spec": spec_with("tensorlow")})
    letters = stage.expect("`kubereactor dead list` has the job", lambda: _letters(stage))
    stage.show(f"after {letters[0]['attempts']} attempts: {letters[0]['cause']}")

    stage.say("Removing the policy, then running `kubereactor dead replay --all`.")
    stage.api.delete(binding)
    stage.expect("the policy is gone", lambda: not _is_frozen(stage, job))
    stage.show(_command.run(stage, "dead", "replay", "--all"))
    stage.expect("the job has the condition InvalidSpec=True", lambda: flag_of(stage, job))
    stage.expect("the dead letter is gone", lambda: job["metadata"]["uid"] not in _all_letters(stage))


def _letters(stage: Stage) -> list[Object]:
    return [each for each in _command.listed(stage, "dead", "list") if each["namespace"] == stage.namespace]


def _all_letters(stage: Stage) -> str:
    return _command.run(stage, "dead", "list", "-o", "json")


def _freeze_status(stage: Stage) -> Object:
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "change-freeze"}}
    writes = {
        "apiGroups": ["kubeflow.org"],
        "apiVersions": ["*"],
        "operations": ["UPDATE"],
        "resources": ["tfjobs/status"],
    }
    here = {"matchLabels": {"kubernetes.io/metadata.name": stage.namespace}}
    policy = {
        "matchConstraints": {"resourceRules": [writes], "namespaceSelector": here},
        "validations": [{"expression": "false", "message": "a change freeze is on"}],
    }
    stage.api.create(header | {"kind": "ValidatingAdmissionPolicy", "spec": policy})
    binding = {"policyName": "change-freeze", "validationActions": ["Deny"]}
    return stage.api.create(header | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})


def _is_frozen(stage: Stage, job: Object) -> bool:
    path = stage.api.path(job["apiVersion"], job["kind"], job["metadata"]["name"], stage.namespace)
    try:
        stage.api.request("PATCH", f"{path}/status?dryRun=All", {})
    except RequestFailed as error:
        if "change-freeze" not in str(error):
            raise
        return True
    return False
