"""Followed connections at their edges: very long, oddly closed, reused or rerouted."""

import multiprocessing
import os
import socket
import time

import pytest

from lab import conditions
from lab.application import digest, payload
from lab.client import chunked, request_bytes
from lab.cpus import on_cpu
from lab.network import CONTAINER_LINK, route_via
from lab.nginx import Nginx
from lab.packets import ACK, FIN, RST, SYN, TCP
from lab.raw_client import RawClient
from lab.splicing import RULES, spliced_connection
from lab.waiting import wait_until

REFUSED = request_bytes("/refused")


def test_a_spliced_connection_carries_more_than_2_gb(net, limiter, folder):
    size = 2**31 + 2**24
    with open(folder / "large", "wb") as file:
        file.truncate(size)
    server = f"sendfile on; location = /large {{ root {folder}; }} location / {{ return 200; }}"
    Nginx(net.server, folder / "nginx", server=server)
    limiter.attach(rules=RULES)
    connection = spliced_connection(net)
    connection.send(request_bytes("/large"))
    head = connection.socket.recv(4096, socket.MSG_PEEK)
    left = head.index(b"\r\n\r\n") + 4 + size
    room = bytearray(1 << 22)
    while left:
        try:
            left -= connection.socket.recv_into(room, min(left, len(room)), socket.MSG_TRUNC)
        except TimeoutError:
            pytest.fail(f"hanging with {left} bytes to come")
    assert [connection.request(path).status for path in ("/", "/refused", "/")] == [200, 429, 200]


def test_a_refused_syn_from_the_port_of_a_closed_spliced_connection(net, app, limiter):
    limiter.attach(rules=RULES + """
    [rule connections]
    port = 80
    count = connections
    limit = 1/h
    """)
    connection = spliced_connection(net, source_port=30000)
    # The server closes first, so that the client's port is free at once.
    assert connection.request(headers={"Connection": "close"}).status == 200
    connection.read_to_end()
    connection.close()
    time.sleep(0.1)
    assert net.connect(source_port=30000).request().status == 429


@pytest.mark.parametrize("chunk", [100, 2048])
def test_an_upload_in_small_chunks_does_not_stall(net, app, limiter, chunk):
    conditions.keep_order(net.server)
    limiter.attach(rules=RULES)
    body = payload(2_000_000)
    stream = chunked(*(body[at:at + chunk] for at in range(0, len(body), chunk)))
    connection = net.connect()
    head = request_bytes("/", "POST", {"Transfer-Encoding": "chunked"})
    assert connection.exchange(head + stream).body == digest(body)
    assert net.client.counter("TcpExtTCPTimeouts") < 3


def test_a_reset_that_the_stack_discards_does_not_blind_the_reader(net, nginx, limiter, wire):
    limiter.attach(rules=RULES)
    client = RawClient(net, wire)
    stream = b""
    for _ in range(3):
        damaged = bytearray(client.segment(len(stream), b"", RST))
        damaged[16] ^= 0x55
        wire.send(client.path.ip(TCP, bytes(damaged)))
        offset = len(stream)
        stream += b"\r\n" + REFUSED
        for _ in range(3):
            client.send(offset, stream[offset:])
            client.listen(0.2)
    assert nginx.requests() == []


def test_a_reset_numbered_as_the_fin_before_it_frees_the_place(net, limiter, wire):
    """macOS numbers it so, and Linux accepts it."""
    listener = net.server_socket(80)
    limiter.attach("--port 80 --count open-connections --limit 1 --key global")
    client = RawClient(net, wire)
    accepted, _ = listener.accept()
    client.send(0, b"", FIN | ACK)
    client.listen(0.3)
    assert client.acknowledged == 1
    client.send(0, b"", RST)
    wait_until(lambda: net.server.counter("TcpEstabResets") == 1, "the stack to take the reset")
    accepted.close()
    connection = net.connect()
    connection.send(request_bytes())
    assert connection.is_silent(), connection.response()


