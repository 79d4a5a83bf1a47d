"""However a request is cut, sent or disguised, it is counted exactly once."""

import struct
import time

import pytest

from lab.application import digest, payload
from lab.client import chunked, request_bytes
from lab.nginx import Nginx
from lab.packets import ACK, FIN, PSH, RST, SYN, TCP, Path
from lab.raw_client import RawClient, unowned_address
from lab.variants import both_ways, each_family

COUNT_ALL = "--port 80 --limit 100000/h"
NO_LOGIN = "--port 80 --path /login --limit 0/s"
LOGIN = request_bytes("/login")
CHUNKED_POST = request_bytes("/", "POST", {"Transfer-Encoding": "chunked"})

HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
HTTP2_GET = b"\x82\x86\x84\x01\x01a"  # GET http://a/, in HPACK
DATA, HEADERS, SETTINGS = 0, 1, 4
END_STREAM, END_HEADERS = 1, 4


def send_in_pieces(connection, *pieces):
    for piece in pieces:
        connection.send(piece)
        time.sleep(0.001)


def test_a_head_split_at_any_byte(net, nginx, limiter):
    limiter.attach(NO_LOGIN)
    limiter.command(f"set all {COUNT_ALL}")
    other = request_bytes("/other")
    admitted = net.connect()
    for cut in range(1, len(LOGIN)):
        send_in_pieces(admitted, other[:cut], other[cut:])
        assert admitted.response().status == 200
        with net.connect() as refused:
            send_in_pieces(refused, LOGIN[:cut], LOGIN[cut:])
            assert refused.response().status == 429, cut
    send_in_pieces(admitted, *(bytes([byte]) for byte in other))
    assert admitted.response().status == 200
    assert limiter.decisions("all") == {"pass": len(LOGIN)}
    assert limiter.decisions() == {"reject": len(LOGIN) - 1}


@both_ways
def test_a_32_kb_head_with_its_key_at_the_end(net, nginx, limiter):
    limiter.attach("--port 80 --key header:X-Key --limit 2/h")
    headers = [(f"X-Padding-{n}", "x" * 1000) for n in range(32)] + [("X-Key", "a")]
    assert [net.get(client=n, headers=headers).status for n in (1, 2, 3)] == [200, 200, 429]
    assert limiter.decisions() == {"pass": 2, "reject": 1}


@both_ways
def test_bodies_that_look_like_requests_are_not_requests(net, app, limiter):
    limiter.attach("--port 80 --limit 5/h")
    connection = net.connect()
    body = LOGIN * 5000
    assert connection.request("/", "POST", body=LOGIN).body == digest(LOGIN)
    assert connection.request("/", "POST", body=body).body == digest(body)
    chunks = [LOGIN, b"0\r\n\r\n" + LOGIN, body, *[b"x"] * 500]
    assert connection.exchange(CHUNKED_POST + chunked(*chunks)).body == digest(b"".join(chunks))
    with_extras = b"3;name=value\r\nabc\r\n0\r\nTrailer: GET / HTTP/1.1\r\n\r\n"
    assert connection.exchange(CHUNKED_POST + with_extras).body == digest(b"abc")
    assert connection.statuses(2) == [200, 429]


def test_empty_lines_and_bare_line_feeds_hide_no_request(net, nginx, limiter):
    limiter.attach(NO_LOGIN)
    for request in (b"\r\n" + LOGIN, b"\n\n\r\n" + LOGIN, LOGIN.replace(b"\r\n", b"\n"),
                    LOGIN.replace(b" ", b"  "), b"GET /login\r\n"):
        with net.connect() as connection:
            connection.send(request + request_bytes(headers={"Connection": "close"}))
            connection.is_silent(0.2)
    assert not [line for line in nginx.requests() if "/login" in line]


