"""Each kernel table is filled, and does what docs/limits.md says."""

import array
import ctypes
import json
import os
import random

import pytest

from lab.client import request_bytes
from lab.cpus import on_cpu
from lab.datagrams import Sink
from lab.splicing import RULES as SPLICING_RULES
from lab.waiting import wait_until

libbpf = ctypes.CDLL("libbpf.so.1")


def fill(limiter, table):
    """Inserts blank entries until the table is full, or has evicted all that it held."""
    pin = limiter.pins / "maps" / table
    shape = json.loads(limiter.host.run("bpftool", "--json", "map", "show", "pinned", pin).stdout)
    descriptor = libbpf.bpf_obj_get(bytes(pin))

    def insert(count, uses=1):
        keys = array.array("Q", bytes(8 * count * uses))
        distinct = array.array("Q", random.randbytes(8 * count))
        for use in range(uses):
            keys[use::uses] = distinct
        libbpf.bpf_map_update_batch(descriptor, bytes(keys),
                                    bytes(len(keys) * shape["bytes_value"]),
                                    ctypes.byref(ctypes.c_uint32(len(keys))), None)

    if shape["type"] == "lru_hash":
        # Each CPU keeps its newest entries apart, and what is used once evicts only its like.
        for cpu in os.sched_getaffinity(0):
            with on_cpu(cpu):
                insert(256)
        insert(3 * shape["max_entries"], uses=2)
    else:
        insert(shape["max_entries"])
    os.close(descriptor)


def assert_shows_full(limiter, *tables):
    metrics = limiter.metrics()
    for table in tables:
        assert (metrics.total("xdp429_table_entries", table=table)
                >= 0.5 * metrics.total("xdp429_table_capacity", table=table))


def test_an_evicted_client_starts_afresh_unless_it_was_refused(net, app, limiter):
    limiter.attach(rules="[rule web]\nport = 80\nlimit = 2/h\n"
                         "[rule dns]\nport = 53/udp\nlimit = 2/h", settings="max-clients = 1024")
    sink = Sink(net)
    assert net.statuses(2, client=1) == [200, 200]
    assert net.statuses(3, client=2) == [200, 200, 429]
    sink.expect(2, of=2, client=1)
    sink.expect(2, of=3, client=2)
    for table in ("proven_buckets", "unproven_buckets"):
        fill(limiter, table)
        assert_shows_full(limiter, table)
    assert net.statuses(3, client=1) == [200, 200, 429]
    assert net.statuses(1, client=2) == [429]
    sink.expect(2, of=3, client=1)
    sink.expect(0, of=1, client=2)


def test_with_no_kept_bucket_left_members_and_global_rules_are_still_limited(net, nginx, limiter):
    limiter.attach(rules=f"""
        [rule web]
        port = 80
        limit = 1/h
        [plan paid]
        rule = web
        limit = 3/h
        members = {net.address(2)}
        [rule everyone]
        port = 53/udp
        key = global
        limit = 2/h
        [rule open]
        port = 8080
        count = open-connections
        limit = 1
    """)
    fill(limiter, "kept_buckets")
    assert net.connect(client=2).statuses(4) == [200, 200, 200, 429]
    Sink(net).expect(2, of=5)
    uncounted = [net.connect(8080) for _ in range(3)]
    assert [connection.request().status for connection in uncounted] == [200] * 3
    assert limiter.metrics().total("xdp429_bucket_inserts_total", result="failed") >= 5
    assert "kept_buckets holds 262144 of 262144" in limiter.command("status").stdout


def test_a_full_table_of_bans_takes_a_new_one_and_ends_an_old_one(net, app, limiter):
    def earn_ban(client):
        connection = net.connect(client=client)
        assert connection.statuses(2) == [200, 429]
        connection.send(request_bytes())
        wait_until(lambda: net.is_dropped(client=client), "a ban")
        connection.close()

    limiter.attach("--port 80 --limit 1/h --ban-after 1/h --ban-for 1h")
    earn_ban(1)
    fill(limiter, "bans")
    assert_shows_full(limiter, "bans")
    assert net.address(1) not in limiter.command("lists").stdout
    earn_ban(2)


def test_connections_that_lose_their_entries_neither_hang_nor_escape(net, app, limiter):
    limiter.attach(rules=SPLICING_RULES, settings="max-connections = 16")
    connections = [net.connect() for _ in range(20)]
    for connection in connections:
        assert connection.request().status == 200
    fill(limiter, "spare_flows")
    fill(limiter, "handshakes")
    for connection in connections:
        assert connection.request().status == 200
        assert connection.request("/refused").status == 429
    assert "GET /refused" not in app.begun
    assert limiter.decisions("all")["pass"] == 40
    assert limiter.metrics().total("xdp429_flow_overflows_total") >= 4


def test_a_connection_that_is_evicted_twice_in_a_row_does_not_escape(net, app, limiter):
    limiter.attach(rules=SPLICING_RULES, settings="max-connections = 16")
    *_, spare = [net.connect() for _ in range(17)]
    for path, status in (("/", 200), ("/refused", 429)):
        fill(limiter, "spare_flows")
        assert spare.request(path).status == status


def test_a_connection_whose_handshake_was_evicted_is_still_counted(net, app, limiter):
    limiter.attach("--port 80 --limit 2/h")
    net.client.nft("table inet hold { chain out { type filter hook output priority 0;"
                   " tcp flags == ack drop; }; }")
    connection = net.connect()
    fill(limiter, "handshakes")
    assert_shows_full(limiter, "handshakes")
    net.client.nft("delete table inet hold")
    assert connection.statuses(3) == [200, 200, 429]


@pytest.mark.parametrize("agent", [True, False])
def test_a_refused_connection_that_is_evicted_is_reset(net, app, limiter, agent):
    (limiter.run if agent else limiter.attach)("--port 80 --count connections --limit 0/s")
    connection = net.connect()
    fill(limiter, "diverts")
    assert_shows_full(limiter, "diverts")
    with pytest.raises(ConnectionResetError):
        connection.request()
    assert net.get().status == 429
    assert not app.begun


def test_there_is_a_sliding_log_for_every_client_once_a_rule_needs_them(net, limiter):
    def logs(series):
        return limiter.metrics().total(f"xdp429_table_{series}", table="meter_logs")

    limiter.attach("--port 53/udp --limit 3/h --max-clients 10000")
    sink = Sink(net)
    sink.expect(1, of=1)
    assert logs("capacity") < 10000
    limiter.command("set default --algorithm sliding-log")
    sink.expect(1, of=1)
    assert (logs("entries"), logs("capacity")) == (1, 10000)
    fill(limiter, "meter_logs")
    sink.expect(1, of=3)
