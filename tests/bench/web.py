"""The sections that time plain HTTP."""

import functools

import wrk
from results import OURS, Row, at_most
from server import Server

UNLIMITED, LIMIT_REQ, HAPROXY = "no limiter", "limit_req", "HAProxy"
PLENTY = 1_000_000
ALGORITHMS = ["token-bucket", "fixed-window", "sliding-window", "sliding-log", "leaky-bucket"]

# With the request line and the host, 600 bytes.
BROWSER = [
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko)"
    " Chrome/130.0.0.0 Safari/537.36",
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Accept-Encoding: gzip, deflate, br, zstd",
    "Accept-Language: en-GB,en;q=0.9",
    "Connection: keep-alive",
    "Referer: http://www.example.org/catalogue/chairs?page=2",
    "Sec-Fetch-Dest: document",
    "Sec-Fetch-Mode: navigate",
    "Sec-Fetch-Site: same-origin",
    "Upgrade-Insecure-Requests: 1",
    "Cookie: theme=dark; session=0123456789abcdef0123456789abcdef01234567",
]
PATH = "/catalogue/chairs/1042"


def rule(limit, more=""):
    return f"[rule web]\nport = 80\nlimit = {limit}\n{more}\n"


def polled(session):
    return Server(session).polled()


def compare(session, servers, cost, rounds=5):
    return session.medians({name: functools.partial(cost, server)
                            for name, server in servers.items()}, rounds)


def refusals(session):
    """Refusals: server CPU for each 429"""
    peers = {LIMIT_REQ: polled(session).limit_req(1), HAPROXY: polled(session).haproxy(1)}
    ours = {count: polled(session).nginx().xdp429(rule("1/s", f"count = {count}"))
            for count in ("requests", "connections")}

    def better(figures):
        return min(figures[name] for name in peers)

    kept = compare(session, peers | {OURS: ours["requests"]}, Server.refused_cost, rounds=11)
    yield Row.of("On a keep-alive connection", "µs", kept,
                 at_most(better(kept) / 2.5, "1/2.5 of the better"))
    closed = compare(session, peers | ours, lambda server: server.refused_cost(
        arguments=wrk.headers(["Connection: close"])))
    for count in ours:
        yield Row(f"A connection for each request, counting {count}", "µs", closed[count],
                  {name: closed[name] for name in peers},
                  at_most(better(closed) / 2, "1/2 of the better"))


def browsing(lines):
    return lambda server: server.admitted_cost(server.net.url(PATH), wrk.headers(lines))


def requests(session):
    """Admitted requests: server CPU for each response from nginx"""
    plain = polled(session).nginx()
    paths = "".join(f"[rule r{n}]\nport = 80\npath = /catalogue/{name}\nlimit = {PLENTY}/s\n"
                    for n, name in enumerate(["chairs", *(f"aisle-{n}" for n in range(49))]))
    figures = compare(session, {
        UNLIMITED: plain,
        LIMIT_REQ: polled(session).limit_req(PLENTY),
        OURS: polled(session).nginx().xdp429(rule(f"{PLENTY}/s")),
        "paths": polled(session).nginx().xdp429(paths),
    }, browsing(BROWSER), rounds=7)
    with_paths = figures.pop("paths")

    def target(figures):
        return at_most(1.1 * figures[UNLIMITED], "no limiter +10%")

    yield Row.of("A browser's 600-byte head", "µs", figures, target(figures))
    yield Row("The same, 50 path rules on the port", "µs", with_paths,
              {UNLIMITED: figures[UNLIMITED]}, target(figures))

    crumbs = "".join(f"tracker{n}={'x' * 86}; " for n in range(40))
    figures = compare(session, {
        UNLIMITED: plain,
        LIMIT_REQ: polled(session).limit_req(PLENTY, key="$cookie_session"),
        OURS: polled(session).nginx().xdp429(rule(f"{PLENTY}/s", "key = cookie:session")),
    }, browsing([line.replace("theme=dark; ", crumbs) for line in BROWSER]), rounds=7)
    yield Row.of("4 KB of cookies, keyed by the last", "µs", figures, target(figures))


def quotas(session):
    """Admitted requests of 4,096 API keys, by algorithm: server CPU for each response"""
    keys = wrk.rotating_keys(session, 4096)
    costs = compare(session, {
        name: polled(session).nginx().xdp429(
            rule("100/s", f"key = header:X-Key\nalgorithm = {name}")) for name in ALGORITHMS
    }, lambda server: server.admitted_cost(arguments=keys))
    plain = costs.pop("token-bucket")
    for name, cost in costs.items():
        yield Row(name, "µs", cost, {"token-bucket": plain}, at_most(2 * plain, "twice"))
