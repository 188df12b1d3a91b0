"""The examples in the README and docs/events.md, run as they are written."""

import re
import subprocess
import sys
from pathlib import Path

from bus.sandbox import clean_environment, wait_until
from tests.rig import wait_for_log

ROOT = Path(__file__).parents[1]


def python_in(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_greeter_answers_the_test_event_and_greets_a_real_configmap(stack, tmp_path):
    (source := tmp_path / "greeter.py").write_text(python_in("README.md"))
    stack.spawn("bridge")
    wait_for_log(stack.spawn("run", source, env={"KUBEREACTOR_NAMESPACES": ""}), "working")
    manifest = re.search(r"echo '(.*)' \| kubereactor publish -", (ROOT / "README.md").read_text())[1]
    assert '+ data.greeting: "hello, world"' in stack.cli("publish", "-", input=manifest).stdout
    metadata = {"name": "real", "namespace": stack.namespace, "labels": {"greet": "yes"}}
    config = stack.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    assert wait_until(lambda: stack.api.refresh(config).get("data"), "a greeting") == {
        "greeting": "hello, real"
    }


def test_the_bare_client_gets_the_findings(stack):
    wait_for_log(stack.spawn("run", "validation", env={"KUBEREACTOR_NAMESPACES": ""}), "working")
    script = python_in("docs/events.md").replace("kubereactor.test.", f"{stack.prefix}.test.")
    done = subprocess.run(
        [sys.executable, "-c", script], env=clean_environment(stack.env), capture_output=True, text=True
    )
    assert "InvalidSpec" in done.stdout, done.stderr


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append((page.name, path, anchor))
    assert broken == []
