"""Whatever is refused beside them, admitted requests and their responses arrive unharmed."""

import concurrent.futures
import contextlib
import random

import pytest

from lab import conditions
from lab.application import digest, payload
from lab.client import request_bytes
from lab.splicing import RULES, assert_carries_data, spliced_connection
from lab.variants import both_ways, each_mode
from lab.waiting import wait_until


def converse(connection, seed):
    """Mixes uploads, downloads and refusals. Returns how many requests were admitted."""
    steps = ["upload", "download", "refused"] * 4
    choices = random.Random(seed)
    choices.shuffle(steps)
    for step in steps:
        body = payload(choices.choice([1, 1400, 9000, 60000]))
        if step == "upload":
            assert connection.request("/", "POST", body=body).body == digest(body)
        elif step == "download":
            assert connection.request(f"/download/{len(body)}").body == body
        else:
            assert connection.request("/refused").json()["rule"] == "refused"
    return len(steps) - steps.count("refused")


@pytest.mark.router
@pytest.mark.parametrize("family, mode, offloads, lossy_host", [
    (4, "tc", True, "router"), (6, "xdp", False, "router"), (6, "tc", True, "server"),
    pytest.param(4, "xdp", False, "server", marks=pytest.mark.old_kernel)])
def test_with_5_percent_loss_each_way(net, app, limiter, offloads, lossy_host):
    conditions.set_offloads(net, offloads)
    conditions.retransmit_quickly(net)
    limiter.attach(rules=RULES)
    connections = [net.connect() for _ in range(8)]
    lossy = getattr(net, lossy_host)
    conditions.lose(lossy, 5)
    if lossy is net.server:
        conditions.lose(lossy, 5, "postrouting")

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        admitted = sum(pool.map(converse, connections, range(8)))
    assert conditions.dropped(lossy) > 0
    assert len(app.begun) == admitted
    assert limiter.decisions("all") == {"pass": admitted}
    assert limiter.decisions("refused") == {"reject": admitted // 2}
    assert [host.counter("TcpInCsumErrors") for host in (net.client, net.server)] == [0, 0]


@both_ways
def test_checksums_are_right_when_only_the_server_has_no_offload(net, app, limiter):
    net.server.run("ethtool", "--offload", "eth0", "tx", "off")
    limiter.run(rules=RULES + "[rule opens]\nport = 8080\ncount = connections\nlimit = 0/s")
    converse(net.connect(), seed=1)
    for padding in (0, 1, 1001, 5000):
        assert net.get("/refused", headers={"Cookie": "x" * padding}).status == 429
        assert net.get("/refused", method="POST", body=payload(padding)).status == 429
    assert net.get(port=8080).status == 429
    assert [host.counter("TcpInCsumErrors") for host in (net.client, net.server)] == [0, 0]


def test_without_sack_timestamps_or_window_scaling(net, app, limiter):
    for option in ("sack", "timestamps", "window_scaling"):
        net.client.sysctl(f"ipv4/tcp_{option}", 0)
    limiter.attach(rules=RULES)
    assert converse(net.connect(), seed=2) == len(app.requests)


@pytest.mark.router
@pytest.mark.parametrize("lossy_host, match, path, status", [
    ("router", "tcp sport 80", "/refused", 429), ("server", "tcp dport 80", "/", 200)],
    ids=["the-429", "a-request-after-it-was-charged"])
def test_losing(net, app, limiter, lossy_host, match, path, status):
    conditions.retransmit_quickly(net)
    limiter.attach(rules=RULES)
    connection = spliced_connection(net)
    lossy = getattr(net, lossy_host)
    conditions.drop(lossy, f"{match} tcp flags & psh == psh")
    connection.send(request_bytes(path))
    wait_until(lambda: conditions.dropped(lossy) >= 3, "retransmissions")
    conditions.stop_dropping(lossy)
    assert connection.response().status == status
    assert_carries_data(connection)
    assert limiter.decisions("all") == {"pass": 3 + (status == 200)}
    assert limiter.decisions("refused") == {"reject": 1 + (status == 429)}


@both_ways
def test_nothing_is_written_into_the_middle_of_a_response(net, app, limiter):
    limiter.attach(rules=RULES)
    body = payload(4000)
    streaming, waiting = net.connect(), net.connect()
    streaming.send(request_bytes("/stream/4000"))
    streaming.read_through(b"\r\n\r\n")
    assert streaming.read(2000) == body[:2000]
    waiting.send(request_bytes("/held"))
    wait_until(lambda: "GET /held" in app.begun, "the request")

    for connection in (streaming, waiting):
        connection.send(request_bytes("/refused"))
        assert connection.is_silent()
    app.resume.set()
    assert streaming.read(2000) == body[2000:]
    assert waiting.response().body == b"held"
    assert "GET /refused" not in app.begun


def test_a_spliced_connection_closes_cleanly_from_either_end(net, app, limiter):
    limiter.attach(rules=RULES)
    connection = spliced_connection(net)
    assert connection.request(headers={"Connection": "close"}).status == 200
    assert connection.read_to_end() == b""
    connection.close()
    spliced_connection(net).close()
    wait_until(lambda: len(app.ended) == 2, "the application to see both ends")
    wait_until(lambda: not net.server.run("ss", "-Htn").stdout, "the sockets to close")
    assert [host.counter("TcpOutRsts") for host in (net.client, net.server)] == [0, 0]


@each_mode
def test_connections_older_than_the_attach_work_and_come_to_be_counted(net, app, limiter):
    idle, uploading, tunnel = (net.connect(client=n) for n in (1, 2, 3))
    assert idle.request().status == 200
    body = b"Content-Length: x\r\n\r\nPOST / HTTP/1.1\r\nContent-Length: x\r\n\r\n" * 500
    upload = request_bytes("/", "POST", body=body)
    uploading.send(upload[:1000])
    assert tunnel.request("/upgrade").status == 101

    limiter.attach("--port 80 --limit 2/h")
    assert uploading.exchange(upload[1000:]).body == digest(body)
    for message in (payload(5000), body[21:], payload(10)):
        tunnel.send(message)
        assert tunnel.read(len(message)) == message
    for connection in (idle, uploading):
        assert any(connection.request().status == 429 for _ in range(5))


@each_mode
def test_reload_upgrade_and_a_dead_agent_leave_a_spliced_connection_working(net, app, limiter):
    limiter.attach(rules=RULES)
    limiter.agent()
    connection = spliced_connection(net)
    for change in (limiter.kill, lambda: limiter.reload(RULES.replace("100000", "99999")),
                   lambda: limiter.attach(rules=RULES)):
        change()
        assert_carries_data(connection)
        assert connection.request("/refused").status == 429
    limiter.command("allow", net.address())
    assert_carries_data(connection)
    limiter.reload("[rule dns]\nport = 53/udp\nlimit = 1/s")
    assert_carries_data(connection)


@both_ways
def test_detach_resets_both_ends_of_spliced_connections_alone(net, app, limiter):
    limiter.attach(rules=RULES)
    spliced, untouched = spliced_connection(net), net.connect()
    assert_carries_data(untouched)
    limiter.command("detach")
    with pytest.raises(ConnectionResetError):
        spliced.read(1)
    wait_until(lambda: len(app.ended) == 1, "the application's end to be reset")
    assert_carries_data(untouched)


def test_a_full_table_leaves_no_connection_hanging_and_none_unlimited(net, app, limiter):
    limiter.attach(rules=RULES, settings="max-connections = 64")
    connections = [net.connect() for _ in range(100)]
    for connection in connections:
        assert connection.request().status == 200
    for connection in connections:
        assert connection.request("/refused").status == 429
        with contextlib.suppress(EOFError, ConnectionError):
            assert connection.request().status == 200
    assert "GET /refused" not in app.begun
