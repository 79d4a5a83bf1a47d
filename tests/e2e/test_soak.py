"""Honest and abusive clients on a bad network, while an operator does everything at once.

SOAK_SECONDS=600 makes it a long run.
"""

import concurrent.futures
import contextlib
import itertools
import os
import pathlib
import random
import socket
import threading
import time

import pytest

from lab import conditions
from lab.application import digest, payload
from lab.client import chunked, request_bytes
from lab.packets import Path
from lab.waiting import wait_until

SECONDS = float(os.environ.get("SOAK_SECONDS", 10))
FLOW_LINGERS_SECONDS = 160  # after its last packet, with one side closed
RATE, BURST = 20, 20
RULES = [f"[rule abuse]\nport = 80\npath = /abuse\nlimit = {RATE}/s\nburst = {BURST}\n",
         "[rule never]\nport = 80\npath = /never\nlimit = 0/s\n",
         "[rule all]\nport = 80\nlimit = 100000/s\n",
         "[rule open]\nport = 80\ncount = open-connections\nlimit = 1000\n",
         "[rule closed]\nport = 8080\ncount = connections\nlimit = 0/s\n",
         "[rule dns]\nport = 53/udp\nlimit = 10/s\n"]


def assert_arrived(body, response):
    assert (response.status, response.body) == (200, digest(body)), response.body[:200]


def transfer(connection, choices):
    body = payload(choices.choice([1, 700, 1448, 5000, 100000]))
    cookie = {"Cookie": "c" * choices.choice([1, 1, 3000])}
    match choices.choice(["upload", "chunks", "download", "never"]):
        case "upload":
            assert_arrived(body, connection.request("/", "POST", body=body, headers=cookie))
        case "chunks":
            head = request_bytes("/", "POST", {"Transfer-Encoding": "chunked"})
            parts = (body[at:at + 30000] for at in range(0, len(body), 30000))
            assert_arrived(body, connection.exchange(head + chunked(*parts)))
        case "download":
            assert connection.request(f"/download/{len(body)}", headers=cookie).body == body
        case "never":
            assert connection.request("/never").json()["rule"] == "never"


def be_honest(net, client, over):
    """Returns how many transfers it made. Any failure is the test's."""
    choices = random.Random(client)
    made = 0
    while not over.is_set():
        with net.connect(client=client, timeout=60) as connection:
            connection.socket.settimeout(60)
            for _ in range(choices.randint(1, 30)):
                transfer(connection, choices)
                made += 1
    return made


def abuse(net, manner, over):
    """Whatever becomes of these is their own business."""
    while not over.is_set():
        with contextlib.suppress(OSError, EOFError):
            with net.connect(8080 if manner == "refused" else 80, 100, timeout=1) as connection:
                connection.socket.settimeout(1)
                if manner == "pipelining":
                    connection.send(request_bytes("/abuse") * 30)
                    connection.response()
                connection.statuses(50 if manner == "keep-alive" else 1, "/abuse")
        over.wait(0.01)


def flood(net, wire, over):
    choices = random.Random(0)
    while not over.wait(0.02):
        path = Path(f"203.0.113.{choices.randrange(256)}", net.server_address)
        port = choices.randrange(1024, 65536)
        forged = path.tcp(port, 80, 0x18, port, port, request_bytes("/abuse"))
        with contextlib.suppress(OSError):
            wire.send(path.ip(socket.IPPROTO_TCP, path.tcp(port, 80)),
                      path.ip(socket.IPPROTO_TCP, forged),
                      *[path.ip(socket.IPPROTO_UDP, path.udp(port, 53))] * 20)


def meddle(net, limiter, over):
    """Returns how many times it went through all of them."""
    def reload():
        limiter.reload("".join(choices.sample(RULES, len(RULES))))

    def restart_agent():
        limiter.kill()
        limiter.agent()

    def upgrade():
        limiter.attach(rules="".join(RULES))

    def ban():
        limiter.command("ban 192.0.2.99 --for 1s")

    def flap():
        net.router.ip("link set eth0 down")
        time.sleep(0.2)
        net.router.ip("link set eth0 up")

    choices = random.Random(0)
    for rounds in itertools.count(1):
        for step in (reload, restart_agent, upgrade, ban, flap):
            step()
            over.wait(0.5)
        if over.is_set():
            return rounds


def footprint(limiter):
    """The agent's descriptors, and its kB of memory that no file backs."""
    pid = limiter.process.pid
    children = pathlib.Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    descriptors = memory = 0
    for process in (pathlib.Path("/proc", str(each)) for each in (pid, *children)):
        # A worker that has been replaced may be ending.
        with contextlib.suppress(OSError, IndexError):
            memory += int((process / "status").read_text().split("RssAnon:")[1].split()[0])
            descriptors += len(list((process / "fd").iterdir()))
    return descriptors, memory


@pytest.mark.router
def test_nothing_is_corrupted_refused_exceeded_or_leaked(net, app, limiter, wire):
    conditions.set_offloads(net, False)
    conditions.retransmit_quickly(net)
    conditions.lose(net.router, 2)
    conditions.reorder(net.router, 5)
    # While its link is down, the router must not tell clients to give up.
    net.router.nft("table ip quiet { chain out { type filter hook output priority 0; "
                   "ip protocol icmp drop; }; }")
    # With SYN cookies, the stack itself resets some connections whose first packets are lost.
    app.socket.listen(4096)
    net.server.sysctl("ipv4/tcp_max_syn_backlog", 8192)
    limiter.attach(rules="".join(RULES))
    limiter.agent()
    descriptors, memory = footprint(limiter)

    over = threading.Event()
    began = time.monotonic()
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        honest = [pool.submit(be_honest, net, client, over) for client in range(1, 7)]
        others = [pool.submit(abuse, net, manner, over)
                  for manner in ("keep-alive", "closing", "pipelining", "refused")]
        others += [pool.submit(flood, net, wire, over), pool.submit(meddle, net, limiter, over)]
        concurrent.futures.wait(honest + others, SECONDS, concurrent.futures.FIRST_EXCEPTION)
        over.set()
        transfers = sum(each.result() for each in honest)
        rounds = [each.result() for each in others][-1]
    abuses = app.begun.count("GET /abuse")
    print(f"{transfers} transfers, {abuses} abusive requests admitted, {rounds} rounds")

    assert transfers > 6 and "GET /never" not in app.begun
    assert 0 < abuses <= BURST + RATE * (time.monotonic() - began)
    assert [host.counter("TcpInCsumErrors") for host in (net.client, net.server)] == [0, 0]
    conditions.stop_dropping(net.router)

    def entries(table):
        return limiter.metrics().total("xdp429_table_entries", table=table)

    def nothing_counts_as_open():
        # Some abusers' last packets were lost, so time them out as a real application would.
        for connection in app.accepted:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        return entries("kept_buckets") == 0

    wait_until(nothing_counts_as_open, "open connections to be uncounted",
               330 if SECONDS > 60 else 15)
    if SECONDS > 60:
        # A withheld request would be sent again for minutes, and each copy keeps its flow alive.
        net.client.ip("link set eth0 down")
        wait_until(lambda: entries("flows") == 0, "flows to end", FLOW_LINGERS_SECONDS)
    wait_until(lambda: footprint(limiter)[0] <= descriptors, "descriptors to close")
    assert footprint(limiter)[1] < memory + 2048
