"""Plans: another limit for named clients of a rule."""

import ipaddress

from lab.client import request_bytes
from lab.datagrams import Sink
from lab.endpoint import ENDPOINT, connect_to_endpoint
from lab.variants import both_ways

WEB = "[rule web]\nport = 80\nlimit = 2/h\n"
API = WEB + "key = header:X-API-Key\n"


def plan(name, limit, members, more=""):
    return f"[plan {name}]\nrule = web\nlimit = {limit}/h\nmembers = {members}\n{more}\n"


def admitted(net, client=1, key=None, tries=12):
    with net.connect(client=client) as connection:
        statuses = connection.statuses(tries, headers={"X-API-Key": key} if key else None)
    assert statuses == sorted(statuses) and statuses[-1] != 200
    return statuses.count(200)


@both_ways
def test_members_by_address_and_prefix_each_have_the_plans_limit(net, nginx, limiter):
    limiter.attach(rules=WEB + plan("wide", 4, "198.51.100.16/29, 2001:db8:c:16::/63") +
                   plan("narrow", 6, net.address(18)) + plan("slow", 1, net.address(3)) +
                   plan("widest", 3, "198.51.100.16/28, 2001:db8:c:10::/60"))
    other = 24 if net.family == 4 else 19
    assert {client: admitted(net, client) for client in (1, 3, 16, 17, 18, other)} == {
        1: 2, 3: 1, 16: 4, 17: 4, 18: 6, other: 3}
    refusal = net.get(client=18)
    assert (refusal.headers["ratelimit-limit"], refusal.json()["limit"]) == ("6", 6)
    assert 570 < refusal.retry_after <= 600


def test_a_member_key_has_its_limit_from_any_address(net, nginx, limiter):
    limiter.attach(rules=API + plan("paid", 5, "alpha, beta", "status = 402"))
    assert net.statuses(3, client=2, headers={"X-API-Key": "alpha"}) == [200] * 3
    assert [admitted(net, key=key) for key in ("alpha", "beta", "Beta", None)] == [2, 5, 2, 2]
    assert [net.get(headers={"X-API-Key": key}).status for key in ("beta", "Beta")] == [402, 429]


def test_a_shared_plan_is_one_bucket_for_the_datapath_and_the_endpoint(net, nginx, limiter):
    limiter.run(rules=API + plan("tenant", 5, f"alpha, beta, {net.address(7)}", "shared = yes") +
                plan("other", 3, "gamma", "shared = yes"), settings=ENDPOINT)
    assert net.get(headers={"X-API-Key": "alpha"}).status == net.get(client=7).status == 200
    with connect_to_endpoint(net.server) as endpoint:
        assert endpoint.request("/rule/web?key=beta").headers["ratelimit-remaining"] == "2"
    assert [admitted(net, key=key) for key in ("beta", "alpha", "gamma")] == [2, 0, 3]
    assert limiter.json("inspect", net.address(7))["buckets"][0]["client"] == "plan:tenant"


@both_ways
def test_plans_apply_to_packets_connections_and_open_connections(net, nginx, limiter):
    rules = {"dns": "port = 53/udp\nlimit = 1/h",
             "new": "port = 80\ncount = connections\nlimit = 1/h",
             "open": "port = 8080\ncount = open-connections\nlimit = 1"}
    limiter.attach(rules="".join(
        f"[rule {name}]\n{keys}\n[plan more-{name}]\nrule = {name}\nmembers = {net.address(2)}\n"
        f"limit = {3 if name == 'open' else '3/h'}\n" for name, keys in rules.items()))
    sink = Sink(net)
    for client, limit in ((1, 1), (2, 3)):
        sink.expect(limit, of=5, client=client)
        assert net.statuses(limit + 1, client=client) == [200] * limit + [429]
        assert [net.connect(8080, client).request().status
                for _ in range(limit + 1)] == [200] * limit + [503]


def test_a_plan_is_made_joined_tuned_and_left_while_a_client_is_connected(net, nginx, limiter):
    limiter.attach(rules=API)
    connection = net.connect()

    def more():
        return connection.statuses(10, headers={"X-API-Key": "alpha"}).count(200)

    assert more() == 2
    limiter.command("plan paid --rule web --limit 5/h")
    assert more() == 0
    limiter.command("join paid -", input="alpha\n")
    assert more() == 5
    limiter.command("plan paid --limit 8/h")
    assert more() == 3
    limiter.reload(API)
    assert more() == 0 and net.get(headers={"X-API-Key": "alpha"}).json()["limit"] == 8
    limiter.command("leave paid -", input="alpha\n")
    assert more() == 0 and net.get(headers={"X-API-Key": "alpha"}).json()["limit"] == 2


def test_a_hundred_thousand_members_from_a_file_and_as_many_from_a_command(net, nginx, limiter,
                                                                           folder):
    (folder / "keys").write_text("".join(f"customer-{n}\n" for n in range(100_000)))
    last = ipaddress.ip_address(net.address(200))
    (folder / "addresses").write_text("".join(f"{last - 2 * n}\n" for n in range(100_000)))
    limiter.attach(rules=API + plan("paid", 4, "alpha", f"members-file = {folder}/keys"))
    limiter.command("plan partners --rule web --limit 6/h")
    limiter.command("join partners --from", folder / "addresses")
    assert [admitted(net, key=f"customer-{n}") for n in (0, 54_321, 99_999, 100_000)] == [
        4, 4, 4, 2]
    assert [admitted(net, client) for client in (2, 199, 200, 202)] == [6, 2, 6, 2]


def test_unknown_keys_never_evict_a_members_balance(net, nginx, limiter):
    limiter.attach(rules=API + plan("paid", 5, "alpha"), settings="max-clients = 1024")
    for key in ("alpha", "stranger"):
        assert net.get(headers={"X-API-Key": key}).status == 200
    flood = net.connect(client=2)
    for batch in range(100):
        keys = (f"{batch}-{n}" for n in range(50))
        flood.send(b"".join(request_bytes(headers={"X-API-Key": key}) for key in keys))
        assert [flood.response().status for _ in range(50)] == [200] * 50
    assert admitted(net, key="stranger") == 2, "the flood was too small to evict anything"
    assert admitted(net, key="alpha") == 4
