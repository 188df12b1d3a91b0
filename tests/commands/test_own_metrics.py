"""The example of docs/reference/observability.md, in a real process."""

import urllib.request

from bus.sandbox import free_port, wait_until
from tests.test_readme import python_in


def test_an_opentelemetry_counter_appears_on_metrics(stack, tmp_path):
    (file := tmp_path / "greeter.py").write_text(python_in("docs/reference/observability.md"))
    address = f"127.0.0.1:{free_port()}"
    stack.spawn("bridge")
    replica = stack.spawn("run", file, env={"KUBEREACTOR_LISTEN": address})
    stack.api.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": stack.namespace}}
    )
    wait_until(lambda: "working" in replica.output(), "the replica")

    def counted():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{address}/metrics"
        ) as reply:
            return [
                line for line in reply.read().decode().splitlines() if line.startswith("greetings_total{")
            ]

    [line] = wait_until(counted, "the counter")
    assert f'namespace="{stack.namespace}"' in line and line.endswith(" 1.0")
