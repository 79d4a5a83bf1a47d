"""What the first release pinned and saved opens whole in this one."""

import json
import socket

import pytest

from lab.client import request_bytes
from lab.limiter import BINARY, ROOT
from lab.variants import both_ways
from lab.waiting import wait_until

RELEASED = ROOT / "build" / "released" / "build" / "xdp429"
RULES = """
[rule web]
port = 80
key = header:X-Key
limit = 3/h

[plan paid]
rule = web
limit = 5/h

[rule dns]
port = 53/udp
limit = 4/h
"""

# The bytes of each map's values, in version 1 of the pinned state.
RECORD_SIZES = {
    "bans": 24, "blobs": 4, "configs": 2413088, "control": 67928, "cpus": 295168, "crowd": 4194304,
    "decisions": 65632, "diverts": 104, "events": 0, "fleet": 1114160, "flows": 864,
    "handshakes": 28, "kept_buckets": 72, "known_clients": 4, "listeners": 8, "markers": 262144,
    "meter_logs": 1024,
    "proven_buckets": 72, "sightings": 1966080, "span_blocks": 192, "spare_flows": 848,
    "spent_meters": 16, "unproven_buckets": 72,
}


def test_pinned_records_have_the_sizes_of_their_version(net, limiter):
    def size(pin):
        shown = net.server.run("bpftool", "-j", "map", "show", "pinned", pin)
        return json.loads(shown.stdout)["bytes_value"]

    limiter.attach(rules=RULES)
    assert {pin.name: size(pin) for pin in (limiter.pins / "maps").iterdir()} == RECORD_SIZES


def begin_on_the_release(net, limiter):
    limiter.binary = RELEASED
    limiter.attach(rules=RULES)
    limiter.command("join paid -", input="member\n")
    limiter.command(f"ban {net.address(2)} --for 1h")


def stored(limiter):
    return limiter.command("rules").stdout, limiter.command("lists").stdout.count("\n")


def send_queries(net, limiter, count):
    """Returns the rule's counts, once it has seen them all."""
    expected = sum(limiter.decisions("dns").values()) + count
    with net.client_socket(socket.SOCK_DGRAM) as sender:
        for _ in range(count):
            sender.sendto(b"query", (net.server_address, 53))
    wait_until(lambda: sum(limiter.decisions("dns").values()) == expected, "the queries")
    return limiter.decisions("dns")


@pytest.mark.upgrade
@both_ways
def test_an_upgrade_in_place_keeps_balances_counts_and_connections(net, app, limiter):
    begin_on_the_release(net, limiter)
    before = stored(limiter)
    member = {"X-Key": "member"}
    answered, mid_head = net.connect(), net.connect()
    assert answered.statuses(4) == [200, 200, 200, 429]
    head = request_bytes("/", headers=member)
    mid_head.send(head[:-8])
    assert send_queries(net, limiter, 50) == {"pass": 4, "drop": 46}

    limiter.binary = BINARY
    assert stored(limiter) == before
    limiter.attach(rules=RULES)
    assert stored(limiter) == before
    assert mid_head.exchange(head[-8:]).status == 200
    assert answered.statuses(1) == [429]
    assert answered.statuses(5, headers=member) == [200] * 4 + [429]
    assert send_queries(net, limiter, 50) == {"pass": 4, "drop": 96}
    buckets = limiter.json("inspect", net.address())["buckets"]
    assert [each["refused"] for each in buckets if each["rule"]["name"] == "dns"] == [96]


@pytest.mark.upgrade
def test_what_the_release_saved_is_restored(net, app, limiter):
    begin_on_the_release(net, limiter)
    before = stored(limiter)
    limiter.command("detach")
    limiter.binary = BINARY
    limiter.attach(rules=RULES)
    assert stored(limiter) == before
    assert net.statuses(6, headers={"X-Key": "member"}) == [200] * 5 + [429]