@both_ways
def test_a_pipelining_client_is_held_to_its_limit_without_a_429(net, nginx, limiter):
    limiter.attach("--port 80 --limit 4/2s")
    connection = net.connect()
    started = time.monotonic()
    connection.send(b"".join(request_bytes(f"/{n}") for n in range(6)))
    assert [connection.response().status for _ in range(6)] == [200] * 6
    assert time.monotonic() - started >= 0.99
    assert nginx.requests() == [f"GET /{n}" for n in range(6)]
    assert limiter.decisions()["pass"] == 6


@each_family
def test_retransmitted_overlapping_and_reordered_segments(net, nginx, limiter, wire):
    limiter.attach(COUNT_ALL)
    stream = request_bytes("/a") + request_bytes("/b", "POST", body=LOGIN) + request_bytes("/c")
    end = len(stream)
    orders = [[(0, end)] * 3, [(0, 30), (0, 60), (20, 100), (0, end)],
              [(100, end), (50, 100), (0, 50)], [(0, 10), (60, end), (10, 60), (60, end)]]
    for pieces in orders:
        client = RawClient(net, wire)
        for start, stop in pieces:
            client.send(start, stream[start:stop])
        assert client.finish(stream, responses=3) == [200] * 3, pieces
    assert nginx.requests() == ["GET /a", "POST /b", "GET /c"] * len(orders)
    assert limiter.decisions() == {"pass": 3 * len(orders)}


@each_family
def test_a_segment_that_the_stack_discards_does_not_blind_the_reader(net, nginx, limiter, wire):
    limiter.attach(NO_LOGIN)
    # A reader that believed this head would skip what follows as its body.
    decoy = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9999\r\n\r\n"
    stream = request_bytes("/" + "a" * (len(decoy) - len(request_bytes()))) + LOGIN

    def with_bad_checksum(client):
        wire.send(client.path.ip(TCP, client.segment(0, decoy.lower())[:20] + decoy))

    for discarded in (with_bad_checksum,
                      lambda client: client.send(1 << 30, decoy),
                      lambda client: client.send(0, decoy, ack_ahead=1 << 20),
                      lambda client: client.send(0, decoy, PSH),
                      lambda client: client.send(0, decoy, SYN),
                      lambda client: client.send(1000, b"", RST),
                      lambda client: client.send(1 << 30, b"", FIN | ACK)):
        client = RawClient(net, wire)
        discarded(client)
        client.send(0, stream[:len(decoy)])
        client.listen()
        client.send(len(decoy), LOGIN)
        client.send(0, stream)
        client.listen()
    assert "GET /login" not in nginx.requests()
    assert RawClient(net, wire).finish(request_bytes(), responses=1) == [200]


def test_ambiguous_framing_ends_the_connection(net, app, limiter):
    limiter.attach(COUNT_ALL)
    for fields in ("Content-Length: 5\r\nTransfer-Encoding: chunked",
                   "Content-Length: 5\r\nContent-Length: 6", "Content-Length: +5",
                   "Content-Length : 5", f"Content-Length: {2**64 + 5}",
                   "Transfer-Encoding: chunked, gzip", "Transfer-Encoding:\r\n chunked"):
        with net.connect() as connection:
            connection.send(f"POST / HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n0\r\n\r\n".encode())
            assert b" 200 " not in connection.read_to_end(or_reset=True), fields
    assert app.begun == []


@both_ways
def test_a_tunnel_that_the_server_accepts_carries_anything(net, app, limiter):
    limiter.attach("--port 80 --limit 2/h")
    upgrade = request_bytes("/upgrade", headers={"Connection": "Upgrade", "Upgrade": "websocket"})
    for method, request, status in (("GET", upgrade, 101),
                                    ("CONNECT", request_bytes("a.test:443", "CONNECT"), 200)):
        tunnel = net.connect()
        assert tunnel.exchange(request, method).status == status
        for message in (LOGIN, payload(50000), LOGIN * 3, b"Content-Length: x\r\n\r\n"):
            tunnel.send(message)
            assert tunnel.read(len(message)) == message
    assert limiter.decisions() == {"pass": 2}


