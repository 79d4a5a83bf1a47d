"""`count = packets` and `count = bytes`: floods, and the traffic beside them."""

import ipaddress
import json
import socket
import time
import urllib.parse

import pytest

from lab.application import digest, payload
from lab.client import Connection
from lab.datagrams import Sink
from lab.network import SERVER_LINK, link_address
from lab.packets import UDP, Path
from lab.variants import both_ways, each_family, each_mode, everywhere
from lab.waiting import wait_until

DNS = "--port 53/udp"
UDP_SEGMENT = 103


@everywhere
def test_a_flood_is_cut_to_the_limit_and_nothing_else_is_touched(net, limiter):
    limited, other = Sink(net), Sink(net, 54)
    limiter.attach(f"{DNS} --limit 20/day")
    limited.expect(1, of=1)
    limited.expect(19, of=2000)
    limited.expect(20, of=30, client=2)
    other.expect(100, of=100)
    assert limiter.decisions() == {"pass": 40, "drop": 1991}


@pytest.mark.parametrize("mode", ["xdp"])
def test_in_xdp_mode_a_flood_never_reaches_the_stack(net, limiter):
    limiter.attach(f"{DNS} --limit 0/s")
    Sink(net).expect(0, of=100)
    statistics = net.server.run("ethtool", "--statistics", "eth0").stdout.splitlines()
    assert sum(int(line.split()[1]) for line in statistics if "xdp_drops" in line) == 100


@both_ways
def test_a_byte_limit_counts_bytes(net, limiter):
    limiter.attach(f"{DNS} --limit 11000B/day")
    Sink(net).expect(10, of=50, data=bytes(1000))


@each_family
def test_a_packet_that_stands_for_many_is_charged_for_each(net, limiter):
    sink = Sink(net)
    limiter.attach(f"{DNS} --limit 40/day")
    sender = net.client_socket(socket.SOCK_DGRAM)
    sender.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, 100)
    for _ in range(5):
        sender.sendto(bytes(20 * 100), (net.server_address, 53))
    assert len(sink.take(40)) == 40
    assert limiter.decisions() == {"pass": 40, "drop": 60}


def test_a_burst_smaller_than_one_packet_does_not_starve_a_flow(net, app, limiter):
    limiter.attach("--port 80 --limit 10MB/s --burst 500")
    assert net.get("/", method="POST", body=payload(8000)).body == digest(payload(8000))


@both_ways
def test_pings_are_limited(net, limiter):
    limiter.attach("--port icmp --limit 3/h")
    pings = net.client.run("ping", "-n", "-c", "10", "-i", "0.01", "-W", "1", "-I", net.address(),
                           net.server_address)
    assert " 3 received" in pings.stdout


@pytest.mark.parametrize("family", [6])
def test_a_thousand_addresses_in_one_64_share_a_bucket(net, limiter):
    sink = Sink(net)
    limiter.attach(f"{DNS} --limit 10/h")
    sink.expect(1, of=1)
    for host in range(1000):
        sink.send(1, client=f"2001:db8:c:1:{host:x}::{host + 1:x}")
    assert len(sink.take(9)) == 9
    sink.expect(10, of=20, client=2)


def test_a_prefix_or_a_global_key_widens_the_client(net, limiter):
    by_prefix, by_nothing = Sink(net), Sink(net, 54)
    limiter.attach(f"{DNS} --limit 4/h --ipv4-prefix 28")
    limiter.command("set all --port 54/udp --limit 4/h --key global")
    for client, from_prefix, from_global in ((1, 3, 3), (15, 1, 1), (16, 3, 0)):
        by_prefix.expect(from_prefix, of=3, client=client)
        by_nothing.expect(from_global, of=3, client=client)


def test_a_client_at_twice_its_rate_gets_its_rate(net, limiter):
    sink = Sink(net)
    limiter.attach(f"{DNS} --limit 100/s --burst 300")
    sink.expect(1, of=1, client=2)
    before_first = time.monotonic()
    sink.send(1)
    after_first = time.monotonic()
    sink.send(300)
    for _ in range(200):
        sink.send(1)
        time.sleep(0.005)
    before_last = time.monotonic()
    sink.send(300)
    admitted = len(sink.take(300)) - 300
    assert 100 * (before_last - after_first) - 5 <= admitted
    assert admitted <= 100 * (time.monotonic() - before_first)


