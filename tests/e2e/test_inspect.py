"""`inspect` answers "why is this client blocked?", and the datapath agrees with it."""

import re
import time

import pytest

from lab.datagrams import Sink
from lab.variants import both_ways
from lab.waiting import wait_until

RULES = """
    [rule web]
    port = 80
    limit = 3/h

    [rule login]
    port = 80
    path = /login
    limit = 1/day

    [rule api]
    port = 8080
    key = header:X-API-Key
    limit = 1/h

    [plan paid]
    rule = api
    members = hunter2, 198.51.100.9
    limit = 2/h
"""


def buckets(report):
    return {bucket["rule"]["name"]: bucket for bucket in report["buckets"]}


def verdict(report):
    return report["state"], report["rule"], report["retry-after"]


def about(seconds):
    return pytest.approx(seconds, abs=30)


@both_ways
def test_it_names_the_rule_with_the_longest_wait(net, nginx, limiter):
    limiter.attach(rules=RULES)
    assert verdict(limiter.json("inspect", net.address())) == ("admitted", None, 0)
    assert net.statuses(2, "/login") + net.statuses(3) == [200, 429, 200, 200, 429]

    report = limiter.json("inspect", net.address())
    assert verdict(report) == ("limited", "login", about(net.get("/login").retry_after))
    assert {name: (bucket["remaining"], bucket["passed"], bucket["refused"])
            for name, bucket in buckets(report).items()} == {
        "web": (0, 3, 1), "login": (0, 1, 1), "api": (1, 0, 0)}
    text = limiter.command("inspect", net.address()).stdout
    assert text.startswith(f"{net.address()} is limited by rule login.\nIt gets in again in ")
    assert "path /login" in text and re.search(r"0 of 3 left, the next in (19|20)m", text)


def test_the_client_gets_in_when_it_says(net, nginx, limiter):
    limiter.attach("--port 80 --limit 1/2s")
    assert net.get().status == 200
    time.sleep(limiter.json("inspect", net.address())["retry-after"])
    assert net.get().status == 200


def test_a_flooding_client_is_limited_though_its_bucket_refills_all_the_time(net, limiter):
    limiter.attach("--port 53/udp --limit 500/s")
    sink = Sink(net)

    def is_limited_with_some_left():
        sink.send(1000)
        report = limiter.json("inspect", net.address())
        return verdict(report) == ("limited", "default", 1) and report["buckets"][0]["remaining"]

    wait_until(is_limited_with_some_left, "inspect to call it limited")


def test_a_key_is_read_from_standard_input_and_shown_as_its_digest(net, nginx, limiter):
    limiter.attach(rules=RULES)
    assert net.statuses(3, port=8080, headers={"X-API-Key": "hunter2"}) == [200, 200, 429]
    text = limiter.command("inspect -", input="hunter2\n").stdout
    assert "is limited by rule api" in text and "in plan paid, at 2/h" in text
    assert "hunter2" not in text and "rule web" not in text
    digest = limiter.json("top")["clients"][0]["client"]
    assert text.startswith(digest)
    assert verdict(limiter.json("inspect", digest)) == ("limited", "api", about(1800))

    refused = limiter.command("inspect hunter2", check=False)
    assert refused.returncode == 2 and "hunter2" not in refused.stderr


def test_a_key_that_has_a_plan_through_its_address_is_found(net, nginx, limiter):
    limiter.attach(rules=RULES)
    assert net.statuses(3, port=8080, client=9, headers={"X-API-Key": "k"}) == [200, 200, 429]
    text = limiter.command("inspect -", input="k\n").stdout
    assert "is limited by rule api" in text and "in plan paid" in text


def test_it_shows_each_entry_that_covers_a_client_and_which_wins(net, limiter):
    limiter.attach(rules=RULES, settings="deny = 198.51.100.0/28\ntrusted-proxies = 192.0.2.1")
    limiter.command("ban 198.51.100.0/24 --for 1h")
    limiter.command("allow 198.51.100.2")
    reports = limiter.json("inspect 198.51.100.1 198.51.100.2 198.51.100.99 192.0.2.1")
    assert {report["client"]: verdict(report) for report in reports} == {
        "198.51.100.1": ("denied", None, None), "198.51.100.2": ("allowed", None, 0),
        "198.51.100.99": ("banned", None, about(3600)), "192.0.2.1": ("trusted-proxy", None, 0)}
    text = limiter.command("inspect 198.51.100.2").stdout
    for line in ("deny 198.51.100.0/28, from the file\n", "allow 198.51.100.2, from a command\n",
                 "ban 198.51.100.0/24, from a command, ends in "):
        assert line in text


@both_ways
def test_it_counts_down_to_an_automatic_ban_and_then_shows_it(net, nginx, limiter):
    limiter.attach("--port 80 --limit 1/min --ban-after 3/h --ban-for 1h")
    assert net.statuses(2) == [200, 429]
    assert limiter.json("inspect", net.address())["buckets"][0]["refusals-before-ban"] == 2
    assert net.statuses(2) == [429, 429]
    assert limiter.json("inspect", net.address())["state"] == "limited"
    net.get()
    assert verdict(limiter.json("inspect", net.address())) == ("banned", "default", about(3600))
    assert limiter.json("top")["clients"][0]["state"] == "banned"


def test_a_prefix_shows_the_clients_inside_it_longest_wait_first(net, limiter):
    limiter.attach("--port 53/udp --limit 2/h")
    sink = Sink(net)
    for client in range(1, 26):
        sink.send(3 if client == 20 else 1, client=client)
    sink.expect(28, of=2, client=200)
    report = limiter.json("inspect 198.51.100.0/25")
    assert (report["state"], report["left-out"]) == ("partly-limited", 5)
    assert report["buckets"][0]["client"] == net.address(20)
    assert limiter.json("inspect 198.51.100.0/28")["state"] == "admitted"


def test_dry_runs_open_connections_and_a_limit_of_zero(net, nginx, limiter):
    limiter.attach("--port 80 --limit 1/h --action log")
    held = net.connect()
    assert held.statuses(2) == [200, 200]
    text = limiter.command("inspect", net.address()).stdout
    assert "is not limited now" in text and "a dry run" in text

    limiter.command("set open --port 8080 --count open-connections --limit 1")
    assert net.connect(8080).request().status == 200
    assert "when a connection closes" in limiter.command("inspect", net.address()).stdout

    limiter.command("set shut --port 53/udp --limit 0/s")
    assert verdict(limiter.json("inspect", net.address())) == ("limited", "shut", None)