def test_a_tunnel_that_the_server_declines_is_still_read(net, app, limiter):
    limiter.attach(NO_LOGIN)
    upgrade = request_bytes("/", headers={"Connection": "Upgrade", "Upgrade": "websocket"})
    for request, status in ((upgrade, 200), (request_bytes("a.test:25", "CONNECT"), 403)):
        connection = net.connect()
        assert connection.exchange(request).status == status
        assert connection.exchange(LOGIN).status == 429


def frame(kind, flags=0, stream=0, data=b""):
    return len(data).to_bytes(3, "big") + struct.pack("!BBI", kind, flags, stream) + data


def http2_get(stream):
    return frame(HEADERS, END_STREAM | END_HEADERS, stream, HTTP2_GET)


def read_http2_response(connection):
    while True:
        header = connection.read(9)
        data = connection.read(int.from_bytes(header[:3], "big"))
        if header[3] == DATA:
            return data


@both_ways
def test_each_cleartext_http2_stream_is_charged_to_every_rule(net, limiter, folder):
    nginx = Nginx(net.server, folder / "nginx", ports=["80 http2"])
    limiter.attach("--port 80 --path /login --key header:X-Key --limit 3/h")
    connection = net.connect()
    connection.send(HTTP2_PREFACE + frame(SETTINGS))
    for stream in (1, 3, 5):
        connection.send(http2_get(stream))
        assert read_http2_response(connection) == b"ok\n"
    connection.send(http2_get(7))
    with pytest.raises(ConnectionResetError):
        read_http2_response(connection)
    assert len(nginx.requests()) == 3
    assert limiter.metrics().total("xdp429_unread_connections_total", reason="http2") == 1
    assert "HTTP/2" in limiter.command("status").stdout


def test_an_upgrade_to_http2_is_no_way_round(net, app, limiter):
    limiter.attach("--port 80 --limit 3/h")
    connection = net.connect()
    upgrade = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    assert connection.request("/upgrade", headers=upgrade).status == 101
    for message in (HTTP2_PREFACE + frame(SETTINGS), http2_get(3), http2_get(5)):
        connection.send(message)
        assert connection.read(len(message)) == message
    connection.send(http2_get(7))
    with pytest.raises(ConnectionResetError):
        connection.read(1)


def test_another_protocol_on_an_http_port_is_one_request(net, limiter):
    listener = net.server_socket(80)
    limiter.attach("--port 80 --limit 1/h")
    tls_hello = b"\x16\x03\x01\x02\x00\x01" + payload(511)
    connection = net.connect()
    with listener.accept()[0] as accepted:
        for message in (tls_hello, b"\x17\x03\x03" + LOGIN, payload(999)):
            connection.send(message)
            assert accepted.recv(1000) == message
            accepted.send(b"\x17")
            assert connection.read(1) == b"\x17"
    assert limiter.decisions() == {"pass": 1}
    assert limiter.metrics().total("xdp429_unread_connections_total", reason="not_http") == 1

    connection = net.connect()
    connection.send(tls_hello)
    assert connection.read_to_end(or_reset=True) == b""


@both_ways
def test_forged_packets_get_no_payload_and_spend_nobodys_requests(net, nginx, limiter, wire):
    limiter.run("--port 80 --limit 2/h")
    victim = Path(net.address(), net.server_address)
    nobody = Path(unowned_address(net.family, 1), net.server_address)

    def forge(path):
        for port, syn_data in enumerate([None, b"", LOGIN] * 6, 4000):
            if syn_data is not None:
                wire.send(path.ip(TCP, path.tcp(port, 80, SYN, seq=0, data=syn_data)))
            wire.send(path.ip(TCP, path.tcp(port, 80, PSH | ACK, seq=1, ack=port, data=LOGIN)))

    forge(victim)
    assert not [segment for segment in wire.segments(0.1) if segment.data]
    assert net.statuses(3) == [200, 200, 429]

    limiter.command("set default --limit 0/s")
    limiter.command("set opens --port 80 --count connections --limit 5/h")
    forge(nobody)
    assert not [segment for segment in wire.segments(0.1) if segment.data and segment.port < 5000]
