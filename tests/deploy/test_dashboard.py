"""The dashboard's queries and the alert rules, on a real Prometheus that scrapes real processes.

Grafana does not run here, so `filled` stands in for its variables.
"""

import contextlib
import itertools
import json
import re
import time
import urllib.parse
import urllib.request

import pytest
import yaml

from bus.sandbox import NatsServer, Process, binary, free_port, wait_until
from tests.deploy.generated import DEPLOY
from tests.deploy.test_alerts import MINUTES, RULES_FILE, TROUBLES, R, promtool, scraped
from tests.gateway.sending import BEARER, SECRET, post
from tests.rig import Rig, wait_for_log

DASHBOARD = json.loads((DEPLOY / "chart/files/dashboard.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"] if panel["type"] != "row"}
TARGETS = [target for panel in PANELS.values() for target in panel["targets"]]
RULES = yaml.safe_load(RULES_FILE.read_text())["groups"][0]["rules"]
_, REACTOR = DASHBOARD["templating"]["list"]
PODS = ("bridge-a", "bridge-b", "probe-a", "probe-b", "dry-run", "gateway")


def filled(query, reactor=REACTOR["allValue"]):
    return re.sub(r"\$__(rate_interval|range)\b", "10m", query).replace("$reactor", reactor)


def worded(title, value):
    """What a panel shows for a value."""
    mappings = PANELS[title]["fieldConfig"]["defaults"].get("mappings")
    return mappings[0]["options"][str(value)]["text"] if mappings else value