def test_a_refused_post_with_an_empty_line_after_it_gets_its_429(net, app, limiter):
    limiter.attach(rules=RULES)
    request = request_bytes("/refused", "POST", body=b"a=1") + b"\r\n"
    assert net.connect().exchange(request).status == 429


def test_a_late_copy_of_its_syn_does_not_harm_an_admitted_connection(net, nginx, limiter, wire):
    limiter.run("--port 80 --count connections --limit 1/h")
    client = RawClient(net, wire)
    client.listen()
    client.send(-1, b"", SYN)
    client.listen()
    assert client.finish(request_bytes(), 1) == [200]


def test_a_route_that_moves_to_an_unguarded_interface_leaves_nothing_hanging(net, nginx, limiter):
    net.join(CONTAINER_LINK, net.server, "eth1", net.client, "eth1")
    limiter.attach("--port 80 --limit 100/h")
    connection = net.connect()
    assert connection.request().status == 200
    route_via(net.server, CONTAINER_LINK, 2)
    with pytest.raises(ConnectionError):
        connection.statuses(3)
    assert net.connect().statuses(3) == [200] * 3


def test_an_old_tunnel_that_opens_after_the_attach_is_not_held_by_a_path_rule(net, app, limiter):
    app.routes["/slow"] = lambda handler, _: (app.resume.wait(), handler.tunnel(101))
    connection = net.connect()
    head = request_bytes("/slow", headers={"Connection": "Upgrade", "Upgrade": "websocket"})
    connection.send(head[:-2])
    limiter.attach(rules=RULES)
    connection.send(head[-2:])
    wait_until(lambda: app.requests, "the request")
    app.resume.set()
    assert connection.response().status == 101
    connection.send(b"ping")
    assert connection.read(4) == b"ping"


def test_a_pipeline_of_admitted_requests_does_not_stall(net, nginx, limiter):
    conditions.keep_order(net.server)
    limiter.attach(rules=RULES)
    connection = net.connect()
    connection.send(request_bytes(headers={"X-Padding": "x" * 600}) * 500)
    assert [connection.response().status for _ in range(500)] == [200] * 500
    assert net.client.counter("TcpExtTCPTimeouts") < 3


def test_small_chunks_survive_loss_between_the_limiter_and_the_stack(net, app, limiter):
    limiter.attach(rules=RULES)
    body = payload(300_000)
    stream = chunked(*(body[at:at + 500] for at in range(0, len(body), 500)))
    connection = net.connect()
    conditions.drop(net.server, "numgen inc mod 9 == 4")
    head = request_bytes("/", "POST", {"Transfer-Encoding": "chunked"})
    assert connection.exchange(head + stream).body == digest(body)
    assert conditions.dropped(net.server) > 0


def test_two_copies_of_a_request_on_two_cpus_are_refused_once(net, nginx, limiter, wire):
    limiter.attach(rules=RULES)
    clients = [RawClient(net, wire) for _ in range(200)]
    # A long head holds the first CPU up while the second arrives.
    request = request_bytes("/refused", headers={f"X-{n}": n for n in range(120)})
    packets = [client.path.ip(TCP, client.segment(0, request)) for client in clients]
    sent = multiprocessing.RawArray("i", 2)

    def send_in_step(me):
        with on_cpu(sorted(os.sched_getaffinity(0))[-me]):
            deadline = time.monotonic() + 5
            for number, packet in enumerate(packets, 1):
                sent[me] = number
                while sent[1 - me] < number and time.monotonic() < deadline:
                    pass
                wire.send(packet)

    other = multiprocessing.get_context("fork").Process(target=send_in_step, args=(1,))
    other.start()
    send_in_step(0)
    other.join()
    wait_until(lambda: limiter.decisions("refused").get("reject", 0) >= 200, "the refusals")
    assert limiter.decisions("refused") == {"reject": 200}
    assert nginx.requests() == []
