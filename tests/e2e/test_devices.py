"""The same verdicts and replies on every kind of device."""

import contextlib
import fcntl
import os
import select
import struct
import threading

import pytest

from lab.client import Connection
from lab.datagrams import Sink
from lab.network import (CLIENT_NETWORKS, SERVER_LINK, add_veth, bring_up, link_address,
                         route_via)
from lab.packets import DOT1AD, DOT1Q, UDP, Path
from lab.variants import both_ways, each_family

RULES = """
    [rule connections]
    port = 8080
    count = connections
    limit = 2/h
    [rule requests]
    port = 80
    limit = 2/h
    [rule packets]
    port = 53/udp
    limit = 2/h
"""
NEW_LINK = 4
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


def use_link(net, link):
    net.server_address = link_address(net.family, link, 1)
    route_via(net.server, link, 2, CLIENT_NETWORKS)


def connect_by(net, device, link=NEW_LINK):
    """Moves the test's traffic to the devices that have this name on both hosts."""
    bring_up(link, (net.server, device), (net.client, device))
    use_link(net, link)


def assert_limits_hold(net, client=1):
    assert net.statuses(3, port=8080, client=client) == [200, 200, 429]
    assert net.connect(client=client).statuses(4) == [200, 200, 429, 429]
    sink = Sink(net)
    sink.expect(2, of=5, client=client)
    sink.socket.close()


def answered_connection(net, client):
    connection = net.connect(client=client)
    assert connection.statuses(3) == [200, 200, 429]
    return connection


def assert_detach_resets(net, limiter, connections):
    assert limiter.command("detach").stderr == ""
    for connection in connections:
        with pytest.raises(ConnectionResetError):
            connection.read(1)
    assert not net.server.run("ss", "-Htn", "state", "established", "sport = 80").stdout


@pytest.fixture
def tun(net):
    """A tun0 on each host, and a thread that carries packets between them."""
    ends = []
    for host in (net.server, net.client):
        with host.entered():
            ends.append(os.open("/dev/net/tun", os.O_RDWR))
        fcntl.ioctl(ends[-1], TUNSETIFF, struct.pack("16sH22x", b"tun0", IFF_TUN | IFF_NO_PI))
    done = threading.Event()

    def carry():
        while not done.is_set():
            for end in select.select(ends, [], [], 0.05)[0]:
                # Writing fails until the other device is up.
                with contextlib.suppress(OSError):
                    os.write(ends[1 - ends.index(end)], os.read(end, 1 << 16))

    carrier = threading.Thread(target=carry)
    carrier.start()
    yield "tun0"
    done.set()
    carrier.join()
    for end in ends:
        os.close(end)


def test_on_veth_the_default_mode_is_tc_and_leaves_offloads_on(net, limiter):
    def features():
        return [host.run("ethtool", "--show-features", "eth0").stdout
                for host in (net.server, net.client)]

    before = features()
    limiter.attach(rules=RULES)
    assert features() == before
    assert "xdp" not in net.server.ip("link show eth0")
    assert "tc" in limiter.command("status").stdout.lower().split()


@each_family
def test_a_device_with_no_ethernet_header(net, nginx, limiter, tun):
    connect_by(net, tun)
    limiter.interfaces = tun
    limiter.run(rules=RULES)
    assert_limits_hold(net)
    assert_detach_resets(net, limiter, [answered_connection(net, client=9)])


@each_family
def test_loopback(net, nginx, limiter):
    limiter.interfaces = "lo"
    limiter.run(rules=RULES)
    net.client = net.server
    net.server_address = "127.0.0.1" if net.family == 4 else "::1"
    assert_limits_hold(net, client=net.server_address)
    assert nginx.connections() == 3
    with Connection(net.server.socket(), ("127.0.0.1", 9429)) as unnamed:
        assert unnamed.statuses(3, "/metrics") == [200] * 3


@both_ways
def test_a_client_on_two_links_has_one_budget(net, nginx, limiter):
    net.join(NEW_LINK, net.server, "eth1", net.client, "eth1")
    limiter.interfaces = "eth0, eth1"
    limiter.run(rules=RULES)
    for status in (200, 429):
        for link in (SERVER_LINK, NEW_LINK):
            use_link(net, link)
            assert [net.get(port=port).status for port in (80, 8080)] == [status] * 2


def test_a_packet_that_crosses_two_guarded_devices_is_charged_once(net, nginx, limiter):
    add_veth(net.server, "port0", net.client, "br0")
    net.server.ip("link add br0 type bridge", "link set port0 master br0 up")
    connect_by(net, "br0")
    limiter.interfaces = "port0, br0"
    limiter.run(rules=RULES)
    assert_limits_hold(net)


@both_ways
def test_tagged_and_untagged_frames_share_a_verdict(net, limiter, wire):
    limiter.attach(rules=RULES)
    path = Path(net.address(), net.server_address)
    for tags in ([(DOT1Q, 10)], [(DOT1AD, 20), (DOT1Q, 10)], []) * 2:
        wire.send(path.ip(UDP, path.udp(4000, 53)), tags=tags)
    Sink(net).expect(0, of=1)
    assert limiter.decisions("packets") == {"pass": 2, "drop": 5}


@both_ways
@pytest.mark.old_kernel_only
def test_replies_keep_their_vlan_and_qinq_tags(net, nginx, limiter):
    for host in (net.server, net.client):
        host.ip("link add link eth0 name vlan type vlan id 10",
                "link add link eth0 name outer up type vlan protocol 802.1ad id 20",
                "link add link outer name qinq type vlan id 30")
    limiter.run(rules=RULES)
    answered = []
    for link, device in enumerate(("vlan", "qinq"), NEW_LINK):
        connect_by(net, device, link)
        assert_limits_hold(net, client=link)
        answered.append(answered_connection(net, client=10 + link))
    assert_detach_resets(net, limiter, answered)


@pytest.mark.old_kernel_only
def test_a_bond(net, nginx, limiter):
    for member in ("member0", "member1"):
        add_veth(net.server, member, net.client, member)
    for host in (net.server, net.client):
        host.ip("link add bond0 type bond mode balance-xor xmit_hash_policy layer3+4",
                "link set member0 master bond0", "link set member1 master bond0")
    connect_by(net, "bond0")
    limiter.interfaces = "bond0"
    limiter.run(rules=RULES)
    assert_limits_hold(net)


@pytest.mark.old_kernel_only
@pytest.mark.parametrize("family", [6])
def test_wireguard(net, nginx, limiter):
    keys = [net.server.run("wg", "genkey").stdout for _ in range(2)]
    for end, host in enumerate((net.server, net.client)):
        peer = host.run("wg", "pubkey", input=keys[1 - end]).stdout.strip()
        host.ip("link add wg0 type wireguard")
        host.run("wg", "set", "wg0", "listen-port", 51820, "private-key", "/proc/self/fd/0",
                 "peer", peer, "allowed-ips", "0.0.0.0/0,::/0",
                 "endpoint", f"{link_address(4, SERVER_LINK, 2 - end)}:51820", input=keys[end])
    connect_by(net, "wg0")
    limiter.interfaces = "wg0"
    limiter.run(rules=RULES)
    assert_limits_hold(net)
