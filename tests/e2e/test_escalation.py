"""From 429 to a ban, and who still gets in when forged sources have spent a global rule."""

import contextlib
import time

import pytest

from lab.client import request_bytes
from lab.endpoint import connect_to_endpoint
from lab.packets import ACK, PSH, SYN, TCP, Path
from lab.raw_client import unowned_address
from lab.variants import both_ways
from lab.waiting import wait_until

BANNING = "--port 80 --limit 1/h --ban-after 3/h --ban-for 1h"
each_count = pytest.mark.parametrize("count", ["requests", "connections"])


def earn_ban(net, client=1):
    """The refusal that earns the ban may be lost to it."""
    assert net.statuses(4, client=client) == [200, 429, 429, 429]
    with contextlib.suppress(TimeoutError), net.connect(client=client) as last:
        last.send(request_bytes())
        last.is_silent()
    assert net.is_dropped(client=client)


def bans(limiter):
    return [entry["client"] for entry in limiter.json("lists") if entry["source"] == "ban-after"]


def forge_syns(net, wire, count):
    for number in range(count):
        path = Path(unowned_address(net.family, number % 250 + 1), net.server_address)
        wire.send(path.ip(TCP, path.tcp(1024 + number, 80, SYN)))


@both_ways
@each_count
def test_a_client_that_ignores_its_429s_is_dropped_on_that_rules_ports(net, nginx, limiter, count):
    limiter.run(f"{BANNING} --count {count}")
    limiter.command("set other --port 8080 --limit 100/h")
    earn_ban(net)
    assert net.get(port=8080).status == 200
    assert net.get(client=2).status == 200
    metrics = limiter.scrape()
    assert metrics.total("xdp429_bans_total", rule="default") == 1
    assert metrics.total("xdp429_list_drops_total", list="auto_ban") >= 1
    client, = bans(limiter)
    line = f"banned client={client} rule=default seconds=3600"
    wait_until(lambda: line in limiter.log(), "the log to say so")
    limiter.command("unban", net.address())
    assert net.statuses(3) == [429] * 3


@each_count
def test_a_ban_is_earned_and_expires_with_no_agent(net, nginx, limiter, count):
    limiter.attach(f"--port 80 --count {count} --limit 1/h --ban-after 3/h --ban-for 2s")
    started = time.monotonic()
    earn_ban(net)
    wait_until(lambda: not net.is_dropped(), "the ban to end")
    assert time.monotonic() - started >= 2
    assert net.get().status == 429 and bans(limiter) == []


@both_ways
@each_count
@pytest.mark.parametrize("start", ["run", "attach"])
def test_forged_packets_get_nobody_banned(net, nginx, limiter, wire, count, start):
    getattr(limiter, start)(f"{BANNING} --count {count}")
    victim = net.connect(source_port=2000)
    assert victim.request().status == 200
    for source in (net.address(), unowned_address(net.family, 1)):
        path = Path(source, net.server_address)
        for port in range(2000, 2040):
            wire.send(path.ip(TCP, path.tcp(port, 80, SYN, seq=99)), *(
                path.ip(TCP, path.tcp(port, 80, ACK | PSH, 100, guess, request_bytes()))
                for guess in (0, 1, 100, 1 << 31)))
    assert net.get().status == 429
    assert bans(limiter) == []


@pytest.mark.parametrize("flags", [
    "--port 53/udp", "--port 80 --count packets", "--port 22/tcp", "--port 443",
    "--port 80 --count connections --action drop"])
def test_check_refuses_a_ban_where_no_refusal_proves_an_address(limiter, flags):
    result = limiter.command(f"check {flags} --limit 9/s --ban-after 9/s --ban-for 1m", check=False)
    assert result.returncode == 2 and "ban-after" in result.stderr


def test_the_allow_list_is_never_banned_even_by_a_neighbour(net, nginx, limiter):
    limiter.attach(f"{BANNING} --ipv4-prefix 24 --allow {net.address(9)}")
    earn_ban(net)
    assert bans(limiter) == ["198.51.100.0/24"] and net.is_dropped(client=2)
    assert net.statuses(6, client=9) == [200] * 6
    limiter.command("allow", net.address(1))
    assert net.get().status == 200


def test_behind_a_proxy_the_client_is_banned_and_never_the_proxy(net, nginx, limiter):
    limiter.attach(f"{BANNING} --ipv4-prefix 24 --trusted-proxies {net.address(9)}")

    def forwarded(count, client):
        return net.statuses(count, client=9, headers={"X-Forwarded-For": client})

    assert forwarded(7, net.address(1)) == [200, 429, 429, 429, 429, 403, 403]
    assert bans(limiter) == ["198.51.100.0/24"] and net.is_dropped(client=1)
    assert forwarded(1, "192.0.2.1") == [200]
    assert net.statuses(6, client=9) == [200] * 6


def test_refusals_at_the_endpoint_earn_a_ban_in_the_kernel(net, limiter):
    net.server_socket(443)
    limiter.run("--port 443 --count requests --limit 1/h --ban-after 3/h --ban-for 1h"
                " --decisions 127.0.0.1:9430")
    with connect_to_endpoint(net.server) as proxy:
        assert proxy.statuses(6, "/request/443", headers={
            "X-Forwarded-For": net.address(), "X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/",
            "X-Forwarded-Host": "example.org"}) == [200, 429, 429, 429, 429, 403]
    assert net.is_dropped(443) and not net.is_dropped(443, client=2)


def test_a_dry_run_bans_nobody(net, nginx, limiter):
    limiter.attach(f"{BANNING} --action log")
    assert net.statuses(8) == [200] * 8 and bans(limiter) == []


@both_ways
@pytest.mark.parametrize("action", ["reject", "drop"])
def test_known_clients_get_in_when_forged_syns_have_spent_a_global_rule(net, nginx, limiter, wire,
                                                                        action):
    limiter.attach(f"--port 80 --count connections --key global --limit 10/h --action {action}")

    def is_refused(client):
        return net.is_dropped(client=client) if action == "drop" else (
            net.get(client=client).status == 503)

    assert net.get(client=1).status == 200
    forge_syns(net, wire, 100)
    assert is_refused(client=2) and is_refused(client=2)
    assert [limiter.json("inspect", net.address(client))["state"] for client in (1, 2)] == [
        "admitted", "limited"]
    assert net.statuses(9, client=1) == [200] * 9
    assert is_refused(client=1), "real traffic is still held to the limit"


@both_ways
def test_a_known_clients_transfer_goes_on_under_a_spent_global_packet_rule(net, app, limiter, wire):
    limiter.attach("--port 80 --count packets --key global --limit 200/h")
    connection = net.connect()
    assert connection.request().status == 200
    forge_syns(net, wire, 400)
    assert net.is_dropped(client=2)
    assert connection.statuses(5) + net.statuses(2) == [200] * 7
