"""The agent's responder: real HTTP, its budgets, and what real clients make of its reply."""

import email.utils
import html
import ipaddress
import socket
import time

import pytest
import urllib3

from lab.client import Connection, request_bytes
from lab.variants import each_family
from lab.waiting import wait_until

WEB = "[rule web]\nport = 80\ncount = connections\n"
REFUSE_ALL = f"{WEB}limit = 0/s\n"
PREFLIGHT = {"Origin": "https://app.example.org", "Access-Control-Request-Method": "PUT"}
SEATS = 512
SEATS_PER_CLIENT = 64


def open_connections(limiter):
    return limiter.scrape().total("xdp429_responder_connections")


@pytest.mark.old_kernel
@each_family
def test_each_kind_of_request_gets_the_whole_reply_and_an_end(net, limiter):
    limiter.run(rules=REFUSE_ALL)
    requests = [request_bytes(), b"GET / HTTP/1.0\r\n\r\n", request_bytes() * 3,
                request_bytes(headers={"Cookie": "a=" + "b" * 20000}),
                request_bytes(headers={"X-Padding": "a" * 50000}),
                request_bytes(method="POST", body=b"small"),
                request_bytes("/", "PUT", {"Expect": "100-continue", "Content-Length": 9})]
    for request in requests:
        with net.connect() as connection:
            reply = connection.exchange(request)
            assert (reply.status, reply.json()["rule"]) == (429, "web"), request[:80]
            assert reply.headers["connection"] == "close"
            assert connection.read_to_end() == b""
    assert limiter.scrape().total("xdp429_responder_replies_total") == len(requests)
    wait_until(lambda: open_connections(limiter) == 0, "the connections to be let go")


def test_a_large_head_that_begins_small_gets_the_reply(net, limiter):
    limiter.run(rules=REFUSE_ALL)
    request = request_bytes(headers={"Cookie": "a=" + "b" * 20000})
    with net.connect() as connection:
        connection.send(request[:100])
        wait_until(lambda: open_connections(limiter) == 1, "the responder to read the start")
        assert connection.exchange(request[100:]).status == 429


def test_head_gets_the_headers_of_get_and_no_body(net, limiter):
    limiter.run(rules=REFUSE_ALL)
    with net.connect() as connection:
        reply = connection.request(method="HEAD")
        assert connection.read_to_end() == b""
    assert int(reply.headers["content-length"]) == len(net.get().body)


def test_a_client_that_closes_its_half_first_still_gets_the_reply(net, limiter):
    limiter.run(rules=REFUSE_ALL)
    with net.connect() as connection:
        connection.send(request_bytes())
        connection.socket.shutdown(socket.SHUT_WR)
        assert connection.response().status == 429


def test_a_client_that_reads_only_after_a_large_upload_gets_the_reply(net, limiter):
    limiter.run(rules=REFUSE_ALL)
    assert net.get(method="POST", body=bytes(50_000_000)).json()["code"] == "RATE_LIMITED"


@pytest.mark.parametrize("family", [6])
def test_a_link_local_client_is_answered(net, limiter):
    limiter.run(rules=REFUSE_ALL)
    rows = (line.split() for line in net.server.proc("if_inet6").splitlines())
    server, = (row[0] for row in rows if row[0].startswith("fe80") and row[5] == "eth0")
    with net.client.entered():
        zone = socket.if_nametoindex("eth0")
    address = (str(ipaddress.IPv6Address(int(server, 16))), 80, 0, zone)
    assert Connection(net.client.socket(socket.AF_INET6), address).request().status == 429


def test_retry_after_is_true_at_the_moment_of_the_reply(net, nginx, limiter):
    limiter.run(rules=f"{WEB}limit = 1/min")
    assert net.get().status == 200
    with net.connect() as slow:
        at_first = net.get().retry_after
        time.sleep(1.1)
        assert slow.request().retry_after < at_first


