"""The allow list wins, then the deny list and bans, then the rules."""

import socket
import time

import pytest

from lab.client import request_bytes
from lab.datagrams import Sink
from lab.network import SERVER_LINK, link_address
from lab.packets import UDP, Path
from lab.variants import both_ways, each_mode, everywhere
from lab.waiting import wait_until

DNS = "[rule dns]\nport = 53/udp\nlimit = 2/h\n"
NOTHING_GETS_IN = {"rules": "[rule all]\nport = any\nlimit = 0/s",
                   "settings": "deny = 0.0.0.0/0, ::/0"}


@both_ways
def test_allow_beats_deny_which_beats_the_rules(net, nginx, limiter):
    sink = Sink(net)
    limiter.attach(rules=DNS, settings=f"""
        allow = {net.address(1)}
        deny = 198.51.100.0/30, 2001:db8:c::/62""")
    limiter.command("ban", net.address(1))
    sink.expect(10, of=10, client=1)
    sink.expect(0, of=10, client=3)
    sink.expect(2, of=10, client=4)
    assert limiter.metrics().total("xdp429_list_drops_total") == 10
    assert net.is_dropped(client=3)


@both_ways
def test_a_ban_cuts_open_connections_and_flows_until_it_is_lifted(net, nginx, limiter):
    quic = Sink(net, 443)
    limiter.attach("--port 80 --count connections --limit 10/h")
    connection = net.connect()
    assert connection.request().status == 200
    quic.expect(3, of=3)

    limiter.command("ban", net.address())
    connection.send(request_bytes("/banned"))
    quic.expect(0, of=3)
    assert connection.is_silent()
    assert nginx.requests() == ["GET /"]
    assert net.get(client=2).status == 200

    limiter.command("unban", net.address())
    quic.expect(3, of=3)
    assert connection.response().status == 200


def test_a_timed_ban_ends_with_no_agent_alive(net, limiter):
    sink = Sink(net, 54)
    limiter.attach(rules=DNS)
    started = time.monotonic()
    limiter.command("ban --for 2s", net.address())
    wait_until(lambda: sink.send(1) or sink.take(0), "the ban to end")
    assert time.monotonic() - started >= 1.9


@each_mode
def test_allow_reset_and_set_take_effect_in_the_middle_of_a_flood(net, limiter):
    sink = Sink(net)
    limiter.attach(rules=DNS)
    sink.expect(2, of=100)
    limiter.command("reset", net.address())
    sink.expect(2, of=100)
    limiter.command("allow", net.address())
    sink.expect(100, of=100)
    limiter.command("unallow", net.address())
    sink.expect(0, of=100)
    limiter.command("set dns --limit 10000000/s")
    sink.expect(100, of=100)


@both_ways
def test_allowed_health_checks_pass_when_a_global_limit_is_spent(net, nginx, limiter):
    limiter.run(rules="[rule web]\nport = 80\ncount = connections\nkey = global\nlimit = 2/h",
                settings=f"allow = {net.address(9)}")
    assert [net.get(client=n).status for n in (9, 1, 2, 3, 9, 9)] == [200, 200, 200, 503, 200, 200]


def test_a_published_blocklist_works_as_it_is_and_spares_the_hosts_network(net, limiter):
    sink = Sink(net, 54)
    filler = "".join(f"100.{64 + n % 64}.{n // 64 % 256}.{n // 16384 * 2}\n" for n in range(100000))
    (limiter.folder / "blocklist.txt").write_text(
        f"; A blocklist\r\n# of many lines\r\n\r\n{filler}"
        "198.51.100.9/30 ; SBL1\r\n  198.51.100.20  # one host\r\n10.0.0.0/8\r\n")
    attached = limiter.attach(rules=DNS, settings="deny-file = blocklist.txt")
    assert "10.0.0.0/8" in attached.stderr
    for client, admitted in ((7, 1), (8, 0), (11, 0), (12, 1), (20, 0), (21, 1)):
        sink.expect(admitted, of=1, client=client)
    sink.expect(1, of=1, client=link_address(4, SERVER_LINK, 2))


@everywhere
@pytest.mark.router
def test_the_strictest_rules_leave_neighbours_dhcp_and_path_mtu_working(net, limiter, wire):
    limiter.attach(**NOTHING_GETS_IN)
    Sink(net).expect(0, of=3)

    router = link_address(net.family, SERVER_LINK, 2)
    client_port, server_port = (68, 67) if net.family == 4 else (546, 547)
    dhcp = Sink(net, client_port)
    path = Path(router, net.server_address)
    wire.send(path.ip(UDP, path.udp(server_port, client_port, b"offer")))
    assert dhcp.take(1) == [b"offer"]

    # The router's complaint can only come once each has found the other.
    for host in (net.server, net.router):
        host.ip("neighbour flush dev eth0")
    net.router.ip("link set eth1 mtu 1300")
    sender = net.server.socket(net.socket_family, socket.SOCK_DGRAM)
    sender.sendto(bytes(1400), (net.address(), 9))
    wait_until(lambda: "mtu 1300" in net.server.ip(f"route get {net.address()}"), "the path MTU")


@pytest.mark.parametrize("family, network", [(4, "198.51.100.0/24"), (6, "2001:db8:c::/48")])
def test_a_deny_file_spares_a_network_that_the_host_joins_later(net, limiter, network):
    sink = Sink(net)
    (limiter.folder / "blocklist.txt").write_text(f"{network}\n{net.address(2)}\n")
    limiter.run(rules=DNS, settings="deny-file = blocklist.txt")
    sink.expect(0, of=1)
    net.server.ip(f"address add {net.address(200)} dev eth0")
    wait_until(lambda: len(limiter.json("lists")) == 1, "the entry to go")
    assert f"skipped {network}" in limiter.log()
    sink.expect(1, of=1)
    sink.expect(0, of=1, client=2)
