"""A misspelt TFJob is flagged, and the flag clears when it is fixed."""

from reactors._demo.scenes._training import flag_of, misspelt_job, spec_with
from reactors._demo.stage import Script, Stage

ORDER = 10
TITLE = "a training job that can never run is flagged"


def play(stage: Stage) -> Script:
    yield {}

    stage.say("Submitting a TFJob whose container is named `tensorlow`.")
    job = stage.api.create(misspelt_job(stage))
    stage.show(stage.expect("the job has the condition InvalidSpec=True", lambda: flag_of(stage, job)))
    stage.expect("a Warning Event says the same", lambda: stage.api.events(job))

    stage.say("Renaming the container to `tensorflow`.")
    stage.api.patch(job, {"spec": spec_with("tensorflow")})
    stage.expect("the condition is gone", lambda: flag_of(stage, job) is None)
