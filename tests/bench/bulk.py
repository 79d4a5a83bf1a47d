"""Large transfers over a veth with its offloads on, between programs that only move bytes."""

import concurrent.futures
import functools
import time

from lab.cpus import on_cpu
from results import OURS, Row, at_least
from session import CLIENT_CPU, SERVER_CPU
from web import PLENTY, UNLIMITED, rule

CHUNK = bytes(1 << 20)
CHUNKS = 256
SIZE = CHUNKS * len(CHUNK)


def send(peer, start, has_body):
    peer.sendall(start + b"\r\nContent-Length: %d\r\n\r\n" % (SIZE * has_body))
    for _ in range(CHUNKS * has_body):
        peer.sendall(CHUNK)


def receive(peer, has_body):
    buffer = bytearray(len(CHUNK))
    left = SIZE * has_body - len(peer.recv(4096).partition(b"\r\n\r\n")[2])
    while left:
        size = peer.recv_into(buffer)
        assert size, f"the transfer ended {left} bytes short"
        left -= size


def serve(listener, uploads):
    with on_cpu(SERVER_CPU), listener.accept()[0] as peer:
        receive(peer, uploads)
        send(peer, b"HTTP/1.1 200 OK", not uploads)


def gigabits(net, listener, uploads):
    with concurrent.futures.ThreadPoolExecutor() as pool, net.client_socket() as peer:
        served = pool.submit(serve, listener, uploads)
        with on_cpu(CLIENT_CPU):
            peer.connect((net.server_address, 80))
            start = time.monotonic()
            send(peer, b"POST / HTTP/1.1\r\nHost: example.org", uploads)
            receive(peer, not uploads)
            seconds = time.monotonic() - start
        served.result()
    return 8 * SIZE / seconds / 1e9


def bulk(session):
    """Transfers of 256 MB through a port whose requests are counted: throughput"""
    nets = {UNLIMITED: session.network(), OURS: session.network()}
    listeners = {name: net.server_socket(80) for name, net in nets.items()}
    limiter = session.limiter(nets[OURS])
    limiter.attach(rules=rule(f"{PLENTY}/s"))
    for work, uploads in (("Download", False), ("Upload", True)):
        before = limiter.decisions("web")
        figures = session.medians(
            {name: functools.partial(gigabits, net, listeners[name], uploads)
             for name, net in nets.items()}, rounds=11)
        assert limiter.decisions("web") != before, "the requests were not counted"
        yield Row.of(work, "Gbit/s", figures, at_least(0.95 * figures[UNLIMITED], "95%"),
                     more_is_better=True)
