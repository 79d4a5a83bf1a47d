"""`count = connections`: who is admitted, and what the others get."""

import concurrent.futures
import time

import pytest

from lab import conditions
from lab.application import digest, payload
from lab.client import Connection, request_bytes
from lab.network import SERVER_LINK, link_address
from lab.nginx import Nginx
from lab.packets import ACK, SYN, TCP, Path
from lab.raw_client import unowned_address
from lab.variants import both_ways, each_mode, everywhere
from lab.waiting import PATIENCE

WEB = "--port 80 --count connections"


def rule(name, limit, port="80", more=""):
    return f"[rule {name}]\nport = {port}\ncount = connections\nlimit = {limit}\n{more}\n"


@everywhere
def test_the_eleventh_connection_gets_a_429_and_nginx_never_sees_it(net, nginx, limiter):
    limiter.run(f"{WEB} --limit 10/min")
    assert net.statuses(10) == [200] * 10

    refusal = net.get("/eleventh")
    wait = refusal.retry_after
    assert refusal.head.startswith(b"HTTP/1.1 429 Too Many Requests\r\n")
    assert refusal.head.count(b"\r\nDate: ") == 1
    assert 1 <= wait <= 6
    assert refusal.headers["ratelimit-limit"] == "10"
    assert refusal.headers["ratelimit-remaining"] == "0"
    assert refusal.headers["cache-control"] == "no-store"
    assert refusal.json() == {
        "code": "RATE_LIMITED", "message": f"Too many requests. Retry in {wait} s.",
        "rule": "default", "scope": "per-ip", "limit": 10, "window": "1m", "retry_after": wait}

    assert nginx.connections() == 10
    assert net.get(client=2).status == 200
    assert limiter.decisions() == {"pass": 11, "reject": 1}


def test_waiting_retry_after_gets_the_client_in(net, nginx, limiter):
    limiter.run(f"{WEB} --limit 1/2s")
    assert net.get().status == 200
    time.sleep(net.get().retry_after)
    assert net.get().status == 200


@both_ways
def test_a_published_container_port_is_answered_and_dropped(net, limiter, folder):
    nginx = Nginx(conditions.publish_container(net), folder / "nginx", ports=[8080])
    limiter.run(f"{WEB} --limit 2/h")
    assert net.statuses(4) == [200, 200, 429, 429]
    limiter.command("set default --action drop")
    assert net.is_dropped()
    assert net.get(client=2).status == 200
    assert nginx.connections() == 3


def test_the_429_needs_no_hole_in_the_firewall(net, nginx, limiter):
    conditions.deny_by_default(net.server)
    net.server.nft("add rule inet firewall input iifname eth0 tcp dport 80 accept")
    limiter.run(f"{WEB} --limit 1/h")
    assert net.statuses(2) == [200, 429]


@both_ways
def test_ports_that_cannot_carry_a_429_are_reset(net, limiter):
    limiter.run(rules=rule("mail", "1/h", "25/tcp") + rule("tls", "1/h", "443"))
    for port in (25, 443):
        net.server_socket(port)
        net.connect(port)
        with pytest.raises(ConnectionRefusedError):
            net.connect(port)


def test_a_dry_run_counts_and_refuses_nothing(net, nginx, limiter):
    limiter.run(f"{WEB} --limit 2/h --action log")
    assert net.statuses(5) == [200] * 5
    assert limiter.decisions() == {"pass": 2, "would_limit": 3}


@each_mode
@pytest.mark.parametrize("action", ["reject", "drop"])
def test_a_retransmitted_syn_is_not_a_new_connection(net, nginx, limiter, wire, action):
    limiter.attach(f"{WEB} --limit 2/h --action {action}")
    path = Path(unowned_address(4, 1), net.server_address)
    for source_port in (4000, 4000, 4000, 4001, 4001):
        wire.send(path.ip(TCP, path.tcp(source_port, 80, seq=source_port)))
    assert any(each.port == 4001 and each.flags == SYN | ACK for each in wire.segments(PATIENCE))
    assert limiter.decisions() == {"pass": 2}


