"""The alert rules and the dashboard, against a real Prometheus that scrapes a real run."""

import json
import math
import re
import struct
import subprocess

from lab.datagrams import Sink
from lab.limiter import ROOT
from lab.prometheus import ALERTS, TARGET, Prometheus
from lab.waiting import wait_until

DASHBOARD = json.loads((ROOT / "packaging" / "grafana" / "dashboard.json").read_text())
VARIABLES = {"$instance": TARGET, "$rule": "(web|dns)", "$__rate_interval": "1m", "$__range": "1h"}
QUIET_ALERT = "Xdp429QuietClientThrottled"
RULES = """
    [rule web]
    port = 80
    limit = 3/h

    [rule dns]
    port = 53/udp
    limit = 1/h
"""


def expand(query):
    return re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], query)


def age_buckets(limiter, table, seconds):
    """Makes their clients that much longer known, which spares the test the wait."""
    pin = limiter.pins / "maps" / table
    for entry in json.loads(limiter.host.run("bpftool", "-j", "map", "dump", "pinned", pin).stdout):
        value = bytes(int(byte, 16) for byte in entry["value"])
        born = entry["formatted"]["value"]["born"]
        aged = value.replace(struct.pack("I", born), struct.pack("I", max(born - seconds, 1)))
        limiter.host.run("bpftool", "map", "update", "pinned", pin, "key", *entry["key"],
                         "value", *aged)


def test_the_alert_rules_pass_their_own_tests_and_each_has_one():
    tests = ALERTS.with_name("alerts_test.yml")
    subprocess.run(["promtool", "test", "rules", tests], check=True)
    names = set(re.findall(r"alert: (\w+)", ALERTS.read_text()))
    assert names == set(re.findall(r"Xdp429\w+", tests.read_text()))
    assert names == set(re.findall(r"Xdp429\w+", (ROOT / "docs" / "watching.md").read_text()))


def test_the_alert_rules_name_only_series_that_exist(limiter):
    limiter.attach(rules=RULES.replace("3/h", "3/h\n    action = log"))
    samples = limiter.metrics().samples
    for name, matchers in re.findall(r"(xdp429_\w+)(?:\{(.*?)\})?", ALERTS.read_text()):
        patterns = re.findall(r'(\w+)=~?"(.*?)"', matchers)
        assert any(each == name and all(re.fullmatch(text, labels[key]) for key, text in patterns)
                   for each, labels, _ in samples), (name, matchers)


def test_a_quiet_client_raises_the_alert_and_is_named_while_a_flood_fills_the_top_list(
        net, nginx, limiter, folder):
    limiter.run("--port 80 --limit 3/h --ban-after 5/h --ban-for 1h")
    prometheus = Prometheus(net.server, folder / "prometheus")
    quiet = net.connect(client=1)
    assert quiet.request().status == 200
    age_buckets(limiter, "proven_buckets", 600)

    def flood(clients):
        for client in clients:
            assert net.connect(client=client).statuses(9)[3:] == [429] * 6

    flood(range(2, 20))
    wait_until(lambda: prometheus.query("xdp429_clients_limited_total == 18"), "a scrape")
    assert QUIET_ALERT not in prometheus.alerts()
    flood(range(20, 250))
    assert quiet.statuses(3) == [200, 200, 429]

    alert = wait_until(lambda: prometheus.alerts().get(QUIET_ALERT), "the alert")
    assert (alert["rule"], alert["alertstate"]) == ("default", "firing")
    exported = {labels["client"] for _, labels, _ in limiter.scrape().samples if "client" in labels}
    assert len(exported) == 10 and net.address(1) not in exported
    assert limiter.scrape().total("xdp429_events_skipped_total") > 0
    assert wait_until(lambda: re.findall(r"quiet_limited client=(\S+)", limiter.log()),
                      "the log to name it") == [net.address(1)]


def test_every_query_of_the_dashboard_has_an_answer_and_outages_raise_alerts(
        net, nginx, limiter, folder):
    limiter.run(rules=RULES, settings=f"deny = {net.address(9)}")
    prometheus = Prometheus(net.server, folder / "prometheus")
    sink = Sink(net)
    for refused in (2, 7):
        net.statuses(5)
        sink.send(5, client=2)
        sink.send(5, client=9)
        wait_until(lambda: prometheus.query(f'xdp429_decisions_total{{rule="web"}} == {refused}'),
                   "a scrape")

    # On a busy machine a scrape can time out, so ask about the moment of one that did not.
    (_, moment), = wait_until(lambda: prometheus.query("timestamp(xdp429_build_info)"), "a scrape")
    peaks = {}
    for panel in DASHBOARD["panels"]:
        for target in panel["targets"]:
            answer = prometheus.query(expand(target["expr"]), moment)
            assert answer and all(math.isfinite(value) for _, value in answer), target
            for label in re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]):
                assert all(label in labels for labels, _ in answer), target
            peaks[panel["title"]] = max(peaks.get(panel["title"], 0), *(v for _, v in answer))
    assert {title for title, peak in peaks.items() if not peak} == {
        "Quiet clients limited", "Unguarded interfaces", "Agents down", "Responder load",
        "Decision endpoint", "Leaky buckets' queue"}
    assert peaks["Clients"] == 2

    choices = {}
    for variable in DASHBOARD["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        choices[label] = prometheus.ask(f"label/{label}/values", {"match[]": expand(series)})
    assert choices == {"instance": [TARGET], "rule": ["dns", "web"]}

    wait_until(lambda: not prometheus.alerts(), "all to be well")
    net.server.ip("link delete eth0")
    wait_until(lambda: "Xdp429Detached" in prometheus.alerts(), "the interface to be missed")
    limiter.kill()
    wait_until(lambda: "Xdp429AgentDown" in prometheus.alerts(), "the agent to be missed")
