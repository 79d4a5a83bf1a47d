"""One limit across several hosts."""

import contextlib
import json
import socket
import struct
import time

import pytest

from lab.fleet import REDIS_ADDRESS, URL, Fleet, offer
from lab.nginx import Nginx
from lab.waiting import wait_until

ALGORITHMS = ("token-bucket", "fixed-window", "sliding-window")
FEED = "xdp429:v1:feed"


def rule(name, limit, more=""):
    return f"[rule {name}]\nlimit = {limit}\nscope = fleet\n{more}\n"


def asked(name, limit="100/30d", more=""):
    """Nothing refills during a test, and a window hardly ever ends in one."""
    return rule(name, limit, f"port = none\n{more}")


EACH_ALGORITHM = "".join(asked(name, more=f"algorithm = {name}") for name in ALGORITHMS)


@pytest.fixture
def fleet(net, folder):
    with contextlib.closing(Fleet(net, folder)) as made:
        yield made


def spend(host, cost, name="api", key="alice"):
    assert host.ask(f"/rule/{name}?key={key}&cost={cost}").status == 200


def left(host, name="api", key="alice"):
    return int(host.ask(f"/rule/{name}?key={key}&cost=0").headers["ratelimit-remaining"])


def expect_left(hosts, count, name="api", key="alice"):
    for host in hosts:
        wait_until(lambda: left(host, name, key) <= count, f"{name} to have {count} left")
        assert left(host, name, key) == count


def wait_for_records(host, count):
    wait_until(lambda: host.fleet_metric("records_total", direction="received") >= count,
               f"{count} records")


def is_banned(host, client):
    return host.ask(f"/rule/api?client={client}&cost=0").status == 403


def expect_ban(hosts, client, banned=True):
    for host in hosts:
        wait_until(lambda: is_banned(host, client) == banned, f"{client}'s ban to be {banned}")


@pytest.mark.old_kernel
def test_spending_adds_up_and_a_host_that_joins_or_restarts_picks_it_up(fleet):
    first, second = fleet.run(EACH_ALGORITHM, hosts=2)
    for name in ALGORITHMS:
        spend(first, 10, name)
        spend(second, 25, name)
        expect_left([first, second], 65, name)

    [third] = fleet.run(EACH_ALGORITHM, hosts=1)
    first.kill()
    for name in ALGORITHMS:
        assert left(third, name) == 65
        spend(third, 5, name)
        expect_left([second], 60, name)
    first.agent()
    first.wait_for_sharing()
    for name in ALGORITHMS:
        expect_left([first], 60, name)
        assert left(first, name, key="bob") == 100
    wait_until(lambda: "sharing among 3 hosts" in third.command("status").stdout, "three hosts")


def test_requests_by_key_share_a_bucket_and_no_key_reaches_redis(fleet, folder):
    secret = "sk-live-4f9a7c"
    rules = (rule("api", "4/h", "port = 80\nkey = header:X-API-Key")
             + "[plan paid]\nrule = api\nmembers = sk-paid-1\nlimit = 6/h\n"
             + "[rule local]\nport = none\nlimit = 100/30d\n")
    first, second = hosts = fleet.run(rules, hosts=2)
    for host in hosts:
        Nginx(host.host, host.folder / "nginx", ports=(80,))
    spend(first, 50, "local")
    for key, admitted in (secret, 1), ("sk-paid-1", 3):
        assert first.connect().statuses(3, headers={"X-API-Key": key}) == [200] * 3
        expect_left([second], admitted, key=key)
        assert (second.connect(client=2).statuses(admitted + 1, headers={"X-API-Key": key})
                == [200] * admitted + [429])
    assert left(second, "local") == 100

    keys = fleet.redis.call("KEYS", "*")
    assert all(key.startswith(b"xdp429:") and fleet.redis.call("TTL", key) > 0 for key in keys)
    fleet.redis.call("CONFIG", "SET", "rdbcompression", "no")
    assert not any(b"sk-" in key + fleet.redis.call("DUMP", key) for key in keys)


def test_connections_are_shared_from_the_first(fleet):
    rules = (rule("each", "2/h", "port = 2222/tcp")
             + rule("all", "2/h", "port = 2223/tcp\nkey = global"))
    first, second = hosts = fleet.run(rules, hosts=2)
    records = 0
    # A global rule has a second bucket, for clients that have completed a handshake.
    for port, buckets in (2222, 1), (2223, 2):
        for host in hosts:
            listener = host.host.socket()
            listener.bind(("", port))
            listener.listen()
        first.connect(port)
        records += buckets
        wait_for_records(second, records)
        second.connect(port)
        with pytest.raises(ConnectionRefusedError):
            second.connect(port)