def test_extreme_limits_are_exact(net, limiter):
    sink = Sink(net)
    limiter.attach(f"{DNS} --limit 1/day")
    sink.expect(1, of=50)
    limiter.command("set default --limit 1/day --burst 1000")
    sink.expect(1000, of=1100, client=2)
    limiter.command("set default --limit 1000000000/s --burst 1000000000")
    sink.expect(1100, of=1100, client=3)
    assert limiter.command("set default --limit", f"{10**30}/s", check=False).returncode == 2
    sink.expect(100, of=100, client=3)


@both_ways
def test_a_later_fragment_is_never_read_as_ports(net, limiter, wire):
    limited, other = Sink(net), Sink(net, 54)
    limiter.attach(f"{DNS} --limit 2/h")
    path = Path(net.address(), net.server_address)
    like_headers = path.udp(53, 53) * 20
    for identity in range(1, 6):
        wire.send(*path.fragments(UDP, path.udp(4000, 54, like_headers), 16, identity))
    assert other.take(5) == [like_headers] * 5
    for identity in range(6, 11):
        wire.send(*path.fragments(UDP, path.udp(4000, 53, bytes(100)), 16, identity))
    assert len(limited.take(2)) == 2


@both_ways
def test_replies_to_the_hosts_own_datagrams_are_not_charged(net, limiter):
    limiter.attach("--port any --limit 0/s")
    resolver = net.client.socket(net.socket_family, socket.SOCK_DGRAM)
    resolver.bind((link_address(net.family, SERVER_LINK, 2), 53))
    asker = net.server.socket(net.socket_family, socket.SOCK_DGRAM)
    asker.sendto(b"question", resolver.getsockname())
    resolver.sendto(b"answer", resolver.recvfrom(100)[1])
    assert asker.recv(100) == b"answer"
    Sink(net).expect(0, of=5)


@each_mode
def test_forged_sources_free_no_offender_and_keep_out_no_newcomer(net, limiter, wire):
    sink = Sink(net)
    limiter.attach(rules="[rule dns]\nport = 53/udp\nlimit = 5/h", settings="max-clients = 2048")
    limiter.command("ban", net.address(2))

    def datagram(source, data):
        path = Path(str(source), net.server_address)
        return path.ip(UDP, path.udp(4000, 53, data))

    offender, banned, honest = (datagram(net.address(n), b"%d" % n) for n in (1, 2, 3))
    wire.send(*[offender] * 10)
    for n in range(20480):
        wire.send(datagram(ipaddress.ip_address("198.18.0.0") + n, b"forged"))
        if n % 100 == 0:
            wire.send(offender, banned)
    wire.send(honest, honest, honest)
    arrived = sink.take(8)
    assert [arrived.count(b"%d" % n) for n in (1, 2, 3)] == [5, 0, 3]
    assert limiter.metrics().total("xdp429_bucket_inserts_total") > 2048


def test_prometheus_scrapes_the_decisions(net, nginx, limiter, folder):
    limiter.run("--port 80 --count connections --limit 1/h")
    limiter.command(f"set dns {DNS} --limit 5/h")
    assert net.statuses(3) == [200, 429, 429]
    Sink(net).expect(5, of=50)

    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [{
        "job_name": "xdp429", "scrape_interval": "1s",
        "static_configs": [{"targets": ["127.0.0.1:9429"]}]}]}))
    net.server.spawn("prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data",
                     "--web.listen-address=127.0.0.1:9090", "--log.level=warn",
                     "--scrape.discovery-reload-interval=100ms", cwd=folder)

    def scraped():
        query = urllib.parse.urlencode({"query": "xdp429_decisions_total > 0"})
        try:
            with Connection(net.server.socket(), ("127.0.0.1", 9090)) as prometheus:
                answer = prometheus.request(f"/api/v1/query?{query}")
        except ConnectionRefusedError:
            return None
        return answer.status == 200 and answer.json()["data"]["result"]

    series = wait_until(scraped, "Prometheus to scrape", timeout=60)
    assert {(each["metric"]["rule"], each["metric"]["verdict"], each["value"][1])
            for each in series} == {("default", "pass", "1"), ("default", "reject", "2"),
                                    ("dns", "pass", "5"), ("dns", "drop", "45")}
