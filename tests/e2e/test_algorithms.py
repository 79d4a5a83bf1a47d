"""The five algorithms, through the datapath and the decision endpoint. One limiter runs them all.

The leaky bucket's queue is in test_queue.py.
"""

import concurrent.futures
import itertools
import time

import pytest

from lab.datagrams import Sink
from lab.endpoint import ENDPOINT, connect_to_endpoint
from lab.nginx import Nginx
from lab.variants import both_ways

PORTS = {"token-bucket": 8001, "fixed-window": 8002, "sliding-window": 8003, "sliding-log": 8004,
         "leaky-bucket": 8005}
REFUSING = [name for name in PORTS if name != "leaky-bucket"]
DAY = 86400


def rules(algorithms, keys, protocol="http"):
    return "".join(f"[rule {name}]\nport = {PORTS[name]}/{protocol}\nalgorithm = {name}\n{keys}\n"
                   for name in algorithms)


def at_once(function, items):
    with concurrent.futures.ThreadPoolExecutor(len(items)) as pool:
        return dict(zip(items, pool.map(function, items)))


def ask(net, rule, query):
    with connect_to_endpoint(net.server) as endpoint:
        return endpoint.request(f"/rule/{rule}?{query}")


def until_refused(send):
    """Returns how many were admitted, and the refusal."""
    for admitted in range(200):
        if (response := send()).status != 200:
            assert response.status == 429
            return admitted, response
    pytest.fail("nothing was refused")


@pytest.fixture
def server(net, folder):
    return Nginx(net.server, folder / "nginx", ports=PORTS.values())


@pytest.fixture
def one_day():
    """Keeps a test from running across midnight UTC."""
    if (left := DAY - time.time() % DAY) < 60:
        time.sleep(left)


@both_ways
@pytest.mark.parametrize("count", ["requests", "connections"])
def test_each_admits_its_limit_and_tells_its_own_wait(net, server, limiter, one_day, count):
    limiter.run(rules=rules(REFUSING, f"limit = 4/day\ncount = {count}"))
    midnight = DAY - time.time() % DAY
    # An eighth of the way into tomorrow, today's four stand at 3.5, and then round down.
    waits = {"token-bucket": DAY / 4, "fixed-window": midnight,
             "sliding-window": midnight + DAY / 8, "sliding-log": DAY}
    for name in REFUSING:
        admitted, refusal = until_refused(lambda: net.get(port=PORTS[name]))
        assert (name, admitted, refusal.headers["ratelimit-remaining"]) == (name, 4, "0")
        assert (name, refusal.retry_after) == (name, pytest.approx(waits[name], abs=30))
        assert net.get(port=PORTS[name], client=2).status == 200
    assert len(server.requests()) == 5 * len(REFUSING)


@both_ways
def test_each_counts_packets(net, limiter, one_day):
    limiter.attach(rules=rules(REFUSING, "limit = 7/day", "udp"))
    for name in REFUSING:
        Sink(net, PORTS[name]).expect(7, of=20)


def test_the_endpoint_counts_down_the_same_bucket(net, server, limiter, one_day):
    limiter.run(rules=rules(REFUSING, "limit = 5/day"), settings=ENDPOINT)
    for name in REFUSING:
        assert net.statuses(2, port=PORTS[name]) == [200, 200]
        replies = [ask(net, name, f"client={net.address()}") for _ in range(4)]
        assert [(reply.status, reply.headers["ratelimit-remaining"]) for reply in replies] == [
            (200, "2"), (200, "1"), (200, "0"), (429, "0")], name
        refusal = net.get(port=PORTS[name])
        assert refusal.retry_after == pytest.approx(replies[-1].retry_after, abs=30), name


def test_a_client_that_waits_retry_after_is_admitted(net, server, limiter):
    limiter.run(rules=rules(REFUSING, "limit = 2/2s") +
                rules(["leaky-bucket"], "limit = 1/2s\nburst = 1"), settings=ENDPOINT)

    def retry(case):
        name, way = case

        def send():
            return net.get(port=PORTS[name]) if way == "datapath" else ask(net, name, "key=k")

        with concurrent.futures.ThreadPoolExecutor(6) as pool:
            sent = [pool.submit(lambda: (send(), time.monotonic())) for _ in range(6)]
        due = [at + reply.retry_after for reply, at in (each.result() for each in sent)
               if reply.status == 429]
        assert due and max(due) - time.monotonic() <= 3, case
        time.sleep(max(0, max(due) - time.monotonic()))
        return send().status

    cases = list(itertools.product(PORTS, ["datapath", "endpoint"]))
    assert at_once(retry, cases) == dict.fromkeys(cases, 200)