def test_a_flood_gets_one_hosts_allowance_and_a_modest_client_all_it_sends(net, fleet):
    """scripts/bench measures this closely. Here the bounds leave room for a busy machine."""
    hosts = fleet.run(rule("dns", "100/s", "port = 53/udp"))
    for host in hosts:
        host.listen_for_datagrams()
    admitted, refused = offer(net, hosts, 3)
    assert 300 < admitted < 700 and refused == 0  # one host admits 400, and three alone 1,200

    fleet.redis.kill()
    admitted, refused = offer(net, hosts, 2)
    assert 400 < admitted < 1000 and refused == 0
    assert hosts[0].fleet_metric("up") == 0
    assert "enforces its fleet's limits alone" in hosts[0].command("status").stdout

    fleet.redis.start()
    assert offer(net, hosts, 1)[1] == 0
    for host in hosts:
        host.wait_for_sharing()
    admitted, refused = offer(net, hosts, 3)
    assert 200 < admitted < 650 and refused == 0
    assert hosts[0].log().count("sharing through") == 2


def test_levels_have_what_two_hosts_spent_at_once(fleet):
    hosts = fleet.run(asked("api"), hosts=2)
    keys = [f"client{number}" for number in range(40)]
    for key in keys:
        for host in hosts:
            spend(host, 10, key=key)
        time.sleep(0.02)
    [joiner] = fleet.run(asked("api"), hosts=1)
    assert [left(joiner, key=key) for key in keys] == [80] * len(keys)


def test_a_retry_neither_loses_nor_doubles(fleet):
    first, second = hosts = fleet.run(asked("api"), hosts=2)
    # Redis runs what it was sent when it wakes, and is then sent the same again.
    with fleet.redis.frozen():
        spend(first, 7)
        first.wait_for_sharing(False)
        spend(first, 3)
    expect_left(hosts, 90)
    newest = [entry for _, (_, entry) in fleet.redis.call("XRANGE", FEED, "-", "+")]
    for entry in newest:
        fleet.redis.call("XADD", FEED, "*", "spent", entry)

    with first.cut_off():
        spend(first, 10)
        spend(second, 20)
        first.wait_for_sharing(False)
        assert (left(first), left(second)) == (80, 70)
    expect_left(hosts, 60)

    fleet.redis.kill()
    for host in hosts:
        host.wait_for_sharing(False)
        spend(host, 15)
    fleet.redis.start()
    expect_left(hosts, 30)


def test_bans_and_unbans_reach_every_host(fleet):
    rules = asked("api") + rule("web", "1/h", "port = 80\nban-after = 1/h\nban-for = 1h")
    first, second = hosts = fleet.run(rules, hosts=2)
    first.command("ban 203.0.113.0/24 203.0.113.9 --for 1h")
    first.command("allow 192.0.2.1")
    expect_ban(hosts, "203.0.113.7")
    second.command("unban 203.0.113.0/24")
    expect_ban(hosts, "203.0.113.9", False)
    second.command("ban 203.0.113.9")
    second.command("ban -", input="stolen-key\n")
    wait_until(lambda: first.ask("/rule/api?key=stolen-key").status == 403, "the key's ban")
    assert "192.0.2.1" in first.command("lists").stdout

    Nginx(first.host, first.folder / "nginx", ports=(80,))
    assert first.connect().statuses(3) == [200, 429, 429]
    wait_until(lambda: "198.51.100.1" in second.command("lists").stdout, "the automatic ban")
    with pytest.raises(TimeoutError):
        second.connect(timeout=0.3)

    second.command("unban 198.51.100.1")
    wait_until(lambda: "198.51.100.1" not in first.command("lists").stdout, "the unban")
    assert first.connect().request().status == 429


def test_bans_outlast_an_empty_redis_and_unbans_an_absent_host(fleet):
    first, second = hosts = fleet.run(asked("api"), hosts=2)
    first.command("ban 203.0.113.1 203.0.113.2 203.0.113.3")
    expect_ban(hosts, "203.0.113.3")
    second.stop()
    fleet.redis.kill()
    first.kill()
    first.command("unban 203.0.113.1")
    first.agent()
    first.command("ban 203.0.113.4")

    fleet.redis.start()
    second.start("run", "-c", second.file)
    expect_ban(hosts, "203.0.113.4")
    expect_ban(hosts, "203.0.113.1", False)
    fleet.redis.call("FLUSHALL")
    [third] = fleet.run(asked("api"), hosts=1)
    expect_ban([third], "203.0.113.2")
    assert not is_banned(third, "203.0.113.1")


