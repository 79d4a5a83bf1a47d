"""The decision endpoint, asked directly."""

import os
import socket
import time

import pytest

from lab.client import Connection, request_bytes
from lab.endpoint import ENDPOINT, connect_to_endpoint
from lab.network import CONTAINER_LINK, add_veth, bring_up, link_address
from lab.waiting import wait_until

SITE = "[rule site]\nport = 443\ncount = requests\nlimit = 2/h\n"
TOKENS = "[rule tokens]\nport = none\ncount = requests\nlimit = 1000/h\n"


@pytest.fixture
def endpoint(net):
    return lambda: connect_to_endpoint(net.server)


def question(client="192.0.2.1", method="GET", uri="/", host="example.org", path="/request/443",
             more=None):
    return request_bytes(path, host="xdp429", headers={
        "X-Forwarded-For": client, "X-Forwarded-Method": method, "X-Forwarded-Uri": uri,
        "X-Forwarded-Host": host, **(more or {})})


def statuses(connection, count, **asked):
    return [connection.exchange(question(**asked)).status for _ in range(count)]


@pytest.mark.old_kernel
def test_a_proxy_gets_quota_headers_and_then_the_429(limiter, endpoint):
    limiter.run(rules=SITE, settings=ENDPOINT)
    proxy = endpoint()
    replies = [proxy.exchange(question()) for _ in range(3)]
    assert [(reply.status, reply.headers["ratelimit-remaining"]) for reply in replies] == [
        (200, "1"), (200, "0"), (429, "0")]
    assert replies[2].json()["retry_after"] == replies[2].retry_after > 1700
    assert proxy.exchange(question(method="HEAD")).json()["rule"] == "site"
    assert statuses(proxy, 1, client="2001:db8::1") == [200]
    assert limiter.decisions("site") == {"pass": 3, "reject": 2}

    unnamed = proxy.exchange(question(path="/request/8443"))
    assert unnamed.status == 200 and "ratelimit-limit" not in unnamed.headers


def test_no_caller_gets_the_reply_that_was_made_for_another(limiter, endpoint):
    origins = ["https://a.example.org", "https://b.example.org"]
    limiter.run(rules=f"{TOKENS}cors-origins = {', '.join(origins)}\n{SITE.replace('2/h', '0/s')}",
                settings=ENDPOINT)
    caller = endpoint()
    left = [caller.request(f"/rule/tokens?key={cost}&cost={cost}").headers["ratelimit-remaining"]
            for cost in range(1, 300)]
    assert left == [str(1000 - cost) for cost in range(1, 300)]
    for origin in origins * 2:
        reply = caller.request("/rule/tokens?key=299&cost=900", headers={"Origin": origin})
        assert reply.headers["access-control-allow-origin"] == origin
    for kind in ("text/html", "application/json") * 2:
        reply = caller.exchange(question(more={"Accept": kind}))
        assert reply.headers["content-type"].startswith(kind)


def test_a_changed_limit_shows_in_the_very_next_reply(limiter, endpoint):
    limiter.run(rules=TOKENS, settings=ENDPOINT)
    caller = endpoint()
    for limit in (1, 2, 3, 4):
        limiter.command(f"set tokens --limit {limit}/h")
        assert caller.request("/rule/tokens?key=a&cost=0").headers["ratelimit-limit"] == str(limit)


def test_rules_match_and_key_as_they_do_in_the_kernel(limiter, endpoint):
    limiter.run(settings=ENDPOINT,
                rules=f"{SITE}method = POST\nhost = example.org\npath = /login\nkey = cookie:id")
    proxy = endpoint()
    login = {"method": "POST", "uri": "/a/../%6cogin?x", "more": {"Cookie": "a=b; id=1"}}
    assert statuses(proxy, 3, **login) == [200, 200, 429]
    assert statuses(proxy, 1, **login | {"client": "192.0.2.2"}) == [429]
    for other in ({"method": "GET"}, {"uri": "/"}, {"host": "example.net"},
                  {"more": {"Cookie": "id=2"}}):
        assert statuses(proxy, 1, **login | other) == [200]


def test_only_a_trusted_peer_may_name_another_client(limiter, endpoint):
    limiter.run(rules=SITE, settings=f"{ENDPOINT}trusted-proxies = 203.0.113.1\ndeny = 192.0.2.66")
    proxy = endpoint()
    assert [proxy.exchange(question(f"192.0.2.{claim}, 203.0.113.2")).status
            for claim in (1, 2, 3)] == [200, 200, 429]
    assert [proxy.exchange(question(f"192.0.2.{claim}, 203.0.113.1")).status
            for claim in (1, 2, 3, 66)] == [200, 200, 200, 403]


def test_a_request_that_the_kernel_charged_is_not_charged_again(net, nginx, limiter, endpoint):
    limiter.run(rules="[rule site]\nport = 80\nlimit = 2/h", settings=ENDPOINT)
    for remaining in ("1", "0"):
        assert net.get().status == 200
        reply = endpoint().exchange(question(net.address(), path="/request/80"))
        assert (reply.status, reply.headers["ratelimit-remaining"]) == (200, remaining)
    assert net.get().status == 429
    assert limiter.decisions("site") == {"pass": 2, "reject": 1}


def test_plain_and_proxied_requests_spend_from_one_bucket(net, nginx, limiter, endpoint):
    limiter.run(rules=SITE.replace("443", "80, 443"), settings=ENDPOINT)
    assert net.get().status == 200
    assert statuses(endpoint(), 2, client=net.address()) == [200, 429]
    assert net.get().status == 429


