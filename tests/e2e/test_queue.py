"""The leaky bucket's queue, in which the agent holds packets until they are due."""

import concurrent.futures
import time

from lab.application import digest, payload
from lab.client import request_bytes
from lab.packets import SYN, TCP, Path
from lab.raw_client import unowned_address
from lab.variants import both_ways
from lab.waiting import PATIENCE

QUEUE = "--port 80 --algorithm leaky-bucket --limit 4/s --burst 3"
SPACING = 0.25
COARSEST_CLOCK = 0.02


@both_ways
def test_requests_wait_and_arrive_in_order_once_each_and_whole(net, app, limiter):
    limiter.run(QUEUE)
    body = payload(40_000)
    connections = [net.connect() for _ in range(3)]
    started = time.monotonic()
    for number, connection in enumerate(connections):
        connection.send(request_bytes(f"/{number}", "POST", body=body))
    for number, connection in enumerate(connections):
        assert connection.response().body == digest(body)
        assert time.monotonic() - started >= number * SPACING - COARSEST_CLOCK
    assert app.begun == ["POST /0", "POST /1", "POST /2"]
    assert limiter.scrape().total("xdp429_queue_drops_total") == 0


@both_ways
def test_connections_wait_and_the_overflow_is_refused(net, nginx, limiter):
    limiter.run("--port 80 --count connections --algorithm leaky-bucket --limit 2/s --burst 2")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda _: net.get().status, range(8)))
    decisions = limiter.decisions()
    assert decisions["delay"] >= 2 and decisions["reject"] == statuses.count(429) > 0
    assert nginx.connections() == statuses.count(200) == decisions["pass"] + decisions["delay"]


def test_the_agent_releases_a_packet_that_its_sender_never_repeats(net, limiter, wire):
    net.server_socket(80)
    limiter.run(f"{QUEUE} --count connections")
    path = Path(unowned_address(net.family, 1), net.server_address)
    wire.send(*(path.ip(TCP, path.tcp(port, 80, SYN)) for port in (1001, 1002, 1003)))
    answered = []
    for segment in wire.segments(PATIENCE):
        answered += [segment.port] if segment.port not in answered else []
        if len(answered) == 3:
            break
    assert answered == [1001, 1002, 1003]
    assert limiter.decisions() == {"pass": 1, "delay": 2}
