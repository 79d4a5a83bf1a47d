"""/metrics, `xdp429 metrics`, and the log."""

import contextlib
import json
import re
import subprocess

import pytest

from lab.limiter import ROOT
from lab.variants import both_ways
from lab.waiting import wait_until

WEB = "[rule web]\nport = 80\ncount = connections\nlimit = 2/h\n"


def series(metrics):
    return [(name, labels) for name, labels, _ in metrics.samples]


@both_ways
def test_a_scrape_tells_what_happened_and_is_clean(net, nginx, limiter, mode):
    limiter.run(rules=WEB, settings=f"deny = {net.address(9)}")
    assert net.statuses(5) == [200, 200, 429, 429, 429]
    assert net.is_dropped(client=9)

    metrics = limiter.scrape()
    subprocess.run(["promtool", "check", "metrics"], input=metrics.text, text=True, check=True)
    assert metrics.decisions("web") == {"pass": 2, "reject": 3}
    assert metrics.total("xdp429_bytes_total", verdict="reject") >= 3 * 40
    assert metrics.total("xdp429_list_drops_total", list="deny") >= 1
    assert metrics.total("xdp429_interface_info", interface="eth0", mode=mode) == 1
    assert metrics.total("xdp429_interface_guarded", interface="eth0") == 1
    assert metrics.total("xdp429_rule_clients", rule="web") == 1
    assert metrics.total("xdp429_table_entries", table="unproven_buckets") == 1
    assert metrics.total("xdp429_clients_limited_total", rule="web") == 1
    assert metrics.total("xdp429_responder_replies_total") == 3
    client = net.address() if net.family == 4 else net.address().replace("::1", "::/64")
    assert metrics.total("xdp429_client_decisions_total", client=client, result="refused") == 3
    assert series(limiter.metrics()) == series(metrics)


def test_the_manual_lists_exactly_the_metrics_that_there_are(limiter):
    limiter.attach(rules=WEB)
    manual = (ROOT / "docs" / "metrics.md").read_text()
    assert (set(re.findall(r"^\| `(xdp429_\w+)", manual, re.MULTILINE)) ==
            set(re.findall(r"# TYPE (\w+)", limiter.metrics().text)))


def test_the_command_needs_no_agent_and_says_that_there_is_none(net, nginx, limiter):
    limiter.run(rules=WEB)
    assert limiter.metrics().total("xdp429_agent_up") == 1
    limiter.kill()
    assert net.get().status == 200
    assert limiter.decisions("web") == {"pass": 1}
    wait_until(lambda: limiter.metrics().total("xdp429_agent_up") == 0, "the agent to be missed")


def test_only_the_most_refused_clients_have_series(net, nginx, limiter):
    limiter.run(rules=WEB)
    for client in range(1, 15):
        net.statuses(2 + client, client=client)
    refused = {labels["client"]: value for _, labels, value in limiter.scrape().samples
               if "client" in labels and labels["result"] == "refused"}
    assert refused == {net.address(client): client for client in range(5, 15)}


def test_a_new_rule_shows_at_once_and_a_reload_moves_the_endpoint(net, limiter):
    def answers(port):
        with contextlib.suppress(ConnectionError, EOFError):
            return limiter.scrape(port)

    limiter.run(rules=WEB)
    limiter.command("set dns --port 53/udp --limit 5/s")
    assert limiter.scrape().total("xdp429_rule_info", rule="dns", unit="packets", limit="5/s") == 1
    limiter.reload(WEB, "metrics = 127.0.0.1:9500")
    wait_until(lambda: answers(9500), "the new port to answer")
    assert not answers(9429)
    limiter.reload(WEB, "metrics = off")
    wait_until(lambda: not answers(9500), "the port to close")


@pytest.mark.parametrize("form", ["text", "json"])
def test_the_log_names_a_client_once_when_it_begins_to_be_limited(net, nginx, limiter, form):
    limiter.run(rules=WEB, settings=f"log-format = {form}")
    net.statuses(6, client=1)
    net.statuses(3, client=2)
    wait_until(lambda: net.address(2) in limiter.log(), "the second client's line")
    line, = (line for line in limiter.log().splitlines() if net.address(1) in line)
    if form == "json":
        assert json.loads(line).items() >= {"event": "limited", "rule": "web", "dry_run": False,
                                            "client": net.address(1)}.items()
    else:
        assert re.fullmatch(rf"\S+Z limited client={net.address(1)} rule=web seconds=1\d\d\d", line)


def test_a_key_appears_only_as_its_digest(net, nginx, limiter):
    limiter.run("--port 80 --key header:X-API-Key --limit 1/h")
    assert net.statuses(2, headers={"X-API-Key": "hunter2"}) == [200, 429]
    digest = wait_until(lambda: re.search(r"key:[0-9a-f]{16}", limiter.log()), "a line").group()
    metrics = limiter.scrape()
    assert metrics.total("xdp429_client_decisions_total", client=digest, result="refused") == 1
    assert "hunter2" not in metrics.text + limiter.log()
