"""The examples in the README and docs/reference/events.md, run as they are written."""

import json
import re
import signal
import subprocess
import sys
from pathlib import Path

from bus.sandbox import binary, clean_environment
from tests.console.site import Client
from tests.dev.terminal import Terminal, blocks, expect_as_shown
from tests.rig import wait_for_log

ROOT = Path(__file__).parents[1]


def python_in(page):
    return re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1]


def test_the_greeter_is_written_and_run_as_shown(tmp_path):
    [commands] = (each for each in blocks("README.md", "sh") if "kubereactor init" in each)
    [shown] = (each for each in blocks("README.md", "text") if "greet" in each)
    with Terminal(commands, tmp_path) as dev:
        expect_as_shown(dev, shown)
        assert (dev.folder / "greeter.py").read_text() == python_in("README.md")
        stored = dev.second(f"{binary('kubectl')} --cache-dir=cache get configmap world -o json")
        assert json.loads(stored)["data"] == {"greeting": "hello, world"}
        [verifying] = (each for each in blocks("README.md", "sh") if "kubereactor verify" in each)
        assert "runs with faults" in dev.second(verifying)
        [deploying] = (each for each in blocks("README.md", "sh") if "--standalone" in each)
        applying = deploying.replace("kubectl", f"{binary('kubectl')} --cache-dir=cache")
        assert "statefulset.apps/kubereactor-greeter created" in dev.second(applying)
        Client(dev.output).showing("/activity", "hello, world")
        dev.stop(signal.SIGINT)


def test_the_bare_client_gets_the_findings(stack):
    wait_for_log(stack.spawn("run", "validation", env={"KUBEREACTOR_NAMESPACES": ""}), "working")
    script = python_in("docs/reference/events.md").replace("kubereactor.test.", f"{stack.prefix}.test.")
    done = subprocess.run(
        [sys.executable, "-c", script], env=clean_environment(stack.env), capture_output=True, text=True
    )
    assert "InvalidSpec" in done.stdout, done.stderr


def test_links_between_pages_lead_somewhere():
    broken = []
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append((page.name, path, anchor))
    assert broken == []
