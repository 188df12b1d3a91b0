"""deploy/alerts.yaml, evaluated by promtool.

The series behave as real processes do in tests/commands/test_gauges.py: only the leader has the gauges, a
standby has `bridge_leading 0`, and a pod that has gone leaves stale markers.
"""

import re
import subprocess

import pytest
import yaml

from bus.sandbox import binary
from tests.deploy.generated import DEPLOY, ROOT

RULES_FILE = DEPLOY / "alerts.yaml"
RULES = {
    rule["alert"].removeprefix("Kubereactor"): rule
    for rule in yaml.safe_load(RULES_FILE.read_text())["groups"][0]["rules"]
    if "alert" in rule
}
MINUTES = 60
WATCHES = [f'watch="pod-{n}",title="Pod v1 in team-{n}"' for n in range(11)]
REACTORS = ['reactor="r_dry-run",title="r (dry run)"', *(f'reactor="r{n}",title="r{n}"' for n in range(4))]
W, R = WATCHES[0], REACTORS[0]
ZEROS = ["backlog", "oldest_waiting_seconds", "late_timers", "dead_letters", "fights", "paused", "replaced"]
ZEROS += ["oldest_finalizing_seconds", "ceiling_reached", "awaiting_approval"]
WELL = {
    ("bridge_leading", ""): 1,
    ("bridge_measured", ""): 1,
    ("api_up", ""): 1,
    ("nats_full", ""): 0,
    **{("watch_up", each): 1 for each in WATCHES},
    **{("watch_age_seconds", each): 30 for each in WATCHES},
    **{("replicas", each): 1 for each in REACTORS},
    **{(name, each): 0 for name in ZEROS for each in REACTORS},
    **{
        ("blocked", f'{each},outcome="{why}"'): 0 for each in REACTORS for why in ("outage", "held", "parked")
    },
}
OVERDUE = {("backlog", R): 3, ("oldest_waiting_seconds", R): 900}
API_OUTAGE = {
    ("api_up", ""): 0,
    **{("watch_up", each): 0 for each in WATCHES},
    **{("watch_age_seconds", each): 900 for each in WATCHES},
    **{("blocked", f'{each},outcome="outage"'): 2 for each in REACTORS},
    **{
        (name, each): 900
        for name in ("oldest_waiting_seconds", "oldest_finalizing_seconds")
        for each in REACTORS
    },
    **{("backlog", each): 2 for each in REACTORS},
}
REFUSED = ("webhook_requests_total", 'hook="web/in",status="503"')
# What differs from a healthy bus. A function gives the value for each minute.
TROUBLES = {
    "NoBridge": {("bridge_leading", ""): 0},
    "ApiServerDown": API_OUTAGE,
    "NatsFull": {("nats_full", ""): 1, **{("watch_up", each): 0 for each in WATCHES}},
    "WatchDown": {("watch_up", W): 0, ("watch_age_seconds", W): 900},
    "WatchSilent": {("watch_age_seconds", W): 900},
    "Relisting": {("relists_total", 'watch="pod-0"'): lambda minute: minute},
    "FallingBehind": OVERDUE,
    "Stopped": OVERDUE | {("replicas", R): 0},
    "Paused": OVERDUE | {("paused", R): 1},
    "Blocked": {("blocked", f'{R},outcome="parked"'): 3},
    "Fight": {
        key: lambda minute: int(minute % 4 > 0) for key in (("fights", R), ("blocked", f'{R},outcome="held"'))
    },
    "CeilingReached": {("ceiling_reached", R): 1, ("awaiting_approval", R): 9},
    "DeadLetters": {("dead_letters", R): 1},
    "DeletionHangs": {("oldest_finalizing_seconds", R): 900},
    "WebhooksRefused": {REFUSED: lambda minute: minute},
}