@both_ways
def test_no_fragment_or_option_carries_a_syn_past_a_rule_or_a_ban(net, limiter, wire):
    limiter.attach("--port 25/tcp --limit 0/s --action drop")
    banned, limited = (Path(unowned_address(net.family, n), net.server_address) for n in (1, 2))
    limiter.command("ban", banned.source)
    for path, port in ((banned, 26), (limited, 25)):
        net.server_socket(port)
        syn = path.tcp(4000, port, data=bytes(40))
        wire.send(*(path.ip_with_options(TCP, syn, count) for count in (1, 3, 10)))
        for cut in (8, 16, 24):
            wire.send(*path.fragments(TCP, syn, cut, identity=cut))
            wire.send(*reversed(path.fragments(TCP, syn, cut, identity=cut + 1)))
    assert not list(wire.segments())

    wire.send(limited.ip_with_options(TCP, limited.tcp(4000, 26)))
    assert next(wire.segments(PATIENCE)).flags == SYN | ACK


@both_ways
def test_an_admitted_transfer_loses_nothing_while_its_client_is_refused(net, app, limiter):
    limiter.run(f"{WEB} --limit 1/h")
    body = payload(2_000_000)
    upload = request_bytes("/", "POST", body=body)
    admitted = net.connect()
    admitted.send(upload[:1_000_000])
    assert net.statuses(3) == [429] * 3
    assert admitted.exchange(upload[1_000_000:]).body == digest(body)
    assert admitted.request("/download/2000000").body == body
    assert limiter.decisions() == {"pass": 1, "reject": 3}


@both_ways
@pytest.mark.parametrize("count", ["connections", "packets"])
def test_replies_to_the_hosts_own_connections_are_not_charged(net, limiter, folder, count):
    Nginx(net.client, folder / "elsewhere")
    limiter.attach(f"--port any --count {count} --limit 1/h")
    elsewhere = (link_address(net.family, SERVER_LINK, 2), 80)
    for _ in range(3):
        with Connection(net.server.socket(net.socket_family), elsewhere) as outgoing:
            assert outgoing.statuses(3) == [200] * 3
    assert limiter.decisions() == {}


@each_mode
def test_with_the_agent_dead_the_limit_holds_and_the_rest_flows(net, nginx, limiter):
    limiter.run(f"{WEB} --limit 2/h")
    assert net.get().status == 200
    limiter.kill()
    assert net.get().status == 200
    assert net.curl("--fail", "--max-time", "0.5", net.url("/over"), check=False).returncode != 0
    assert net.get(client=2).status == 200
    assert net.get(port=8080).status == 200
    assert nginx.connections() == 4


def test_every_matching_rule_must_admit_and_a_refusal_is_charged_to_none(net, nginx, limiter):
    limiter.run(rules=rule("both", "4/day", "80, 8080") + rule("narrow", "2/h"))
    assert net.statuses(5) == [200, 200, 429, 429, 429]
    assert net.get().retry_after <= 1800
    assert net.statuses(3, port=8080) == [200, 200, 429]
    assert net.get().retry_after > 21000


def test_a_rule_with_an_address_leaves_other_addresses_alone(net, nginx, limiter):
    net.server.ip("address add 10.42.1.3/24 dev eth0")
    limiter.run(f"{WEB} --limit 1/h --address 10.42.1.3")
    assert net.statuses(3) == [200] * 3
    net.server_address = "10.42.1.3"
    assert net.statuses(2) == [200, 429]


def test_256_rules_each_keep_their_own_limit(net, limiter):
    limiter.attach(rules="".join(rule(f"r{n}", f"{n % 3 + 1}/h", f"{1000 + n}/tcp")
                                 for n in range(256)))
    for n in (0, 1, 128, 255):
        net.server_socket(1000 + n)
        for _ in range(n % 3 + 1):
            net.connect(1000 + n)
        with pytest.raises(ConnectionRefusedError):
            net.connect(1000 + n)


def test_an_idle_client_may_open_connections_in_parallel(net, nginx, limiter):
    limiter.run(f"{WEB} --limit 30/s")
    with concurrent.futures.ThreadPoolExecutor(5) as pool:
        assert list(pool.map(lambda _: net.get().status, range(5))) == [200] * 5


def test_a_reload_keeps_balances_and_applies_a_new_limit_at_once(net, nginx, limiter):
    web, api = rule("web", "2/h"), rule("api", "3/h", "8080")
    limiter.run(rules=web + api)
    assert net.statuses(3) == [200, 200, 429]
    assert net.get(port=8080).status == 200

    limiter.reload(api + web)
    assert net.get().status == 429
    assert net.statuses(3, port=8080) == [200, 200, 429]

    limiter.reload(rule("api", "1/h", "8080") + rule("web", "1000000/s"))
    assert net.get().status == 200
    assert net.statuses(2, port=8080, client=2) == [200, 429]
