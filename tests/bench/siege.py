"""What honest clients get from a real application while another client floods it."""

import contextlib
import functools
import itertools
import os
import pathlib
import time

import wrk
from lab.cpus import on_cpu
from lab.waiting import wait_until
from results import OURS, Row
from server import Server
from session import CLIENT_CPU, SERVER_CPU
from web import HAPROXY, LIMIT_REQ, UNLIMITED, rule

CALM, BANNING = "no flood", f"{OURS} with ban-after"
THROUGHPUT, LATENCY, ANSWERED = "Honest requests", "Their p99 latency", "Flood answered"
LIMIT = 100
HONEST_CLIENTS = range(1, 201)
SECONDS = 1
URGENT = -20

# It cannot see requests. Each takes a packet, and acknowledgements take as many again.
PACKET_LIMIT = f"{2 * LIMIT}/second burst {2 * LIMIT} packets"
NFTABLES = f"""table ip bench {{
    set sources {{ type ipv4_addr; flags dynamic, timeout; timeout 10s; }}
    chain gate {{
        type filter hook prerouting priority raw;
        tcp dport 80 update @sources {{ ip saddr limit rate over {PACKET_LIMIT} }} drop
    }}
}}"""


def start_application(session):
    """Returns the path of its socket."""
    path = session.new_path()
    with on_cpu(SERVER_CPU):
        process = session.network().server.spawn(
            "gunicorn", "--bind", f"unix:{path}", "--log-level", "warning",
            "--chdir", pathlib.Path(__file__).parent, "shop:application")
    session.callback(process.wait)
    session.callback(process.terminate)
    wait_until(path.exists, "gunicorn to listen")
    return path


@contextlib.contextmanager
def urgently():
    """The flood shares the clients' CPU, and must not delay their clocks."""
    before = os.getpriority(os.PRIO_PROCESS, 0)
    os.setpriority(os.PRIO_PROCESS, 0, URGENT)
    try:
        with on_cpu(CLIENT_CPU):
            yield
    finally:
        os.setpriority(os.PRIO_PROCESS, 0, before)


def browse(connections):
    """One request at a time, from each client in turn."""
    latencies = []
    start = now = time.monotonic()
    for connection in itertools.cycle(connections):
        response = connection.request()
        assert response.status == 200, f"an honest client got a {response.status}"
        before, now = now, time.monotonic()
        latencies.append(now - before)
        if now - start > SECONDS:
            return {THROUGHPUT: len(latencies) / (now - start),
                    LATENCY: 1000 * sorted(latencies)[len(latencies) * 99 // 100]}


def trial(server, is_flooded):
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(server.net.connect(client=client))
                       for client in HONEST_CLIENTS]
        # This waits out what the last flood left in the application's queue.
        connections[0].request()
        start, flood = time.monotonic(), wrk.Report()
        if is_flooded:
            flood = stack.enter_context(
                wrk.running(server.net.client, server.net.url(), connections=64))
            time.sleep(0.2)
        with urgently():
            figures = browse(connections)
    assert not is_flooded or flood.responses, "there was no flood"
    return figures | {ANSWERED: flood.responses / (time.monotonic() - start)}


def siege(session):
    """Honest clients of a real application, while another client floods it"""
    application = start_application(session)
    proxy = f"location / {{ proxy_pass http://unix:{application}; }}"
    limit = f"{LIMIT}/s"
    servers = {
        UNLIMITED: Server(session).nginx(proxy),
        LIMIT_REQ: Server(session).limit_req(LIMIT, proxy),
        HAPROXY: Server(session).haproxy(LIMIT, f"server shop {application}"),
        "nftables": Server(session).nginx(proxy),
        OURS: Server(session).nginx(proxy).xdp429(rule(limit)),
        BANNING: Server(session).nginx(proxy).xdp429(
            rule(limit, "ban-after = 1000/min\nban-for = 3s")),
    }
    servers["nftables"].net.server.nft(NFTABLES)
    for server in servers.values():
        os.setpriority(os.PRIO_PROCESS, server.client_thread, URGENT)
    trials = {CALM: functools.partial(trial, servers[UNLIMITED], False)}
    trials |= {name: functools.partial(trial, server, True) for name, server in servers.items()}
    results = session.medians(trials, rounds=3)
    for work, unit in ((THROUGHPUT, "/s"), (LATENCY, "ms"), (ANSWERED, "/s")):
        yield Row.of(work, unit, {name: each[work] for name, each in results.items()},
                     more_is_better=work != LATENCY)
