"""Which requests a rule names, and whose bucket pays."""

from lab.endpoint import ENDPOINT, connect_to_endpoint
from lab.variants import each_family

LOGIN_SPELLINGS = [
    "/login", "/login/", "/login/reset", "/login?next=/", "/login#top", "/LOGIN", "/%6cogin",
    "/%6C%6f%67%69%6e", "//login", "///login//", "/./login", "/a/../login", "/a/b/../../login",
    "/a/%2e%2e/login", "/a%2f..%2flogin", "/%2flogin", "/login%2f", "/login/.", "/login/a/..",
    "/a//../login", "http://example.org/login", "HTTP://example.org:80//login?a",
    "/" + "a/" * 300 + "../" * 300 + "login", "/" + "a" * 5000 + "/../login", "/" * 5000 + "login",
]
OTHER_PATHS = ["/", "/login-help", "/logins", "/logi", "/a/login", "/?/login", "/a?b=/../login",
               "/%256cogin", "http://login/", "http://example.org/login-help"]
SECRET = "sk-live-4f9a1c77e2b0"


def refused(net, requests):
    """Those of the requests, given as arguments for `get`, that get a 429."""
    return [each for each in requests if net.get(**each).status == 429]


def test_every_spelling_of_a_path_is_that_path_and_no_other_is(net, nginx, limiter):
    limiter.attach("--port 80 --path /login --limit 0/s")
    assert [path for path in LOGIN_SPELLINGS if net.get(path).status != 429] == []
    assert [path for path in OTHER_PATHS if net.get(path).status != 200] == []
    assert len(nginx.requests()) == len(OTHER_PATHS)


def test_every_spelling_of_a_host_is_that_host_and_no_other_is(net, nginx, limiter):
    limiter.attach("--port 80 --host api.example.org --limit 0/s")
    named = [{"host": host} for host in ("api.example.org", "API.Example.ORG", "api.example.org:80",
                                         "api.example.org.", "api.example.org.:81",
                                         "  api.example.org  ")]
    named.append({"path": "http://api.example.org/", "host": "example.org"})
    others = [{"host": host} for host in ("example.org", "api.example.org.uk", "xapi.example.org")]
    others.append({"path": "http://example.org/", "host": "api.example.org"})
    assert refused(net, named + others) == named


def test_method_host_and_path_must_all_match_one_of_their_lists(net, nginx, limiter):
    limiter.attach("--port 80 --method POST,PUT --host a.test,b.test --path /x,/y/z --limit 0/s")
    named = [{"method": "POST", "host": "a.test", "path": "/x"},
             {"method": "PUT", "host": "b.test", "path": "/y/z/1"}]
    others = [named[0] | change for change in ({"method": "GET"}, {"method": "POSTS"},
                                               {"host": "c.test"}, {"path": "/y"})]
    assert refused(net, named + others) == named


def assert_key_is_the_subject(net, spellings, other_key):
    """Under 1/h. Every spelling carries one key, and `other_key` a different one."""
    assert net.get(**spellings[0]).status == 200
    for client, spelling in enumerate(spellings, 1):
        assert net.get(client=client, **spelling).status == 429, spelling
    assert net.statuses(2, **other_key) == [200, 429]
    assert net.statuses(2) == [200, 429], "with no key, the address is the subject"
    assert net.get(client=2).status == 200


def test_a_header_as_the_key(net, nginx, limiter):
    limiter.attach("--port 80 --key header:X-API-Key --limit 1/h")
    spellings = [{"X-API-Key": "abc"}, {"x-api-key": "abc"}, {"X-API-KEY": " \tabc  "},
                 {"X-API-Key-2": "other", "X-API-Key": "abc"}]
    assert_key_is_the_subject(net, [{"headers": each} for each in spellings],
                              {"headers": {"X-API-Key": "ABC"}})


def test_a_cookie_as_the_key(net, nginx, limiter):
    limiter.attach("--port 80 --key cookie:session --limit 1/h")
    spellings = ["session=abc", "a=1; session=abc; b=2", "xsession=1;session=abc",
                 f"pad={'x' * 8000}; session=abc"]
    assert_key_is_the_subject(net, [{"headers": {"Cookie": each}} for each in spellings],
                              {"headers": {"Cookie": "session=abd"}})


def test_a_query_parameter_as_the_key(net, nginx, limiter):
    limiter.attach("--port 80 --key query:token --limit 1/h")
    spellings = ["/?token=abc", "/a?b=1&token=abc&c=2", "/?xtoken=1&token=abc", "/?token=%61bc",
                 "/?%74oken=abc"]
    assert_key_is_the_subject(net, [{"path": each} for each in spellings], {"path": "/?token=abd"})


@each_family
def test_a_global_key_answers_503(net, nginx, limiter):
    limiter.attach("--port 80 --key global --limit 2/h")
    assert [net.get(client=n).status for n in (1, 2, 3, 1)] == [200, 200, 503, 503]


def test_invented_keys_do_not_flush_a_spent_one(net, nginx, limiter):
    limiter.attach(rules="[rule api]\nport = 80\nkey = header:X-API-Key\nlimit = 1/h",
                   settings="max-clients = 1024")
    assert net.statuses(2, headers={"X-API-Key": SECRET}) == [200, 429]
    connection = net.connect(client=2)
    for invented in range(10240):
        connection.request(headers={"X-API-Key": invented})
    assert net.get(headers={"X-API-Key": SECRET}).status == 429


def test_a_keys_value_is_neither_shown_nor_kept(net, nginx, limiter):
    keyed = "count = requests\nkey = header:X-API-Key\nlimit = 1/h\n"
    limiter.run(rules=f"[rule api]\nport = 80, 443\n{keyed}"
                      f"[rule trial]\nport = 80\n{keyed.replace('1/h', '0/s')}action = log",
                settings=ENDPOINT)
    connection = net.connect()
    assert connection.request(headers={"X-API-Key": SECRET}).status == 200
    refusal = connection.request(headers={"X-API-Key": SECRET})
    assert refusal.status == 429
    shown = [refusal.head.decode(), refusal.body.decode(), limiter.scrape().text, limiter.log(),
             *(limiter.command(line).stdout for line in ("status", "lists", "rules"))]
    for line in ("top", "inspect -", "dry-run trial"):
        for form in ("", "--json"):
            shown.append(limiter.command(f"{line} {form}", input=SECRET).stdout)
            assert "key:" in shown[-1]
    asked = connect_to_endpoint(net.server).request("/request/443", headers={
        "X-Forwarded-For": "192.0.2.1", "X-Forwarded-Method": "GET", "X-Forwarded-Uri": "/",
        "X-Forwarded-Host": "example.org", "X-API-Key": SECRET})
    assert asked.status == 429
    assert SECRET not in "".join(shown)

    dumps = {pin.name: net.server.run("bpftool", "--json", "map", "dump", "pinned", pin,
                                      check=False).stdout
             for pin in (limiter.pins / "maps").iterdir()}

    def maps_holding(text):
        as_dumped = ",".join(f'"0x{byte:02x}"' for byte in text.encode())
        return [name for name, dump in dumps.items() if as_dumped in dump]

    assert maps_holding("RATE_LIMITED")
    assert maps_holding(SECRET) == []
