"""An instance that hides its recyclable endpoint is removed once its last user has left."""

from reactors._demo.scenes._shinyproxy import HIDDEN, IDLE, NOT_FOUND, Operator, Server
from reactors._demo.stage import SceneFailed, Script, Stage

ORDER = 20
TITLE = "an obsolete ShinyProxy instance goes, and nobody is cut off"


def play(stage: Stage) -> Script:
    yield {"KUBEREACTOR_RECYCLING_WAIT": "1s", "KUBEREACTOR_RECYCLING_RECHECK": "1s"}

    stage.say("No ShinyProxy runs here: the scene writes what its operator would, and answers for the pods.")
    operator = Operator(stage.api, stage.namespace, "apps")

    def event(reason: str) -> str | None:
        events = stage.api.events(operator.resource)
        return next((event["message"] for event in events if event["reason"] == reason), None)

    with Server(NOT_FOUND) as hiding, Server(IDLE) as healthy:
        stage.say(
            "The first spec hides /actuator/recyclable, so its server answers 404. A user opens an app."
        )
        old = operator.roll_out(operator.spec("first", management=HIDDEN), hiding.address)
        app = operator.launch_app(old)
        stage.say("The spec is fixed, and a second instance takes over.")
        new = operator.roll_out(operator.spec("fixed"), healthy.address)
        stage.show(stage.expect("the old instance is kept for its user", lambda: event("InstanceBusy")))

        stage.say("The user closes the app.")
        stage.api.delete(app)
        stage.show(stage.expect("the old instance leaves status", lambda: event("InstanceRetired")))
        stage.expect("its ReplicaSet is deleted", lambda: not stage.api.refresh(old.replica_set))
        operator.collect_garbage()
        stage.expect("its ConfigMap is deleted once its pod is gone", lambda: not operator.left_of(old))
        if operator.left_of(new) != ["entry", "replica_set", "config_map"]:
            raise SceneFailed("the latest instance was touched")
