"""`count = requests`: the kernel's 429 on a live connection."""

import concurrent.futures
import email.utils
import re
import time

import pytest

from lab import conditions
from lab.application import payload
from lab.client import request_bytes
from lab.nginx import Nginx
from lab.variants import both_ways, everywhere


@everywhere
def test_request_101_gets_a_429_with_no_agent_and_nginx_never_sees_it(net, nginx, limiter):
    limiter.attach("--port 80 --limit 100/day")
    connection = net.connect()
    assert connection.statuses(100) == [200] * 100

    refusal = connection.request("/101")
    wait = refusal.retry_after
    assert refusal.head.startswith(b"HTTP/1.1 429 Too Many Requests\r\n")
    assert 800 < wait <= 864
    assert refusal.headers["ratelimit-limit"] == "100"
    assert refusal.headers["ratelimit-remaining"] == "0"
    assert refusal.headers["cache-control"] == "no-store"
    assert refusal.headers["content-type"] == "application/json"
    assert abs(email.utils.parsedate_to_datetime(refusal.headers["date"]).timestamp()
               - time.time()) < 10
    assert refusal.json().items() >= {"code": "RATE_LIMITED", "rule": "default", "limit": 100,
                                      "scope": "per-ip", "retry_after": wait}.items()

    assert connection.statuses(3) == [429] * 3
    assert net.get().status == 429
    assert net.get(client=2).status == 200
    assert nginx.requests() == ["GET /"] * 101
    assert limiter.decisions() == {"pass": 101, "reject": 5}


@both_ways
@pytest.mark.old_kernel
def test_after_retry_after_the_same_connection_gets_in(net, nginx, limiter):
    limiter.run("--port 80 --limit 1/2s")
    connection = net.connect()
    assert connection.request("/first").status == 200
    time.sleep(connection.request("/refused").retry_after)
    assert connection.request("/again").status == 200
    assert nginx.requests() == ["GET /first", "GET /again"]
    assert nginx.connections() == 1


@both_ways
def test_behind_dnat_and_a_default_deny_firewall(net, limiter, folder):
    nginx = Nginx(conditions.publish_container(net), folder / "nginx", ports=[8080])
    limiter.attach("--port 80 --path /login --limit 1/h")
    connection = net.connect()
    paths = ["/login", "/login", "/a", "/login", "/login", "/b"]
    assert [connection.request(path).status for path in paths] == [200, 429, 200, 429, 429, 200]
    assert nginx.requests() == ["GET /login", "GET /a", "GET /b"]


def test_on_loopback_behind_a_local_terminator(net, limiter, folder):
    backend = Nginx(net.server, folder / "backend", ports=[8080])
    Nginx(net.server, folder / "terminator",
          http="upstream backend { server 127.0.0.1:8080; keepalive 1; }", server="""
        location / {
            proxy_pass http://backend;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
        }""")
    limiter.interfaces = "lo"
    limiter.attach(rules="[rule web]\nport = 8080\nlimit = 2/h",
                   settings="trusted-proxies = 127.0.0.1")
    assert net.statuses(3) == [200, 200, 429]
    assert net.statuses(3, client=2) == [200, 200, 429]
    assert (len(backend.requests()), backend.connections()) == (4, 1)


def test_head_http_1_0_and_connection_close_get_the_reply_that_they_expect(net, nginx, limiter):
    limiter.attach("--port 80 --limit 0/s")
    connection = net.connect()
    assert connection.request("/", "HEAD").status == 429
    assert connection.request("/").status == 429
    for last_request in (b"GET / HTTP/1.0\r\n\r\n", request_bytes(headers={"Connection": "close"})):
        connection = net.connect()
        assert connection.exchange(last_request).status == 429
        assert connection.read_to_end() == b""
    assert nginx.requests() == []


@both_ways
def test_a_refused_post_is_never_executed_and_its_client_reads_the_429(net, app, limiter, folder):
    limiter.attach("--port 80 --limit 0/s")
    for size in (10, 5000, 20_000_000):
        assert net.get("/pay", method="POST", body=payload(size)).json()["code"] == "RATE_LIMITED"
    (folder / "upload").write_bytes(payload(2_000_000))
    for header in ("Expect: 100-continue", "Expect:", "Transfer-Encoding: chunked"):
        answer = net.curl("--data-binary", f"@{folder}/upload", "--header", header, net.url("/pay"))
        assert '"RATE_LIMITED"' in answer.stdout
    assert app.begun == []


def test_an_idle_client_may_send_requests_in_parallel(net, nginx, limiter):
    limiter.attach("--port 80 --limit 30/s")
    with concurrent.futures.ThreadPoolExecutor(5) as pool:
        assert list(pool.map(lambda _: net.get().status, range(5))) == [200] * 5


@pytest.mark.parametrize("headers", [[], ["--header", "Connection: close"]], ids=["kept", "closed"])
def test_wrk_gets_its_rate_and_a_429_for_all_the_rest(net, nginx, limiter, headers):
    limiter.run("--port 80 --limit 200/s")
    started = time.monotonic()
    report = net.client.run("wrk", "-t1", "-c8", "-d1s", *headers, net.url()).stdout
    admitted = len(nginx.requests())
    assert 200 < admitted <= 200 + 200 * (time.monotonic() - started)
    assert "Socket errors" not in report
    assert int(re.search(r"Non-2xx or 3xx responses: (\d+)", report)[1]) > 0
    assert limiter.decisions()["pass"] - admitted in range(9)


def test_log_refuses_nothing_and_drop_answers_nothing(net, nginx, limiter):
    limiter.attach("--port 80 --limit 1/h --action log")
    connection = net.connect()
    assert connection.statuses(3) == [200] * 3
    assert limiter.decisions() == {"pass": 1, "would_limit": 2}
    limiter.command("set default --action drop")
    assert net.get(client=2).status == 200
    connection = net.connect(client=2)
    connection.send(request_bytes("/dropped"))
    assert connection.is_silent()
    assert len(nginx.requests()) == 4


def test_a_request_that_one_rule_refuses_is_charged_to_no_other(net, nginx, limiter):
    limiter.attach(rules="""
        [rule site]
        port = 80
        limit = 4/day
        [rule login]
        port = 80
        path = /login
        limit = 1/h""")
    connection = net.connect()
    assert connection.statuses(5, "/login") == [200, 429, 429, 429, 429]
    assert connection.request("/login").json()["rule"] == "login"
    assert connection.statuses(4) == [200, 200, 200, 429]
    assert connection.request("/login").retry_after > 21000


@both_ways
def test_a_client_that_hammers_with_new_connections_is_answered_at_its_syn(net, app, limiter):
    limiter.attach("--port 80 --limit 2/h")
    closing = {"Connection": "close"}
    assert net.statuses(100, headers=closing) == [200] * 2 + [429] * 98
    assert 1700 < net.get(headers=closing).retry_after <= 1800
    assert len(app.accepted) < 60
    assert limiter.decisions() == {"pass": 2, "reject": 99}
    limiter.command("reset", net.address())
    assert net.statuses(2) == [200] * 2


def test_hammering_one_path_leaves_the_others_open(net, app, limiter):
    limiter.attach("--port 80 --path /login --limit 1/h")
    assert net.statuses(60, "/login", headers={"Connection": "close"}) == [200] + [429] * 59
    assert net.get("/other").status == 200
