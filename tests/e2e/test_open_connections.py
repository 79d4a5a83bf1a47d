"""`count = open-connections`: the count stays true, whatever becomes of the connections."""

import json
import socket
import struct

import pytest

from lab import conditions
from lab.client import request_bytes
from lab.packets import ACK, RST, SYN, TCP, Path
from lab.raw_client import RawClient, unowned_address
from lab.variants import both_ways
from lab.waiting import wait_until

TWO = "--port 80 --count open-connections --limit 2"
RESET_ON_CLOSE = (socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def hold(net, client=1, **options):
    connection = net.connect(client=client, **options)
    assert connection.request().status == 200
    return connection


def wait_for_count(limiter, address, count):
    def counted():
        bucket = limiter.json("inspect", address)["buckets"][0]
        return bucket["capacity"] - bucket["remaining"]

    wait_until(lambda: counted() == count, f"{count} to be open")


@both_ways
@pytest.mark.parametrize("start", ["run", "attach"])
def test_one_too_many_gets_a_503_until_another_closes(net, app, limiter, start):
    getattr(limiter, start)(TWO)
    first, second = hold(net), hold(net)
    refusal = net.get()
    assert refusal.status == 503 and refusal.retry_after >= 1
    assert len(app.requests) == 2
    hold(net, client=2)
    assert first.statuses(5) + second.statuses(5) == [200] * 10
    first.close()
    wait_for_count(limiter, net.address(), 1)
    hold(net)
    assert net.get().status == 503


def test_opening_while_another_cpu_deletes_the_count_is_admitted_and_counted(net, app, limiter):
    limiter.attach(TWO)
    pin = limiter.pins / "maps" / "kept_buckets"
    with hold(net):
        (entry,) = json.loads(net.server.run("bpftool", "-j", "map", "dump", "pinned", pin).stdout)
    wait_for_count(limiter, net.address(), 0)
    being_deleted = ["0xff"] * 8 + entry["value"][8:]
    net.server.run("bpftool", "map", "update", "pinned", pin, "key", *entry["key"],
                   "value", *being_deleted)
    racer = hold(net)
    net.server.run("bpftool", "map", "delete", "pinned", pin, "key", *entry["key"])
    assert racer.request().status == 200
    hold(net)
    assert net.get().status == 503


def test_a_global_cap_sheds_everyone_but_the_allow_list(net, app, limiter):
    limiter.run(f"{TWO} --key global --allow {net.address(9)}")
    hold(net, client=9)
    hold(net, client=1)
    hold(net, client=2)
    assert net.get(client=3).status == 503
    hold(net, client=9)


def test_on_other_tcp_one_too_many_is_reset(net, limiter):
    listener = net.server_socket(7000)
    limiter.attach("--port 7000/tcp --count open-connections --limit 1")
    net.connect(7000)
    with listener.accept()[0], pytest.raises(ConnectionRefusedError):
        net.connect(7000)


@both_ways
def test_every_way_of_ending_gives_the_place_back_once(net, limiter):
    listener = net.server_socket(80)
    limiter.attach(TWO)
    net.connect()
    with listener.accept()[0]:
        for resets in (False, True):
            for first in (0, 1):
                for unread in (b"", b"x"):
                    ends = [net.connect().socket, listener.accept()[0]]
                    wait_for_count(limiter, net.address(), 2)
                    ends[1 - first].sendall(unread)
                    if resets:
                        ends[first].setsockopt(*RESET_ON_CLOSE)
                    ends[first].close()
                    ends[1 - first].close()
                    wait_for_count(limiter, net.address(), 1)


def test_a_client_that_half_closes_keeps_its_place_until_it_is_answered(net, app, limiter):
    limiter.attach("--port 80 --count open-connections --limit 1")
    waiting = net.connect()
    waiting.send(request_bytes("/held"))
    waiting.socket.shutdown(socket.SHUT_WR)
    wait_until(lambda: app.requests, "the request")
    assert net.get().status == 503
    app.resume.set()
    assert waiting.response().body == b"held"
    wait_for_count(limiter, net.address(), 0)


@both_ways
def test_half_open_handshakes_take_no_place(net, app, limiter, wire):
    limiter.attach(f"{TWO} --key global")
    for number in range(1, 51):
        path = Path(unowned_address(net.family, number), net.server_address)
        wire.send(path.ip(TCP, path.tcp(1000, 80, SYN)),
                  path.ip(TCP, path.tcp(1000, 80, ACK, seq=2, ack=12345)))
    hold(net)
    hold(net)
    assert net.get().status == 503


def test_handshakes_that_overlap_cannot_pass_the_cap_together(net, app, limiter):
    limiter.attach(TWO)
    conditions.drop(net.client, "tcp dport 80 tcp flags != syn", "output")
    connections = [net.connect() for _ in range(5)]
    conditions.stop_dropping(net.client)
    assert [connection.request().status for connection in connections] == [200] * 2 + [503] * 3
    assert len(app.requests) == 2
    wait_for_count(limiter, net.address(), 2)


def test_a_forged_reset_frees_no_place(net, app, limiter, wire):
    limiter.attach(TWO)
    held = [hold(net, source_port=port) for port in (2001, 2002)]
    path = Path(net.address(), net.server_address)
    wire.send(*(path.ip(TCP, path.tcp(2001, 80, flags, seq=n << 26, ack=n << 26))
                for n in range(64) for flags in (RST, RST | ACK, ACK, SYN)))
    assert net.get().status == 503
    assert held[0].request().status == 200


@pytest.mark.parametrize("noticed_by", ["close", "keepalive"])
def test_a_client_that_vanishes_loses_its_place_when_the_server_gives_up(net, limiter, wire,
                                                                         noticed_by):
    listener = net.server_socket(80)
    limiter.attach(TWO)
    address = RawClient(net, wire).path.source
    with listener.accept()[0] as accepted:
        wait_for_count(limiter, address, 1)
        if noticed_by == "keepalive":
            for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT):
                accepted.setsockopt(socket.IPPROTO_TCP, option, 1)
            accepted.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            with pytest.raises(TimeoutError):
                accepted.recv(1)
    wait_for_count(limiter, address, 0)


