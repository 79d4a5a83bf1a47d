"""Behind a trusted proxy, lists and rules judge the forwarded client."""

from lab.variants import both_ways

RULE = "[rule web]\nport = 80\nlimit = 2/h\n"
PROXY = 200
TRUSTED = f"trusted-proxies = 198.51.100.{PROXY}, 2001:db8:c:{PROXY}::1, 172.16.0.0/12\n"


def forward(connection, *values, name="X-Forwarded-For"):
    return connection.request(headers=[(name, value) for value in values]).status


@both_ways
def test_one_clients_refusal_does_not_harm_others_on_the_connection(net, nginx, limiter):
    limiter.attach(rules=RULE, settings=TRUSTED)
    proxy = net.connect(client=PROXY)
    for client in ("203.0.113.1", "203.0.113.2", "2001:db8:f::1"):
        assert [forward(proxy, client) for _ in range(3)] == [200, 200, 429]
    assert forward(proxy, "2001:db8:f::2") == 429
    assert proxy.statuses(5) == [200] * 5, "requests that name no client pass"
    assert (len(nginx.requests()), nginx.connections()) == (11, 1)


def test_the_client_is_the_first_untrusted_address_from_the_right(net, nginx, limiter):
    limiter.attach(rules=RULE, settings=TRUSTED)
    proxy = net.connect(client=PROXY)
    client = net.address()
    assert net.statuses(2) == [200, 200]
    for values in ([client], [f"192.0.2.1, {client}"], [f"192.0.2.2,{client} , 172.16.0.1"],
                   ["192.0.2.3", f"{client}, 172.16.0.1", "172.17.0.1"], [f"junk, {client}"],
                   [f"{client}:4711"], [f"::ffff:{client}"], ["192.0.2.4, " * 200 + client]):
        assert forward(proxy, *values) == 429, values
    assert forward(proxy, f"{client}, 192.0.2.5") == 200


def test_the_header_means_nothing_from_anyone_else(net, nginx, limiter):
    limiter.attach(rules=RULE, settings=TRUSTED + "allow = 192.0.2.3")
    connection = net.connect()
    assert [forward(connection, f"192.0.2.{n}") for n in (1, 1, 2, 3)] == [200, 200, 429, 429]
    assert forward(net.connect(client=PROXY), "192.0.2.1") == 200


def test_the_operator_may_name_another_header(net, nginx, limiter):
    limiter.attach(rules=RULE, settings=TRUSTED + "client-header = CF-Connecting-IP")
    proxy = net.connect(client=PROXY)
    statuses = [proxy.request(headers={"cf-connecting-ip": "203.0.113.1",
                                       "X-Forwarded-For": f"192.0.2.{n}"}).status for n in range(3)]
    assert statuses == [200, 200, 429]
    assert forward(proxy, "203.0.113.2", name="CF-Connecting-IP") == 200


def test_lists_and_bans_judge_the_forwarded_client_by_an_http_answer(net, nginx, limiter):
    limiter.attach(rules=RULE, settings=TRUSTED + "allow = 203.0.113.1\ndeny = 203.0.113.2")
    limiter.command("ban 203.0.113.3")
    proxy = net.connect(client=PROXY)
    statuses = [forward(proxy, f"203.0.113.{n}") for n in (1, 1, 1, 2, 3, 4)]
    assert statuses == [200, 200, 200, 403, 403, 200]
    assert nginx.connections() == 1


@both_ways
def test_a_proxy_is_never_limited_or_banned_as_a_client(net, nginx, limiter):
    limiter.attach(rules=RULE + "[rule opens]\nport = 80\ncount = connections\nlimit = 1/h\n"
                                "[rule flood]\nport = 80\ncount = packets\nlimit = 1/h\n",
                   settings=TRUSTED + "deny = 198.51.100.0/24, 2001:db8:c::/48")
    limiter.command("ban", net.address(PROXY), check=False)
    for n in range(5):
        assert forward(net.connect(client=PROXY), f"203.0.113.{n}") == 200
