import pytest

from bus.sandbox import RequestFailed
from tests.kubelet import Kubelet


def test_the_api_server_reads_logs_from_the_stand_in(sandbox, stack):
    with Kubelet(sandbox) as kubelet:
        spec = {"nodeName": kubelet.node, "containers": [{"name": "c", "image": "none"}]}
        metadata = {"name": "p", "namespace": stack.namespace}
        pod = stack.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

        def log(query=""):
            return stack.api.request(
                "GET", f"{stack.api.path('v1', 'Pod', 'p', stack.namespace)}/log?{query}"
            )

        with pytest.raises(RequestFailed, match='400 container "c" in pod "p" is waiting to start'):
            log()
        kubelet.set_log(pod, "c", "one\ntwo\nthree\n")
        assert log() == log("tailLines=9") == "one\ntwo\nthree\n"
        assert log("tailLines=0") == ""
        assert log("tailLines=2&limitBytes=6") == "two\nth"
        with pytest.raises(RequestFailed, match='400 previous terminated container "c" in pod "p" not found'):
            log("previous=true")
        kubelet.set_log(pod, "c", "crashed\n", previous=True)
        assert log("previous=true") == "crashed\n"