def test_an_application_names_a_rule_a_key_and_a_cost(limiter, endpoint):
    def spend(query):
        reply = application.request(f"/rule/tokens?{query}", "POST", body=b"ignored")
        return reply.status, int(reply.headers["ratelimit-remaining"])

    limiter.run(rules=TOKENS, settings=ENDPOINT)
    application = endpoint()
    assert spend("key=acme&cost=0") == (200, 1000)
    assert spend("key=acme&cost=900") == (200, 100)
    assert spend("key=acme&cost=500")[0] == 429
    assert spend("key=%61cme") == (200, 99)
    assert spend("key=other") == spend("client=192.0.2.1") == (200, 999)


def test_an_application_reaches_the_bucket_of_a_header_key(net, nginx, limiter, endpoint):
    limiter.run(rules="[rule api]\nport = 80\nkey = header:X-API-Key\nlimit = 10/h",
                settings=ENDPOINT)
    assert endpoint().request("/rule/api?key=s3cret&cost=9").status == 200
    assert net.statuses(2, headers={"X-API-Key": "s3cret"}) == [200, 429]


def test_a_bad_call_is_told_why_and_spends_nothing(limiter, endpoint):
    limiter.run(rules=SITE + TOKENS, settings=ENDPOINT)
    caller = endpoint()
    for call, status, words in [
            (request_bytes("/"), 404, b"/request/PORT"),
            (request_bytes("/rule/nothing?key=a"), 404, b"no rule"),
            (request_bytes("/rule/tokens"), 400, b"key=VALUE"),
            (request_bytes("/rule/tokens?key=a&cost=-1"), 400, b"whole number"),
            (request_bytes("/rule/tokens?key=a&cots=5"), 400, b"parameters are"),
            (request_bytes("/rule/tokens?key=a&cost=5&cost=0"), 400, b"twice"),
            (request_bytes("/rule/tokens?client=nobody"), 400, b"address"),
            (request_bytes("/refusal/1.2"), 400, b"token"),
            (request_bytes("/request/443"), 400, b"X-Forwarded-For"),
            (question(path="/request/65536"), 400, b"port"),
            (question(client="unknown"), 400, b"address")]:
        reply = caller.exchange(call)
        assert reply.status == status and words in reply.body, call
    assert limiter.decisions("site") == limiter.decisions("tokens") == {}


def test_no_amount_of_padding_gets_silence_which_a_proxy_would_take_for_leave(limiter, endpoint):
    limiter.run(rules=SITE.replace("2/h", "0/s"), settings=ENDPOINT)
    for size in range(20_000, 34_000, 50):
        padding = {"Cookie": "a=" + "b" * size, **{f"X-{n}": "y" for n in range(50)}}
        with endpoint() as proxy:
            assert proxy.exchange(question(more=padding)).status in (429, 431), size


def test_a_leaky_bucket_holds_one_caller_and_no_other(limiter, endpoint):
    limiter.run(rules=SITE.replace("2/h", "1/2s\nburst = 2\nalgorithm = leaky-bucket"),
                settings=ENDPOINT)
    held, other = endpoint(), endpoint()
    started = time.monotonic()
    assert statuses(held, 1) == [200]
    held.send(question())
    assert statuses(other, 1, client="192.0.2.2") == [200]
    assert held.is_silent(0)
    assert held.response().status == 200
    assert time.monotonic() - started > 1.9


def test_only_local_callers_and_trusted_proxies_may_ask(net, limiter):
    def may_ask(unconnected, address):
        try:
            return Connection(unconnected, (address, 9430)).exchange(question()).status == 200
        except (EOFError, ConnectionError):
            return False

    container = net.add_host()
    add_veth(net.server, "port0", container, "eth0")
    net.server.ip("link add bridge0 type bridge", "link set port0 master bridge0 up")
    bring_up(CONTAINER_LINK, (net.server, "bridge0"), (container, "eth0"))
    limiter.run(rules=TOKENS, settings=f"decisions = [::]:9430\ntrusted-proxies = {net.address(2)}")

    assert may_ask(net.server.socket(), net.server_address)
    assert may_ask(container.socket(), link_address(4, CONTAINER_LINK, 1))
    assert may_ask(container.socket(socket.AF_INET6), link_address(6, CONTAINER_LINK, 1))
    assert may_ask(net.client_socket(client=2), net.server_address)
    assert not may_ask(net.client_socket(client=1), net.server_address)
    assert not may_ask(net.client.socket(), net.server_address)


def test_an_address_that_comes_later_is_warned_of_and_then_served(net, limiter):
    limiter.run(rules=SITE, settings="decisions = 172.17.0.1:9430")
    assert "172.17.0.1 is not an address of this host" in limiter.log()
    net.server.ip("address add 172.17.0.1/32 dev lo")
    assert statuses(Connection(net.server.socket(), ("172.17.0.1", 9430)), 1) == [200]


def test_a_unix_socket_is_for_the_group_of_its_folder_and_outlasts_a_crash(net, limiter, folder):
    path = folder / "decisions"
    os.chown(folder, -1, 33)
    limiter.run(rules=SITE, settings=ENDPOINT)
    limiter.reload(SITE, f"decisions = {path}")
    wait_until(lambda: path.exists() and path.stat().st_gid == 33, "the socket")
    assert path.stat().st_mode & 0o777 == 0o660
    limiter.kill()
    limiter.agent()
    assert statuses(Connection(net.server.socket(socket.AF_UNIX), str(path)), 3) == [200, 200, 429]
    assert limiter.stop() == 0 and not path.exists()
