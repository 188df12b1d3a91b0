"""With `refuse` on, a misspelt TFJob is refused when it is submitted."""

import subprocess

import yaml

from bus.sandbox import KUBEREACTOR, RequestFailed, clean_environment
from reactors._demo.scenes._training import misspelt_job, spec_with
from reactors._demo.stage import Script, Stage

ORDER = 15
TITLE = "or, if you choose, it is refused when it is submitted"
PROCESSES = ["validation"]
_REFUSE = {"KUBEREACTOR_VALIDATION_REFUSE": "true"}


def play(stage: Stage) -> Script:
    # Only in this scene's namespace, since other scenes need their invalid objects.
    env = clean_environment(_REFUSE | {"KUBEREACTOR_NAMESPACES": stage.namespace})
    printed = subprocess.check_output([*KUBEREACTOR, "manifests", "validation"], env=env)
    yield _REFUSE | stage.box.route_admission(yaml.safe_load_all(printed))

    job = misspelt_job(stage)

    def refusal() -> str | None:
        try:
            # While no replica answers, a job is let through.
            stage.api.delete(stage.api.create(job))
        except RequestFailed as error:
            return str(error).partition("denied the request: ")[2]
        return None

    stage.say(
        "Submitting a TFJob whose container is named `tensorlow`, with KUBEREACTOR_VALIDATION_REFUSE=true."
    )
    stage.show(stage.expect("the API server refuses it, with the cause and the fix", refusal))
    stage.say("Renaming the container to `tensorflow`.")
    stage.expect("it is accepted", lambda: stage.api.create(job | {"spec": spec_with("tensorflow")}))