def promtool(*args):
    done = subprocess.run([binary("promtool"), *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def scraped(*troubles, leaders=(("a", 0, MINUTES),)):
    """Each trouble and each leader comes with its first and last minute."""
    series = []
    for key in dict.fromkeys([*WELL, *(key for trouble, _, _ in troubles for key in trouble)]):
        for pod, first, last in leaders:
            values = ["_"] * first
            for minute in range(first, last + 1):
                found = [each[key] for each, start, end in troubles if key in each and start <= minute <= end]
                value = found[-1] if found else WELL.get(key, "_")
                values.append(str(value(minute) if callable(value) else value))
            name = f'kubereactor_{key[0]}{{instance="{pod}",{key[1]}}}'
            series.append({"series": name, "values": " ".join([*values, "stale"])})
    return series


@pytest.fixture
def expect(tmp_path):
    def check(series, firing, **more):
        """`firing` has, by minute, every alert that fires. Each must fire once."""
        queries = [
            {
                "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": f"{minute}m",
                "exp_samples": [
                    {"labels": f'{{alertname="Kubereactor{each}"}}', "value": 1} for each in names
                ],
            }
            for minute, names in firing.items()
        ]
        test = {"interval": "1m", "input_series": series, "promql_expr_test": queries, **more}
        (tmp_path / "test.yaml").write_text(
            yaml.safe_dump({"rule_files": [str(RULES_FILE)], "tests": [test]})
        )
        promtool("test", "rules", tmp_path / "test.yaml")

    return check


@pytest.mark.slow
def test_the_rules_are_valid():
    promtool("check", "rules", RULES_FILE)


@pytest.mark.parametrize("alert", RULES)
def test_a_trouble_raises_its_own_alert_alone_until_it_ends(expect, alert):
    expect(scraped((TROUBLES[alert], 5, 30)), {4: [], 30: [alert], MINUTES: []})


@pytest.mark.parametrize(
    "alert", [name for name, rule in RULES.items() if "for" in rule and name != "WebhooksRefused"]
)
def test_a_moment_of_trouble_raises_nothing(expect, alert):
    expect(scraped((TROUBLES[alert], 5, 6)), {minute: [] for minute in range(25)})


@pytest.mark.parametrize("alert", sorted(RULES.keys() - {"NoBridge", "WebhooksRefused"}))
def test_a_failover_resolves_no_alert_that_is_still_true(expect, alert):
    series = scraped((TROUBLES[alert], 0, 40), leaders=(("a", 0, 25), ("b", 27, MINUTES)))
    expect(series, {minute: [alert] for minute in range(24, 41)})


def test_alerts_last_while_no_bridge_leads_and_end_once_one_finds_the_reactor_gone(expect):
    series = scraped((TROUBLES["DeadLetters"], 0, 10), leaders=(("a", 0, 10), ("b", 50, MINUTES)))
    series = [each for each in series if not ('"b"' in each["series"] and R in each["series"])]
    expect(series, {49: ["DeadLetters", "NoBridge"], 50: []})


def test_an_api_outage_is_one_alert_also_across_a_failover_and_while_work_catches_up(expect):
    catching_up = {key: value for key, value in API_OUTAGE.items() if key[0] != "api_up"}
    series = scraped((API_OUTAGE, 5, 45), (catching_up, 4, 47), leaders=(("a", 0, 25), ("b", 27, MINUTES)))
    expect(series, {minute: ["ApiServerDown"] * (7 <= minute <= 45) for minute in range(MINUTES)})


def test_an_api_outage_resolves_no_earlier_alert(expect):
    earlier = ["WatchDown", "Blocked", "FallingBehind", "DeletionHangs", "DeadLetters"]
    series = scraped(*((TROUBLES[each], 0, MINUTES) for each in earlier), (API_OUTAGE, 20, 50))
    expect(series, {19: earlier, 21: earlier, 50: [*earlier, "ApiServerDown"], 51: earlier})


@pytest.mark.parametrize(
    "state",
    [
        {("awaiting_approval", R): 50},
        {("paused", R): 1, ("backlog", R): 1, ("oldest_waiting_seconds", R): 500},
        {("replicas", R): 0},
        TROUBLES["Stopped"] | TROUBLES["Blocked"] | TROUBLES["DeadLetters"] | {("replaced", R): 1},
        {("webhook_requests_total", 'hook="",status="401"'): lambda minute: minute},
    ],
    ids=["approval", "a short pause", "scaled to zero", "a replaced dry run", "strangers at the gateway"],
)
def test_what_status_calls_healthy_raises_nothing(expect, state):
    expect(scraped((state, 0, MINUTES)), {MINUTES: []})


def test_a_reactor_that_keeps_crashing_is_behind(expect):
    crashing = OVERDUE | {("replicas", R): lambda minute: int(minute % 6 == 0)}
    expect(scraped((crashing, 0, MINUTES)), {minute: ["FallingBehind"] for minute in range(10, 30)})


@pytest.mark.parametrize("series", [REFUSED, ("webhooks_refused_total", 'hook="web/in"')])
def test_the_first_refused_webhook_counts(expect, series):
    expect(scraped(({series: 1}, 10, MINUTES)), {13: ["WebhooksRefused"], 20: []})


@pytest.mark.parametrize("docs", ["", "/repository/"])
def test_an_alert_names_things_as_status_does_and_links_to_the_runbook(expect, docs):
    def shown(alert, labels, summary):
        link = f"{docs}docs/runbook.md#kubereactor{alert.lower()}"
        found = {
            "exp_labels": dict(re.findall(r'(\w+)="(.*?)"', labels)) | RULES[alert]["labels"],
            "exp_annotations": {"summary": summary, "runbook_url": link},
        }
        return {"eval_time": "30m", "alertname": f"Kubereactor{alert}", "exp_alerts": [found]}

    expect(
        scraped((TROUBLES["Stopped"] | TROUBLES["Relisting"], 0, MINUTES)),
        {},
        external_labels={"kubereactor_docs": docs} if docs else {},
        alert_rule_test=[
            shown("Stopped", R, "r (dry run) is stopped, and has work that is due."),
            shown("Relisting", W, "The watch of Pod v1 in team-0 keeps listing everything again."),
        ],
    )


@pytest.mark.parametrize("alert", RULES)
def test_each_link_leads_to_the_alerts_heading(alert):
    link = RULES[alert]["annotations"]["runbook_url"].removeprefix("{{ $externalLabels.kubereactor_docs }}")
    page, _, anchor = link.partition("#")
    headings = re.findall(r"^#+ (.+)$", (ROOT / page).read_text(), re.MULTILINE)
    assert [each for each in headings if each.lower() == anchor] == [f"Kubereactor{alert}"]