def test_jitter_only_ever_adds(net, nginx, limiter):
    limiter.run(rules=f"{WEB}limit = 1/h\nretry-jitter = 10m")
    started = time.monotonic()
    assert net.get().status == 200
    waits = {net.get().retry_after for _ in range(20)}
    assert len(waits) > 10
    assert 3600 - (time.monotonic() - started) <= min(waits) and max(waits) <= 4200


def test_a_browser_gets_a_page_and_the_operators_words_stay_text(net, limiter):
    limiter.run(rules=f'{REFUSE_ALL}message = <b>"Slow" down</b>\nheader = X-Help: a: b')
    page = net.get(headers={"Accept": "text/html,application/xhtml+xml,*/*;q=0.8"})
    assert page.headers["content-type"].startswith("text/html")
    assert "<b>" in html.unescape(page.body.decode()) and b"<b>" not in page.body
    assert page.headers["x-help"] == "a: b"
    assert net.get().json()["message"] == '<b>"Slow" down</b>'


def test_a_preflight_succeeds_and_keeps_its_connection_for_the_request(net, limiter):
    limiter.run(rules=f"{REFUSE_ALL}cors-origins = {PREFLIGHT['Origin']}")
    with net.connect() as connection:
        assert connection.request(method="OPTIONS", headers=PREFLIGHT).status == 204
        reply = connection.request(method="PUT", headers={"Origin": PREFLIGHT["Origin"],
                                                          "Cookie": "a=" + "b" * 20000})
    assert reply.status == 429
    assert reply.headers["access-control-allow-origin"] == PREFLIGHT["Origin"]

    stranger = net.get(method="OPTIONS", headers=PREFLIGHT | {"Origin": "https://example.net"})
    assert stranger.status == 429 and "access-control-allow-origin" not in stranger.headers


def test_when_silent_clients_fill_the_responder_the_kernel_answers(net, limiter):
    limiter.run(rules=REFUSE_ALL)
    silent = [net.connect(client=1 + number // 16) for number in range(SEATS)]
    wait_until(lambda: open_connections(limiter) == SEATS, "the responder to fill")
    assert net.get(client=200).status == 429
    metrics = limiter.scrape()
    assert metrics.total("xdp429_responder_overflows_total") == 1
    assert metrics.total("xdp429_responder_replies_total") == 0

    for connection in silent:
        connection.close()
    wait_until(lambda: open_connections(limiter) == 0, "the responder to empty")
    assert net.get(client=200).status == 429
    assert limiter.scrape().total("xdp429_responder_replies_total") == 1


def test_one_client_cannot_hold_many_connections_or_hold_them_long(net, limiter):
    limiter.run(rules=REFUSE_ALL)
    first = net.connect()

    def is_evicted():
        net.connect().send(b"GET / HTTP/1.1\r\n")
        return not first.is_silent(0.03)

    wait_until(is_evicted, "the oldest connection to be ended")
    assert open_connections(limiter) <= SEATS_PER_CLIENT
    wait_until(lambda: open_connections(limiter) == 0, "the rest to time out", 30)
    assert limiter.scrape().total("xdp429_responder_cuts_total", reason="timeout") > 0


@pytest.mark.parametrize("form", ["seconds", "date"])
def test_curl_and_urllib3_recover_unaided(net, nginx, limiter, form):
    limiter.run(rules=f"{WEB}limit = 1/2s\nretry-after = {form}")
    assert net.get().status == 200
    wait = net.get().headers["retry-after"]
    assert wait.isdigit() if form == "seconds" else email.utils.parsedate_to_datetime(wait)

    # With one retry and no backoff of their own, only Retry-After can get them in.
    assert net.curl("--fail", "--retry", 1, net.url()).stdout == "ok\n"
    assert net.get(client=2).status == 200
    with net.client.entered(), urllib3.PoolManager(source_address=(net.address(2), 0)) as pool:
        reply = pool.request("GET", net.url(), retries=urllib3.Retry(total=1))
    assert reply.status == 200
    assert [attempt.status for attempt in reply.retries.history] == [429]
