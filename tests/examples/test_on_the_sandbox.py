"""Each example as its reader would run it: `kubereactor run FILE`."""

import datetime
from pathlib import Path

from bus.sandbox import wait_until

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples"
EVERY_NAMESPACE = {"KUBEREACTOR_NAMESPACES": ""}


def failed_run(stack, name, ended):
    metadata = {"name": name, "namespace": stack.namespace}
    run = stack.api.create({"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "metadata": metadata})
    conditions = [{"type": "Succeeded", "status": "False", "message": "boom"}]
    status = {"conditions": conditions, "completionTime": ended.isoformat()}
    return stack.api.patch(run, {"status": status}, status=True)


def test_failure_webhook(stack, webhook):
    url, posts = webhook
    now, hour = datetime.datetime.now(datetime.UTC), datetime.timedelta(hours=1)
    failed_run(stack, "history", now - hour)
    stack.spawn("bridge")
    settings = {"KUBEREACTOR_FAILURE_WEBHOOK_URL": url, "KUBEREACTOR_CONCURRENCY": "1"}
    stack.spawn("run", EXAMPLES / "failure_webhook.py", env=settings)
    first = failed_run(stack, "first", now + hour)
    wait_until(lambda: posts, "the first post")
    stack.api.patch(first, {"metadata": {"labels": {"edited": "yes"}}})
    failed_run(stack, "second", now + hour)
    wait_until(lambda: len(posts) > 1, "the second post")
    assert posts == [f"TaskRun {stack.namespace}/{name} failed: boom" for name in ("first", "second")]


def test_pull_secret(stack):
    def copy():
        return stack.api.get("v1", "Secret", "pull-secret", stack.namespace) or {}

    metadata = {"name": "pull-secret", "namespace": "default"}
    source = stack.api.create(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"a": "b25l"}}
    )
    stack.spawn("bridge", env=EVERY_NAMESPACE)
    stack.spawn("run", EXAMPLES / "pull_secret.py", env=EVERY_NAMESPACE)
    wait_until(lambda: copy().get("data") == {"a": "b25l"}, "the copy")
    stack.api.patch(source, {"data": {"a": None, "b": "dHdv"}})
    wait_until(lambda: copy().get("data") == {"b": "dHdv"}, "the copy to follow")
    stack.api.delete(copy())
    wait_until(lambda: copy().get("data") == {"b": "dHdv"}, "the copy to come back")
