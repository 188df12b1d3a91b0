"""The components on Kubeflow's own manifests. With no kubelet, the agent itself never runs."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from bus.sandbox import RequestFailed, binary, clean_environment, wait_until

COMPONENTS = Path(__file__).parents[2] / "deploy" / "proxy-agent"


@pytest.mark.parametrize(
    ("mode", "keys", "may_write"),
    [
        ("register", {"PROXY_URL": "ProxyUrl", "BACKEND_ID": "BackendId"}, False),
        ("select", {"PROXY_URL": "ProxyUrl"}, True),
    ],
)
def test_the_agent_needs_our_keys_to_start(stack, upstream, tmp_path, mode, keys, may_write):
    shutil.copytree(upstream / "proxy-agent" / "kfp-inverse-proxy", tmp_path / "stock")
    shutil.copytree(COMPONENTS / mode, tmp_path / mode)
    install = {"namespace": stack.namespace, "resources": ["stock"], "components": [mode]}
    (tmp_path / "kustomization.yaml").write_text(json.dumps(install))
    built = subprocess.check_output([binary("kustomize"), "build", tmp_path], env=clean_environment())
    created = {each["kind"]: stack.api.create(each) for each in yaml.safe_load_all(built)}

    [agent] = created["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert "kfp-inverse-proxy-agent" in agent["image"]
    assert {each["name"]: each["valueFrom"]["configMapKeyRef"] for each in agent["env"]} == {
        name: {"name": created["ConfigMap"]["metadata"]["name"], "key": key} for name, key in keys.items()
    }

    token = stack.box.token_for(stack.namespace, "proxy-agent-runner")
    path = stack.api.path("v1", "ConfigMap", "inverse-proxy-config", stack.namespace)

    def allowed(method, body=None):
        try:
            return bool(stack.api.request(method, path, body, token=token))
        except RequestFailed as error:
            assert error.status == 403
            return False

    wait_until(lambda: allowed("GET"), "the agent's role to take effect")
    assert allowed("PATCH", {"data": {"Hostname": "other.example.test"}}) == may_write