class Prometheus(Process):
    def __init__(self, folder, ports):
        self.address = f"127.0.0.1:{free_port()}"
        targets = [{"targets": [f"127.0.0.1:{port}"], "labels": {"pod": pod}} for pod, port in ports.items()]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(RULES_FILE)],
            "scrape_configs": [{"job_name": "kubereactor", "static_configs": targets}],
        }
        (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
        flags = [f"--config.file={folder}/prometheus.yaml", f"--storage.tsdb.path={folder}/tsdb"]
        super().__init__(
            [binary("prometheus"), *flags, f"--web.listen-address={self.address}"], folder / "prometheus.log"
        )

    def get(self, path, **parameters):
        url = f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as answer:
            return json.load(answer)["data"]

    def query(self, query, **parameters):
        return self.get("query", query=query, **parameters)["result"]

    def has(self, query):
        with contextlib.suppress(OSError):
            return self.query(query)

    def numbers(self, query):
        """Without NaN, which is what a quantile of no increase gives."""
        return [each for each in self.query(query) if each["value"][1] != "NaN"]

    def panel(self, title, **variables):
        """By legend, or the one value of a panel that has none."""
        [target] = PANELS[title]["targets"]
        shown = {}
        for each in self.query(filled(target["expr"], **variables)):
            legend = target.get("legendFormat", "").replace("{{", "{").replace("}}", "}")
            shown[legend.format(**each["metric"])] = worded(title, round(float(each["value"][1])))
        return shown.get("", shown)

    def shows(self, wanted, **variables):
        def found():
            return {title: self.panel(title, **variables) for title in wanted}

        with contextlib.suppress(TimeoutError):
            wait_until(lambda: found() == wanted, "the panels", 60)
            return
        assert found() == wanted

    def unknown_in(self, query, legend=""):
        """Metrics, labels and values that no series has. To PromQL, none of these is an error."""
        unknown, labels = [], set()
        for metric, matchers in re.findall(r"(kubereactor[_:]\w+)(?:\{(.*?)\})?", query):
            series = [each["metric"] for each in self.query(metric)]
            labels.update(*series)
            unknown += [] if series else [metric]
            for label, values in re.findall(r'(\w+)[=!~]+"(.*?)"', matchers):
                unknown += [
                    f"{label}={value}"
                    for value in values.split("|")
                    if not any(label in each and re.fullmatch(value, each[label]) for each in series)
                ]
        for names in re.findall(r"\b(?:by|on|without|group_left) \((.*?)\)", query):
            unknown += [name for name in re.findall(r"\w+", names) if name not in labels]
        results = self.query(query) if legend else []
        return unknown + [
            name
            for name in re.findall(r"\{\{(\w+)\}\}", legend)
            if not any(name in each["metric"] for each in results)
        ]


@pytest.fixture(scope="module")
def prometheus(sandbox, tmp_path_factory):
    """Two bridges, a gateway, and a reactor with two replicas and a dry run, after a little of everything."""
    folder, hooks = tmp_path_factory.mktemp("dashboard"), ("127.0.0.1", free_port())
    ports = {pod: free_port() for pod in PODS}
    listen = {pod: {"KUBEREACTOR_LISTEN": f"127.0.0.1:{port}"} for pod, port in ports.items()}
    (secrets := folder / "secrets").mkdir()
    (secrets / "web.in").write_text(SECRET)
    with NatsServer(folder) as nats, Rig(sandbox, nats, folder) as rig:
        rig.processes.append(server := Prometheus(folder, ports))
        server.start()
        # On a busy machine, a short lease would change the leader at any moment.
        rig.env |= {"KUBEREACTOR_LEASE": "10", "KUBEREACTOR_DESTRUCTIVE_PER_HOUR": "2"}
        for pod in ("bridge-a", "bridge-b"):
            rig.bridge(**listen[pod])
        for pod in ("probe-a", "probe-b"):
            rig.probe(**listen[pod])
        rig.probe("--dry-run", **listen["dry-run"])
        env = listen["gateway"] | {"KUBEREACTOR_GATEWAY_SECRETS": str(secrets)}
        gateway = rig.spawn("gateway", "--listen", "{}:{}".format(*hooks), env=env)
        for message in ("taking webhooks", "connected to NATS"):
            wait_for_log(gateway, message)
        # A counter must be scraped at zero for its increase to be seen.
        for query in ("count(up == 1) == 6", "count(count by (pod) (kubereactor_writes_total)) == 3"):
            wait_until(lambda query=query: server.has(query), query, 90)
        for name in "abc":
            rig.create(name)
            rig.create(f"ends-{name}", destroy=name)
            rig.create(f"bad-{name}", reject="no")
        # A histogram cannot start at zero, so only what follows its first scrape has a rate.
        timed = 'kubereactor_event_to_done_duration_seconds_count{reactor="probe_dry-run"}'
        wait_until(lambda: server.has(timed), timed, 90)
        rig.create("later")
        assert post(hooks, "web/in").status == 202
        assert post(hooks, "web/in", headers={}).status == 401
        assert post(hooks, "web/in", b"{", BEARER | {"Content-Type": "application/json"}).status == 400
        yield server


@pytest.mark.slow
def test_each_thing_counts_once(prometheus):
    prometheus.shows(
        {
            "Bridge": "Leading",
            "NATS": "Has room",
            "API server": "Answers",
            "Watches down": 0,
            "State": {"probe": "Running", "probe (dry run)": "Running"},
            "Replicas": {"probe": 2, "probe (dry run)": 1},
            "Dead letters": 6,
            "Dead letters by reactor": {"probe": 3, "probe (dry run)": 3},
            "Awaiting approval": 1,
            "Ceilings reached": 1,
            "Destructive writes in this time range": 2,
        }
    )


@pytest.mark.slow
def test_the_reactor_variable_lists_and_selects(prometheus):
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", REACTOR["query"]).groups()
    prometheus.shows({"Dead letters": 3, "Replicas": {"probe": 2}}, reactor="probe")
    prometheus.shows({"Dead letters": 6}, reactor="(probe|probe_dry-run)")
    assert prometheus.get(f"label/{label}/values", **{"match[]": metric}) == ["probe", "probe_dry-run"]
    assert prometheus.panel("Dead letters", reactor="another") == {}


@pytest.mark.slow
@pytest.mark.parametrize("title", PANELS)
def test_a_panel_has_data_and_had_none_before_the_first_scrape(prometheus, title):
    for target in PANELS[title]["targets"]:
        query, legend = filled(target["expr"]), target.get("legendFormat", "")
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not prometheus.unknown_in(query, legend) and prometheus.numbers(query), title)  # noqa: B023
        assert prometheus.unknown_in(query, legend) == []
        assert prometheus.numbers(query)
        assert prometheus.query(query, time=time.time() - 3600) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("title", "right", "wrong", "unknown"),
    [
        ("State", "late_timers", "late_timer", "kubereactor_late_timer"),
        ("Outcomes", "by (outcome)", "by (result)", "result"),
        ("Outcomes", "{{outcome}}", "{{reactor}}", "reactor"),
        ("API errors", "status!=", "code!=", "code=2xx"),
        ("Failures", "failed|", "failure|", "outcome=failure"),
    ],
)
def test_a_misspelling_is_found_though_the_query_has_data(prometheus, title, right, wrong, unknown):
    [target] = PANELS[title]["targets"]
    query, legend = (filled(target[key]).replace(right, wrong) for key in ("expr", "legendFormat"))
    wait_until(lambda: prometheus.query(query), title)
    assert unknown in prometheus.unknown_in(query, legend)


