"""Request limits beside the less common features of TCP and routing."""

import contextlib
import socket
import struct

import pytest

from lab.application import payload
from lab.client import Connection, request_bytes
from lab.network import CONTAINER_LINK, route_via
from lab.nginx import Nginx
from lab.packets import TCP
from lab.raw_client import RawClient
from lab.splicing import RULES, assert_carries_data, spliced_connection
from lab.variants import both_ways
from lab.waiting import wait_until

TCP_FASTOPEN_CONNECT = 30
REFUSED = request_bytes("/refused")


@both_ways
@pytest.mark.router
def test_a_spliced_connection_learns_a_smaller_path_mtu(net, app, limiter):
    limiter.attach(rules=RULES)
    connection = spliced_connection(net)
    assert connection.statuses(200, "/refused") == [429] * 200
    net.router.ip("link set eth1 mtu 1300")
    assert connection.request("/download/5000").body == payload(5000)
    assert "mtu 1300" in net.server.ip(f"route get {net.address()}")


def test_syn_cookies_and_deferred_accept(net, limiter, folder):
    nginx = Nginx(net.server, folder / "nginx", ports=["80 deferred"])
    limiter.attach(rules=RULES)
    for cookies in (0, 2):
        net.server.sysctl("ipv4/tcp_syncookies", cookies)
        connection = net.connect()
        paths = ("/refused", "/", "/refused", "/")
        assert [connection.request(path).status for path in paths] == [429, 200, 429, 200]
    assert nginx.requests() == ["GET /"] * 4


def test_a_request_inside_the_syn_is_counted(net, limiter, folder):
    for host in (net.client, net.server):
        host.sysctl("ipv4/tcp_fastopen", 3)
    nginx = Nginx(net.server, folder / "nginx", ports=["80 fastopen=16"])
    limiter.attach("--port 80 --limit 3/h")
    fast_open = [(socket.IPPROTO_TCP, TCP_FASTOPEN_CONNECT, 1)]
    statuses = [net.connect(options=fast_open).request().status for _ in range(5)]
    assert statuses == [200, 200, 200, 429, 429]
    assert len(nginx.requests()) == 3


def test_an_urgent_byte_does_not_disguise_a_path(net, nginx, limiter):
    limiter.attach(rules=RULES)
    connection = net.connect()
    with contextlib.suppress(ConnectionError):
        connection.send(REFUSED[:8])
        # The stack takes this byte out of the stream that nginx reads.
        connection.socket.send(b"x", socket.MSG_OOB)
        assert connection.is_silent(0.1) or connection.read_to_end(or_reset=True) == b""
        connection.send(REFUSED[8:])
        connection.is_silent()
    assert "GET /refused" not in nginx.requests()


@both_ways
def test_a_request_in_ip_fragments_is_no_way_round(net, nginx, limiter, wire):
    limiter.attach(rules=RULES)
    for cut in (8, 24, 32):
        client = RawClient(net, wire)
        wire.send(*client.path.fragments(TCP, client.segment(0, REFUSED), cut))
        client.listen()
    client = RawClient(net, wire)
    wire.send(client.path.ip_with_options(TCP, client.segment(0, REFUSED)))
    assert client.finish(REFUSED, responses=1) == [429]
    assert nginx.requests() == []


@pytest.mark.router
def test_a_client_with_small_segments_gets_the_429(net, app, limiter):
    net.router.ip("link set eth1 mtu 576")
    limiter.attach(rules=RULES)
    small_segments = [(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)]
    assert_carries_data(spliced_connection(net, options=small_segments))


def test_a_client_that_closes_its_half_at_once_gets_the_429(net, app, limiter):
    limiter.attach(rules=RULES)
    connection = net.connect(options=[(socket.IPPROTO_TCP, socket.TCP_CORK, 1)])
    connection.send(REFUSED)
    connection.socket.shutdown(socket.SHUT_WR)
    assert connection.response().status == 429
    assert connection.read_to_end() == b""


def test_an_admitted_upload_may_wait_for_100_continue(net, app, limiter):
    limiter.attach(rules=RULES)
    connection = spliced_connection(net)
    head = {"Expect": "100-continue", "Content-Length": len(REFUSED)}
    assert connection.request("/echo", "POST", headers=head).status == 100
    assert connection.exchange(REFUSED).body == REFUSED
    assert connection.request("/refused").status == 429


def test_closed_windows_and_keepalive_probes_on_a_spliced_connection(net, app, limiter):
    limiter.attach(rules=RULES)
    connection = spliced_connection(net, options=[
        (socket.SOL_SOCKET, socket.SO_RCVBUF, 4096), (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
        (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 1), (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 1),
        (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 1)])
    assert connection.request("/refused").status == 429
    assert connection.is_silent(2.5)
    assert net.client.counter("TcpExtTCPKeepAlive") > 0

    connection.send(request_bytes("/download/200000"))
    wait_until(lambda: net.server.counter("TcpExtTCPWinProbe"), "a window probe")
    assert connection.response().body == payload(200000)


def test_a_reset_reaches_the_application_and_frees_the_port(net, app, limiter):
    limiter.attach(rules=RULES)
    abortive_close = [(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))]
    for ended, last_path in enumerate(("/", "/refused", "/"), 1):
        with spliced_connection(net, source_port=4000, options=abortive_close) as connection:
            connection.request(last_path)
        wait_until(lambda: len(app.ended) == ended, "the application to see the reset")


def test_the_end_of_the_stream_does_not_end_a_head(net, app, limiter):
    limiter.attach("--port 80 --limit 0/s")
    connection = net.connect()
    connection.send(request_bytes("/smuggled")[:-2])
    connection.socket.shutdown(socket.SHUT_WR)
    with pytest.raises(ConnectionError):
        connection.response()
    wait_until(lambda: app.ended, "the application to let go")
    assert app.begun == []


def test_multipath_tcp_falls_back_and_is_answered(net, limiter):
    listener = net.server.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_MPTCP)
    listener.bind(("", 80))
    listener.listen()
    limiter.attach("--port 80 --limit 0/s")
    client = net.client.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_MPTCP)
    assert Connection(client, (net.server_address, 80)).statuses(3) == [429] * 3
    assert net.server.counter("MPTcpExtMPCapableSYNRX") == 0


def test_responses_that_leave_by_an_unguarded_interface_harm_nobody(net, nginx, limiter):
    net.join(CONTAINER_LINK, net.server, "eth1", net.client, "eth1")
    route_via(net.server, CONTAINER_LINK, 2)
    for host in (net.client, net.server):
        for device in ("all", "eth0", "eth1"):
            host.sysctl(f"ipv4/conf/{device}/rp_filter", 0)
    limiter.attach("--port 80 --limit 1/h")
    assert net.statuses(3) == [200] * 3
    assert "another interface" in limiter.command("status").stdout

    limiter.interfaces = "eth0 eth1"
    limiter.attach("--port 80 --limit 1/h")
    assert net.connect().statuses(3) == [200, 429, 429]