def test_only_a_fixed_window_lets_twice_the_limit_through_around_a_boundary(net, server, limiter):
    window, limit = 4, 8
    limiter.attach(rules=rules(REFUSING, f"limit = {limit}/{window}s"))

    def straddle(name):
        # A busy machine can miss the moment, which another client then tries for.
        for client in range(1, 10):
            connection = net.connect(PORTS[name], client)
            boundary = (time.time() + 0.7) // window * window + window
            time.sleep(boundary - 0.6 - time.time())
            before = connection.statuses(limit + 2).count(200)
            if (left := boundary - time.time()) < 0:
                continue
            time.sleep(left + 0.02)
            after = connection.statuses(limit + 2).count(200)
            if time.time() < boundary + 0.6:
                return before, after
        pytest.fail("the machine is too busy")

    assert at_once(straddle, REFUSING) == {
        "fixed-window": (limit, limit), "sliding-log": (limit, 0),
        "sliding-window": (limit, pytest.approx(0, abs=1)),
        "token-bucket": (pytest.approx(limit, abs=1), pytest.approx(1, abs=1))}


def test_a_token_bucket_gives_its_burst_at_once_and_then_its_rate(net, nginx, limiter):
    limiter.attach("--port 80 --limit 20/s --burst 50")
    connection = net.connect()
    started = time.monotonic()
    assert connection.statuses(50) == [200] * 50
    first_known_charge = time.monotonic()
    admitted = 50
    while (last_asked := time.monotonic()) < started + 1:
        admitted += connection.request().status == 200
    admitted += until_refused(connection.request)[0]
    assert 49 + 20 * (last_asked - first_known_charge) <= admitted
    assert admitted <= 50 + 20 * (time.monotonic() - started)


def test_a_sliding_log_holds_a_hundred_and_a_larger_one_is_refused(net, nginx, limiter):
    limiter.attach("--port 80 --algorithm sliding-log --limit 100/h")
    assert until_refused(net.connect().request)[0] == 100
    refused = limiter.command("set default --limit 1000/h", check=False)
    assert refused.returncode == 2 and "sliding-window" in refused.stderr
    assert net.get().status == 429


def test_with_no_agent_a_leaky_bucket_refuses_what_it_would_have_queued(net, nginx, limiter):
    limiter.attach("--port 80 --algorithm leaky-bucket --limit 1/10s --burst 1")
    assert net.get().status == 200
    assert 1 <= net.get().retry_after <= 10
    assert limiter.json("inspect", net.address())["state"] == "limited"
    too_long = limiter.command("set default --burst 5", check=False)
    assert too_long.returncode == 2 and "10" in too_long.stderr


def test_what_was_spent_stays_spent_through_every_change_of_algorithm(net, nginx, limiter, one_day):
    limiter.attach("--port 80 --limit 20/day")
    connection = net.connect()
    changes = [after for pair in itertools.combinations(REFUSING, 2) for after in pair]
    for name in changes:
        limiter.command(f"set default --algorithm {name}")
        assert connection.request().status == 200
    assert until_refused(connection.request)[0] == 20 - len(changes)
    for name in REFUSING:
        limiter.command(f"set default --algorithm {name}")
        assert connection.request().status == 429, name


def test_a_new_limit_applies_at_once(net, server, limiter, one_day):
    limiter.attach(rules=rules(REFUSING, "limit = 4/day"))

    def admitted(client):
        return [until_refused(net.connect(PORTS[name], client).request)[0] for name in REFUSING]

    assert admitted(client=1) == [4] * 4
    limiter.reload(rules(REFUSING, "limit = 10/day"))
    assert admitted(client=1) == [6] * 4
    limiter.reload(rules(REFUSING, "limit = 2/day"))
    assert (admitted(client=1), admitted(client=2)) == ([0] * 4, [2] * 4)
    assert net.get(port=PORTS["token-bucket"]).retry_after <= DAY / 2
