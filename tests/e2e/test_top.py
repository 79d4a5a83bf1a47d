"""`top`, piped and on a terminal, and the report of a dry run."""

import concurrent.futures
import re
import time

import pytest

from lab.datagrams import Sink
from lab.terminal import Terminal
from lab.variants import both_ways
from lab.waiting import wait_until

RULES = """
    [rule web]
    port = 80
    limit = 10/h

    [plan paid]
    rule = web
    members = 198.51.100.3, 2001:db8:c:3::/64
    limit = 100/h

    [rule api]
    port = 8080
    key = header:X-API-Key
    limit = 1/day
"""


def label(net, client):
    return net.address(client).replace("::1", "::/64")


def clients_on(text):
    return re.findall(r"^(198\.51\S+|key:\S+)", text, re.MULTILINE)


@pytest.fixture
def busy(net, nginx, limiter):
    limiter.attach(rules=RULES)
    for client, requests in ((1, 13), (2, 4), (3, 30)):
        net.connect(client=client).statuses(requests)
    net.connect(8080).statuses(2, headers={"X-API-Key": "hunter2"})
    return limiter


@both_ways
def test_the_report_has_each_rule_and_each_clients_quota_and_wait(net, busy):
    report = busy.json("top")
    assert [(rule["name"], rule["clients"], rule["limited"], rule["passed"], rule["refused"])
            for rule in report["rules"]] == [("web", 3, 1, 44, 3), ("api", 1, 1, 1, 1)]
    limited, key, member, light = report["clients"]
    assert limited.items() >= {"client": label(net, 1), "state": "limited", "remaining": 0,
                               "passed": 10, "refused": 3}.items()
    assert 0 <= limited["retry-after"] - net.get().retry_after < 30
    assert re.fullmatch("key:[0-9a-f]{16}", key["client"])
    assert (member["plan"], member["capacity"], member["state"]) == ("paid", 100, "ok")
    assert (light["remaining"], light["retry-after"]) == (6, 0)


def test_piped_it_is_plain_text_in_any_order(net, busy):
    text = busy.command("top").stdout
    assert re.search(r"^198\.51\.100\.1 +web +- +0 +0 +10 +3 +0/10 +[56]m\w* +limited$", text,
                     re.MULTILINE), text
    assert "\x1b" not in text and "hunter2" not in text
    one, key, three, two = clients_on(text)
    for order, expected in (("passed", [three, one, two, key]), ("left", [one, key, two, three]),
                            ("retry", [key, one, three, two])):
        assert clients_on(busy.command(f"top --sort {order}").stdout) == expected
    assert clients_on(busy.command("top web --sort passed -n 1").stdout) == [three]


def test_it_shows_who_has_since_been_banned_or_allowed(net, busy):
    busy.command("allow", net.address(1))
    busy.command("ban --for 1h", net.address(2))
    busy.command("ban", net.address(3))
    rows = {row["client"]: (row["state"], row["retry-after"])
            for row in busy.json("top web")["clients"]}
    assert rows == {net.address(1): ("allowed", 0), net.address(3): ("banned", None),
                    net.address(2): ("banned", pytest.approx(3600, abs=30))}


def test_a_global_rule_is_one_row_for_new_and_known_clients_alike(net, nginx, limiter):
    limiter.attach("--port 80 --count connections --key global --limit 3/h")
    assert net.statuses(5) + net.statuses(1, client=2) == [200] * 3 + [503] * 3
    row, = limiter.json("top")["clients"]
    assert (row["client"], row["passed"], row["refused"], row["state"]) == (
        "global", 3, 3, "limited")


def test_rates_tell_who_is_sending_now(net, limiter):
    limiter.attach("--port 53/udp --limit 100/h")
    sink = Sink(net)
    sink.send(5000, client=1)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        watching = pool.submit(limiter.json, "top --interval 1s")
        sent = 0
        while not watching.done():
            sink.send(1, client=2)
            sent += 1
            time.sleep(0.005)
    report = watching.result()
    sending, idle = report["clients"]
    rate = sending["passed-per-second"] + sending["refused-per-second"]
    assert sending["client"] == net.address(2)
    assert sent / 10 < rate * report["seconds"] < sent + 1
    assert (idle["refused"], idle["refused-per-second"]) == (4900, 0)


@pytest.mark.parametrize("line, status, words", [
    ("top --sort size", 2, "retry"), ("top --lines many", 2, "many"),
    ("top --interval 0", 2, "100ms"), ("top wbe", 1, "wbe"), ("dry-run wbe", 1, "wbe"),
    ("dry-run", 1, "action = log")])
def test_a_mistake_is_named(limiter, line, status, words):
    limiter.attach(rules=RULES)
    result = limiter.command(line, check=False)
    assert (result.returncode, result.stdout) == (status, "") and words in result.stderr


def test_on_a_terminal_it_is_live_and_takes_keys(net, busy):
    with Terminal(busy, "top --interval 100ms") as terminal:
        one, key, three, two = clients_on(terminal.wait_for("[q] quit"))
        terminal.press("s")
        assert clients_on(terminal.wait_for("sort: passed")) == [three, one, two, key]
        terminal.press("r", "r")
        assert clients_on(terminal.wait_for("rule: api")) == [key]
        terminal.press("r", "Space")
        terminal.wait_for("resume")
        net.get(client=77)
        assert net.address(77) not in terminal.screen()
        terminal.press("Space")
        terminal.wait_for(net.address(77))
        busy.command("set dns --port 53/udp --limit 5/s")
        terminal.wait_for("5/s")
        terminal.press("q")
        assert "CLIENT" not in terminal.wait_for("exit 0")


def test_it_fits_a_small_terminal_and_says_when_the_limiter_has_gone(busy):
    with Terminal(busy, "top --interval 100ms") as terminal:
        terminal.wait_for("PLAN")
        terminal.resize(5, 2)
        terminal.resize(72, 12)
        wait_until(lambda: "RETRY" in (screen := terminal.screen()) and "PLAN" not in screen,
                   "the spare columns to go")
        busy.command("detach")
        assert "detached" in terminal.wait_for("exit 1")


@both_ways
def test_a_dry_run_tells_how_many_it_would_have_hit_and_who(net, nginx, limiter):
    limiter.attach("--port 80 --limit 5/h --action log")
    for client, requests in ((1, 7), (2, 5), (3, 15), (4, 1)):
        assert net.connect(client=client).statuses(requests) == [200] * requests
    report, = limiter.json("dry-run")
    assert [(row["client"], row["passed"], row["over"]) for row in report["clients"]] == [
        (label(net, 3), 5, 10), (label(net, 1), 5, 2)]
    text = limiter.command("dry-run").stdout
    assert "would have limited 2 of 4 clients (50.0%)" in text and "12 of 28 requests" in text
    assert label(net, 3) in text and "note" not in text


def test_a_long_dry_run_is_cut_short_and_owns_up_to_what_it_has_lost(net, limiter):
    limiter.attach("--port 53/udp --limit 1/h --action log")
    sink = Sink(net)
    for client in range(1, 31):
        sink.send(1 + client, client=client)
    assert len(sink.take(495)) == 495
    text = limiter.command("dry-run").stdout
    assert clients_on(text) == [net.address(client) for client in range(30, 10, -1)]
    assert "10 more" in text and len(clients_on(limiter.command("dry-run --all").stdout)) == 30
    limiter.command("reset", net.address(30))
    assert "note: 30 of those over the limit" in limiter.command("dry-run").stdout
