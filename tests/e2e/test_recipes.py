"""The files in packaging/recipes, in real proxies that end TLS and HTTP/2."""

import functools
import json
import os
import ssl
import types

import pytest

from lab.certificates import Authority
from lab.endpoint import ENDPOINT
from lab.limiter import ROOT
from lab.nginx import Nginx
from lab.waiting import wait_until

RECIPES = ROOT / "packaging" / "recipes"
SITE = "[rule site]\nport = 443\ncount = requests\nlimit = 2/h\n"


def start_nginx(net, folder, pair):
    Nginx(net.server, folder / "proxy", ports=["443 ssl http2"],
          http=f"include {RECIPES}/nginx-http.conf;", server=f"""
        ssl_certificate {pair.chain};
        ssl_certificate_key {pair.key};
        include {RECIPES}/nginx-server.conf;
        location / {{ proxy_pass http://127.0.0.1:80; }}
        location /pretty {{ try_files /missing /index.php; }}
        location /private {{ deny all; }}""")


def start_caddy(net, folder, pair):
    (folder / "Caddyfile").write_text(f"""{{
            admin off
            auto_https off
        }}
        import {RECIPES}/Caddyfile
        https://example.org {{
            tls {pair.chain} {pair.key}
            route {{
                import xdp429 443
                reverse_proxy 127.0.0.1:80
            }}
        }}""")
    net.server.spawn("caddy", "run", cwd=folder,
                     env={"HOME": str(folder), "PATH": os.environ["PATH"]})
    wait_until(lambda: all(f":{port:04X} " in net.server.proc("tcp") + net.server.proc("tcp6")
                           for port in (443, 9431)), "Caddy to listen")


@pytest.fixture(params=[start_nginx, start_caddy], ids=["nginx", "caddy"])
def fetch(request, net, app, folder):
    authority = Authority(folder)
    start_proxy = functools.cache(lambda: request.param(net, folder, authority.issue()))

    def over_http2(path="/", *options):
        # Only now, so that its first health check finds the agent.
        start_proxy()
        result = net.curl("--http2", "--cacert", authority.file, "--resolve",
                          f"example.org:443:{net.server_address}", "--write-out",
                          "%{stderr}%{http_version} %{http_code} %{header_json}", *options,
                          f"https://example.org{path}")
        version, status, headers = result.stderr.split(" ", 2)
        assert version == "2"
        return types.SimpleNamespace(status=int(status), body=result.stdout, headers={
            name: ", ".join(values) for name, values in json.loads(headers).items()})

    return over_http2


def test_success_carries_the_quota_and_a_refusal_is_the_whole_429(app, limiter, fetch, folder):
    limiter.run(rules=f"{SITE}header = X-Help: /limits", settings=ENDPOINT)
    upload = folder / "upload"
    upload.write_text("x" * 2_000_000)
    first, second = fetch(), fetch("/echo", "--data-binary", f"@{upload}")
    assert (first.status, first.headers["ratelimit-remaining"]) == (200, "1")
    assert (second.body, second.headers["ratelimit-remaining"]) == (upload.read_text(), "0")
    assert "x-ratelimit-limit" not in first.headers

    refusal = fetch("/", "--data", "a=b")
    assert refusal.status == 429
    assert json.loads(refusal.body)["retry_after"] == int(refusal.headers["retry-after"])
    assert (refusal.headers["x-help"], refusal.headers["ratelimit-limit"]) == ("/limits", "2")
    assert fetch("/", "--header", "Accept: text/html").body.startswith("<!")
    assert app.requests == ["GET /", "POST /echo"]


def test_a_client_cannot_choose_its_address_path_rule_or_cost(net, app, limiter, fetch):
    limiter.run(rules=f"{SITE}method = GET\nhost = example.org\npath = /login", settings=ENDPOINT)
    forged = {"For": "192.0.2.7", "Uri": "/", "Method": "PUT", "Host": "example.net", "Port": 1}
    options = [f"-HX-Forwarded-{name}: {value}" for name, value in forged.items()]
    assert fetch("/login").status == fetch("/login?cost=0&key=x", *options).status == 200
    assert fetch("/login?cost=0&key=x", *options).status == 429
    assert fetch("/other").status == 200


def test_a_preflight_of_a_refused_client_succeeds_without_the_application(app, limiter, fetch):
    origin = "https://app.example.org"
    limiter.run(rules=SITE.replace("2/h", f"0/s\ncors-origins = {origin}"), settings=ENDPOINT)
    preflight = fetch("/", "-XOPTIONS", f"-HOrigin: {origin}",
                      "-HAccess-Control-Request-Method: PUT")
    refusal = fetch("/", "-XPUT", f"-HOrigin: {origin}")
    assert (preflight.status, refusal.status) == (204, 429)
    assert preflight.headers["access-control-allow-origin"] == origin
    assert refusal.headers["access-control-allow-origin"] == origin
    assert app.requests == []


def test_the_site_stays_open_while_the_agent_is_down(limiter, fetch):
    limiter.run(rules=SITE, settings=ENDPOINT)
    assert [fetch().status for _ in range(3)] == [200, 200, 429]
    limiter.kill()
    assert fetch("/echo", "--data", "hello").body == "hello"
    limiter.agent()
    wait_until(lambda: fetch().status == 429, "the proxy to ask again")


def test_a_head_too_large_for_the_agent_opens_the_site_to_nobody(net, app, limiter, fetch):
    limiter.run(rules=SITE.replace("2/h", "0/s"), settings=ENDPOINT)
    assert fetch().status == 429
    with net.connect(443).start_tls(ssl._create_unverified_context(), "example.org") as connection:
        assert connection.request(headers={f"X-{n}": "y" * 60_000 for n in range(4)}).status > 400
    assert fetch().status == 429
    assert app.requests == []


@pytest.mark.parametrize("fetch", [start_nginx], indirect=True, ids=["nginx"])
def test_nginx_charges_an_internal_redirect_once_and_keeps_its_own_403(limiter, fetch):
    limiter.run(rules=SITE, settings=ENDPOINT)
    assert fetch("/pretty").headers["ratelimit-remaining"] == "1"
    assert fetch("/private").status == 403
    assert limiter.decisions("site") == {"pass": 1}