def test_a_client_that_reboots_is_counted_once(net, app, limiter):
    limiter.attach(TWO)
    before = hold(net, source_port=2001, options=[RESET_ON_CLOSE])
    conditions.drop(net.client, "tcp dport 80", "output")
    before.close()
    conditions.stop_dropping(net.client)
    hold(net, source_port=2001)
    hold(net)
    assert net.get().status == 503


def test_the_count_outlasts_a_crash_an_upgrade_and_a_reload(net, app, limiter):
    rules = "[rule open]\nport = 80\ncount = open-connections\nlimit = {}\n"
    limiter.run(rules=rules.format(2))
    first, second = hold(net), hold(net)
    limiter.kill()
    assert net.get().status == 503
    limiter.attach(rules=rules.format(2))
    limiter.agent()
    assert net.get().status == 503
    limiter.reload(rules.format(1))
    assert first.request().status == second.request().status == 200
    first.close()
    wait_until(lambda: len(app.ended) == 1, "the first to end")
    assert net.get().status == 503
    second.close()
    wait_for_count(limiter, net.address(), 0)
    hold(net)


def test_a_restart_of_the_application_frees_every_place(net, nginx, limiter):
    limiter.attach(TWO)
    hold(net)
    hold(net)
    nginx.process.kill()
    wait_for_count(limiter, net.address(), 0)


@pytest.mark.parametrize("gap", ["detach", "unset", "requests"])
def test_connections_older_than_the_rule_are_counted_and_never_cut(net, app, limiter, gap):
    limiter.attach("--port 80 --limit 100/h" if gap == "requests" else TWO)
    held = [hold(net), hold(net)]
    if gap != "requests":
        limiter.command("detach" if gap == "detach" else "unset default")
    held.append(hold(net))
    limiter.attach(TWO)
    for connection in held:
        assert connection.statuses(3) == [200] * 3
    assert net.get().status == 503
    held.pop().close()
    wait_until(lambda: len(app.ended) == 1, "one to end")
    assert net.get().status == 503
    for connection in held:
        connection.close()
    wait_for_count(limiter, net.address(), 0)