def test_malformed_data_harms_nothing(fleet):
    first, second = hosts = fleet.run(asked("api"), hosts=2)
    spend(first, 10)
    first.command("ban 203.0.113.1")
    expect_left(hosts, 90)
    expect_ban(hosts, "203.0.113.1")
    redis = fleet.redis
    for _, (field, value) in redis.call("XRANGE", FEED, "-", "+"):
        for damaged in b"", value[:-1], value + b"x", value[:-9] + b"\xff" * 9, b"\xff" * 400_000:
            redis.call("XADD", FEED, "*", field, damaged)
    redis.call("XADD", FEED, "*", "other", "thing")
    redis.call("HSET", "xdp429:v1:bans", "junk", b"\0" * 64)
    wait_until(lambda: second.fleet_metric("malformed_total") > 10, "the junk to be counted")

    def replace_every_key(*command):
        for key in redis.call("KEYS", "*"):
            redis.call("EVAL", "redis.call('DEL', KEYS[1]) redis.call(ARGV[1], KEYS[1], 'junk')",
                       1, key, *command)

    def both_write_again():
        if redis.call("TYPE", FEED) != b"stream":
            return False
        writers = {value[8:16] for _, (field, value) in redis.call("XRANGE", FEED, "-", "+")
                   if field == b"spent"}
        return len(writers) == 2

    for number, damage in enumerate([
            lambda: redis.call("XADD", FEED, f"{2**64 - 1}-{2**64 - 1}", "spent", "x"),
            lambda: replace_every_key("SET"), lambda: replace_every_key("LPUSH")], 1):
        damage()
        wait_until(both_write_again, "the feed to be made anew")
        spend(first, 10)
        expect_left(hosts, 90 - 10 * number)
    assert is_banned(second, "203.0.113.1")
    assert second.scrape().total("xdp429_worker_crashes_total") == 0


def test_a_forged_flood_does_not_reach_redis_and_a_real_client_in_it_does(net, fleet):
    first, second = fleet.run(rule("dns", "20/h", "port = 53/udp"), hosts=2)
    first.listen_for_datagrams()
    forger = net.client.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
    real = net.client_socket(socket.SOCK_DGRAM)
    rest = socket.inet_aton(first.address) + struct.pack("!4H", 9, 53, 8, 0)
    for source in range(20_000):
        forger.sendto(struct.pack("!BxH4xBB2xI", 0x45, 28, 64, 17, 0x64400000 + source) + rest,
                      (first.address, 0))
        if source % 1000 == 999:
            real.sendto(b"real", (first.address, 53))
    assert first.decisions("dns") == {"pass": 20_020}
    wait_for_records(second, 1)
    assert first.fleet_metric("records_total", direction="sent") < 400
    second.listen_for_datagrams()
    for _ in range(20):
        real.sendto(b"real", (second.address, 53))
    assert second.decisions("dns")["drop"] >= 5


def test_user_password_database_prefix_and_unix_socket(fleet, folder):
    password = "correct horse %s"
    fleet.redis.start()
    fleet.redis.call("ACL", "SETUSER", "edge", "on", f">{password}", "~shop:*", "+@read", "+@write",
                     "+@transaction", "+time", "+select")
    file = folder / "password"
    file.write_text("wrong\n")
    file.chmod(0o600)
    login = (f"fleet-user = edge\nfleet-password-file = {file}\nfleet-prefix = shop\n"
             "decisions = 127.0.0.1:9430\n")
    first, second = hosts = fleet.add(), fleet.add()
    first.run(rules=asked("api"), settings=f"{login}fleet = {URL}:6379/3")
    wait_until(lambda: "refused the user or the password" in first.log(), "the refusal")
    assert first.json("status")["fleet"] == {"server": f"{URL}:6379/3", "sharing": False,
                                             "hosts": 0}

    file.write_bytes(f"\ufeff{password}\r\n".encode())
    first.command("reload")
    second.run(rules=asked("api"), settings=f"{login}fleet = unix://{fleet.redis.path}?db=3")
    for host in hosts:
        host.wait_for_sharing()
    spend(first, 10)
    expect_left(hosts, 90)
    assert fleet.redis.call("INFO", "keyspace").count(b"db") == 1
    assert b"db3:" in fleet.redis.call("INFO", "keyspace")
    shown = [first.log(), first.scrape().text, json.dumps(first.json("status")),
             first.command("rules").stdout]
    assert not any("horse" in text for text in shown)

    first.reload("[rule web]\nport = 80\nlimit = 1/s")
    wait_until(lambda: b"connected_clients:2\r" in fleet.redis.call("INFO", "clients"),
               "the host to leave")


@pytest.mark.parametrize("settings, complaint", [
    (f"fleet = {URL}\nfleet-password-file = /nonexistent", "cannot read /nonexistent"),
    (f"fleet = {URL}\nfleet-password-file = /dev/null", "is empty"),
    # Refused for want of TLS, or where hiredis has that, for want of the authority.
    (f"fleet = rediss://{REDIS_ADDRESS}\nfleet-ca-file = /dev/null", "needs TLS|cannot read PEM"),
])
def test_check_refuses_a_server_that_cannot_be_reached_so(limiter, settings, complaint):
    file = limiter.write_file(rule("web", "1/s", "port = 80"), settings)
    result = limiter.command("check -c", file, check=False)
    assert result.returncode == 2
    assert any(each in result.stderr for each in complaint.split("|"))
