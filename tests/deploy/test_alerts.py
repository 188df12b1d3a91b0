"""deploy/alerts.yaml, evaluated by promtool."""

import subprocess

import pytest
import yaml

from bus.sandbox import binary
from tests.deploy.generated import DEPLOY, ROOT

RULES_FILE = DEPLOY / "alerts.yaml"
RULES = {rule["alert"]: rule for rule in yaml.safe_load(RULES_FILE.read_text())["groups"][0]["rules"]}
# For each alert: its metric and labels, then 40 minutes that must raise it, and 40 that must not.
HISTORIES = {
    "KubereactorNoBridge": ("bridge_leading", {}, "1x20 0x20", "1x38 0 1"),
    "KubereactorWatchDown": ("watch_up", {"watch": "w"}, "1x20 0x20", "1x37 0x3"),
    "KubereactorWatchSilent": ("watch_age_seconds", {"watch": "w"}, "0+60x40", "60x40"),
    "KubereactorRelisting": ("relists_total", {"watch": "w"}, "0+1x40", "50x20 51x20"),
    "KubereactorFallingBehind": ("oldest_waiting_seconds", {"reactor": "r"}, "0+60x40", "0x30 0+60x10"),
    "KubereactorBlocked": ("blocked", {"reactor": "r"}, "3x40", "0x30 3x10"),
    "KubereactorDeadLetters": ("dead_letters", {"reactor": "r"}, "0x20 1x20", "1x20 0x20"),
}


def promtool(*args):
    done = subprocess.run([binary("promtool"), *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_are_valid():
    promtool("check", "rules", RULES_FILE)


@pytest.mark.parametrize("alert", RULES)
def test_an_alert_fires_on_trouble_alone_and_is_in_the_runbook(tmp_path, alert):
    metric, labels, bad, good = HISTORIES[alert]

    def case(values, firing):
        series = "".join(f',{key}="{value}"' for key, value in labels.items())
        query = {
            "expr": f'count(ALERTS{{alertname="{alert}",alertstate="firing"{series}}})',
            "eval_time": "40m",
        }
        return {
            "interval": "1m",
            "input_series": [{"series": f'kubereactor_{metric}{{pod="a"{series}}}', "values": values}],
            "promql_expr_test": [query | {"exp_samples": [{"labels": "{}", "value": 1}] if firing else []}],
        }

    tests = {"rule_files": [str(RULES_FILE)], "tests": [case(bad, True), case(good, False)]}
    (tmp_path / "test.yaml").write_text(yaml.safe_dump(tests))
    promtool("test", "rules", tmp_path / "test.yaml")
    assert f"`{alert}`" in (ROOT / "docs/runbook.md").read_text()