@pytest.mark.slow
def test_the_rules_load_and_name_what_exists(prometheus):
    for alert in ("DeadLetters", "CeilingReached"):
        wait_until(lambda alert=alert: prometheus.query(f'ALERTS{{alertname="Kubereactor{alert}"}}'), alert)
    [group] = prometheus.get("rules")["groups"]
    assert [each["health"] for each in group["rules"]] == ["ok"] * len(RULES)
    unknown = {name for rule in RULES for name in prometheus.unknown_in(rule["expr"])}
    # This one has a series only during an outage.
    assert unknown == {"kubereactor:outage"}


def test_trouble_shows_once_while_two_bridges_have_the_gauges(tmp_path):
    """As for a moment in a failover. The series are made up, since real work is late only after minutes."""
    stopped, named = TROUBLES["Stopped"], '{title="r (dry run)"}'
    cases = [
        (TROUBLES["NoBridge"], "Bridge", "{}", "None leads"),
        (TROUBLES["NatsFull"], "NATS", "{}", "Full"),
        (TROUBLES["ApiServerDown"], "API server", "{}", "Down"),
        (TROUBLES["WatchDown"], "Watches down", "{}", 1),
        (TROUBLES["DeadLetters"], "Dead letters", "{}", 1),
        (TROUBLES["CeilingReached"], "Awaiting approval", "{}", 9),
        (TROUBLES["Blocked"], "Blocked objects", named, 3),
        ({("backlog", R): 3}, "State", named, "Running"),
        ({("replicas", R): 0}, "State", named, "Idle"),
        (TROUBLES["Blocked"], "State", named, "Blocked"),
        (TROUBLES["FallingBehind"], "State", named, "Behind"),
        ({("late_timers", R): 2}, "State", named, "Behind"),
        (stopped, "State", named, "Stopped"),
        (stopped | TROUBLES["Paused"], "State", named, "Paused"),
        (stopped | {("replaced", R): 1}, "State", named, "Replaced"),
    ]
    checks = [
        {
            "expr": filled(PANELS[title]["targets"][0]["expr"], "r_dry-run"),
            "eval_time": f"{minute}m",
            "exp_samples": [
                {"labels": labels, "value": next(n for n in itertools.count() if worded(title, n) == shown)}
            ],
        }
        for minute, (_, title, labels, shown) in enumerate(cases)
    ]
    troubles = [(case[0], minute, minute) for minute, case in enumerate(cases)]
    series = scraped(*troubles, leaders=(("a", 0, MINUTES), ("b", 0, MINUTES)))
    test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
    (tmp_path / "test.yaml").write_text(json.dumps({"tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yaml")


def test_no_query_needs_a_recording_rule():
    assert [each["expr"] for each in TARGETS if "kubereactor:" in each["expr"]] == []


@pytest.mark.parametrize("title", [title for title, panel in PANELS.items() if panel["type"] == "stat"])
def test_a_figure_without_data_does_not_look_healthy(title):
    """Grafana shows a range query's last value however old, and "No data" in the first threshold's colour."""
    assert all(target["instant"] for target in PANELS[title]["targets"])
    assert PANELS[title]["fieldConfig"]["defaults"]["thresholds"]["steps"][0]["color"] == "text"


def test_panels_have_their_own_ids_and_places_and_use_the_chosen_data_source():
    cells = [
        (at["x"] + x, at["y"] + y)
        for at in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for x, y in itertools.product(range(at["w"]), range(at["h"]))
    ]
    assert sorted(cells) == list(itertools.product(range(24), range(len(cells) // 24)))
    assert len({panel["id"] for panel in DASHBOARD["panels"]}) == len(DASHBOARD["panels"])
    assert {each["datasource"]["uid"] for each in (REACTOR, *PANELS.values())} == {"${datasource}"}
