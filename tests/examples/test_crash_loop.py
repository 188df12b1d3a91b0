"""examples/crash_loop.py on real servers, under its generated role. The kubelet is a stand-in."""

from bus.sandbox import wait_until
from tests.kubelet import Kubelet


def test_a_restart_is_posted_with_its_log_once_for_each_deployment(install, webhook):
    url, posts = webhook
    it = install("crash_loop.py", KUBEREACTOR_CRASH_LOOP_URL=url)

    def restart(pod, count):
        status = {"name": "app", "restartCount": count, "ready": False, "image": "a", "imageID": ""}
        it.api.patch(pod, {"status": {"containerStatuses": [status]}}, status=True)

    with Kubelet(it.rig.box) as kubelet:

        def pod_of(deployment, name):
            owner = {
                "apiVersion": "apps/v1",
                "kind": "ReplicaSet",
                "name": f"{deployment}-5d8f",
                "uid": deployment,
            }
            metadata = {"labels": {"pod-template-hash": "5d8f"}, "ownerReferences": [owner]}
            spec = {"nodeName": kubelet.node, "containers": [{"name": "app", "image": "a"}]}
            restart(pod := it.create("v1", "Pod", name, metadata=metadata, spec=spec), 3)
            kubelet.set_log(pod, "app", "".join(f"{name} ☃ {n}\n" for n in range(500)), previous=True)
            return pod

        pods = [pod_of("shop", "a"), pod_of("shop", "b"), pod_of("blog", "c")]
        it.bridge()
        replica = it.replica()
        wait_until(lambda: len(it.rig.messages("state")) == 3, "the first looks", 60)
        assert (it.settle(), posts) == ([], [])
        replica.stop()
        for pod in pods:
            restart(pod, 4)
        it.replica(KUBEREACTOR_CONCURRENCY="1")
        wait_until(lambda: len(posts) > 1, "the posts", 60)
        assert sorted(it.settle()) == [("GET", "pods/a/log", 200), ("GET", "pods/c/log", 200)]
    first, _ = posts
    assert first.splitlines()[1:] == [f"a ☃ {n}" for n in range(480, 500)]
