"""What the manifests of a standalone pod, its process and `--context` agree on."""

SETTING = "KUBEREACTOR_STANDALONE"
"""Names the reactor whose pod a command under `--context` is for."""
POD_SETTING = "KUBEREACTOR_STANDALONE_POD"
"""Only the generated pod has it. It holds the pod's name."""
COMPONENT = "standalone"
NATS_PORT = 4222
NATS_PASSWORD = "standalone"
"""Of every user. It is no secret: NATS listens only inside the pod, and its users stop mistakes."""


def name_of(reactor: str) -> str:
    """Of its StatefulSet, and of its namespace unless another is named."""
    return f"kubereactor-{reactor}"


def nats_variables(user: str) -> dict[str, str]:
    return {"NATS_URL": f"nats://127.0.0.1:{NATS_PORT}", "NATS_USER": user, "NATS_PASSWORD": NATS_PASSWORD}
