"""The sections that time the agent's answers."""

import functools
import time

import wrk
from lab.certificates import Authority, tls_keys
from lab.cpus import on_cpu
from lab.limiter import ROOT
from results import OURS, Row, at_least, at_most
from server import CONTENT, Server
from session import CLIENT_CPU
from web import LIMIT_REQ, PLENTY, UNLIMITED, compare

HOST = "example.org"
REQUEST = f"GET / HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n\r\n".encode()
CLIENTS = range(1, 101)
# What the responder agrees on with the same client. Left alone, nginx may pick a dearer curve.
NGINX_TLS = ("ssl_protocols TLSv1.3; ssl_ecdh_curve X25519;"
             " ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;")
RECIPES = ROOT / "packaging" / "recipes"


def polite_cost(server, context=None):
    """Microseconds for each 429, to clients that all stay within the responder's budgets."""
    before = server.cpu_seconds()
    for client in CLIENTS:
        with on_cpu(CLIENT_CPU), server.net.client_socket(client=client) as plain:
            plain.connect((server.net.server_address, 443 if context else 80))
            with context.wrap_socket(plain, server_hostname=HOST) if context else plain as peer:
                peer.sendall(REQUEST)
                reply = b"".join(iter(functools.partial(peer.recv, 4096), b""))
        assert reply.startswith(b"HTTP/1.1 429 "), reply
        time.sleep(0.001)
    return (server.cpu_seconds() - before) / len(CLIENTS) * 1e6


def hammered_share(server):
    """The percentage of a CPU that one client costs, once it has ignored its first 429s."""
    url = server.net.url(port=443, scheme="https")
    with wrk.running(server.net.client, url, wrk.headers(["Connection: close"])) as report:
        time.sleep(0.2)
        start, before = time.monotonic(), server.cpu_seconds()
        time.sleep(0.5)
        share = (server.cpu_seconds() - before) / (time.monotonic() - start)
    assert report.refusals == report.responses, report.text
    return 100 * share


def responder(session):
    """The responder: server CPU for a new connection and its 429"""
    authority = Authority(session.folder())
    context = authority.context()
    refusing = "[rule web]\ncount = connections\nlimit = 0/s\n"
    servers = {"nginx": Server(session).nginx("return 429;"),
               OURS: Server(session).xdp429(f"{refusing}port = 80")}
    yield Row.of("Plain HTTP", "µs", compare(session, servers, polite_cost))

    for work, kind in (("TLS 1.3, RSA 2048", "rsa"), ("TLS 1.3, ECDSA P-256", "ecdsa")):
        pair = authority.issue(HOST, kind)
        servers = {
            "nginx": Server(session).nginx(
                f"{NGINX_TLS} ssl_certificate {pair.chain}; ssl_certificate_key {pair.key};"
                " return 429;", port="443 ssl"),
            OURS: Server(session).xdp429(f"{refusing}port = 443\n{tls_keys(pair)}"),
        }
        figures = compare(session, servers, functools.partial(polite_cost, context=context))
        yield Row.of(work, "µs", figures, at_most(figures["nginx"], "nginx"))
    yield Row.of("A TLS client that ignores its 429s", "% of a CPU",
                 compare(session, servers, hammered_share, rounds=3))


def decisions(session):
    """The decision endpoint"""
    rules = f"[rule web]\nport = 443\ncount = requests\nlimit = {PLENTY}/s"
    recipe = {"server": f"include {RECIPES}/nginx-server.conf; {CONTENT}",
              "http": f"include {RECIPES}/nginx-http.conf;"}
    ours = Server(session).nginx(**recipe, port=443).xdp429(rules, "decisions = 127.0.0.1:9430")
    question = wrk.headers(["X-Forwarded-For: 198.51.100.1", "X-Forwarded-Method: GET",
                            f"X-Forwarded-Host: {HOST}", "X-Forwarded-Uri: /catalogue"])

    def thousands(server):
        return 1000 / server.admitted_cost("http://127.0.0.1:9430/request/443", question,
                                           host=server.net.server)

    peer = "nginx `return 204`"
    figures = compare(session, {peer: Server(session).nginx("return 204;", port=9430), OURS: ours},
                      thousands, rounds=15)
    yield Row.of("Answers for each second of CPU", "k", figures,
                 at_least(0.8 * figures[peer], "80%"), more_is_better=True)

    # Without TLS, which costs the same with the recipe as without it.
    figures = compare(session, {UNLIMITED: Server(session).nginx(port=443),
                                LIMIT_REQ: Server(session).limit_req(PLENTY, port=443),
                                OURS: ours},
                      lambda server: server.admitted_cost(server.net.url(port=443)))
    yield Row.of("Server CPU for a request through the nginx recipe", "µs", figures)
