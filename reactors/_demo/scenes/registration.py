"""A cluster in São Paulo is told why it has no proxy, and registers once it may use a distant one."""

from bus.sandbox import Object
from reactors._demo.scenes._google import Google
from reactors._demo.stage import SceneFailed, Script, Stage
from reactors.registration.record import STATUS

ORDER = 40
TITLE = "the Pipelines proxy is registered from a zone that has none"

ZONE = "southamerica-east1-c"


def play(stage: Stage) -> Script:
    with Google() as google:
        yield google.settings
        stage.say("Google's services are played by a stand-in on loopback.")

        stage.say(f"The only Node is in {ZONE}, and an earlier agent saved the backend id `null`.")
        config_map = _broken_cluster(stage)
        stage.show(stage.expect("the ConfigMap says why it waits", lambda: _status(stage, config_map)))
        if not _status(stage, config_map).startswith("UnsupportedZone") or google.registrations:
            raise SceneFailed("the reactor should have found no proxy that it may use")

        stage.say("Restarting the reactor with KUBEREACTOR_REGISTRATION_FALLBACK=anywhere.")
        process = stage.processes["registration"]
        process.stop()
        process.env["KUBEREACTOR_REGISTRATION_FALLBACK"] = "anywhere"
        process.start()
        stage.expect("it is registered", lambda: _status(stage, config_map).startswith("Registered"))
        data = (stage.api.refresh(config_map) or config_map)["data"]
        stage.show("\n".join(f"{key}: {value}" for key, value in data.items()))
        issued = [(each.region, each.backend_id) for each in google.registrations]
        stage.expect(
            "the id is the one that us-east1 gave", lambda: ("us-east1", data["BackendId"]) in issued
        )


def _broken_cluster(stage: Stage) -> Object:
    node = {"name": "node-a", "labels": {"topology.kubernetes.io/zone": ZONE}}
    spec = {"providerID": f"gce://project/{ZONE}/node-a"}
    stage.api.create({"apiVersion": "v1", "kind": "Node", "metadata": node, "spec": spec})
    # The default target, so that the scene also plays with the roles that are shipped.
    stage.api.namespace("kubeflow")
    metadata = {"name": "inverse-proxy-config", "namespace": "kubeflow"}
    data = {"Hostname": "null", "BackendId": "null"}
    return stage.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})


def _status(stage: Stage, config_map: Object) -> str:
    metadata = (stage.api.refresh(config_map) or config_map)["metadata"]
    return str(metadata.get("annotations", {}).get(STATUS, ""))
