"""Every example and link in the README and docs/.

Commands that change the whole system are only parsed here; tests/package runs them in a guest.
"""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from lab.certificates import Authority
from lab.datagrams import Sink
from lab.endpoint import ENDPOINT
from lab.limiter import BINARY, ROOT
from lab.manual import FENCE, PAGES, example_with, examples, from_checkout
from lab.nginx import Nginx
from lab.waiting import wait_until

# What the commands in the manual take to be running.
RULES = """
[rule web]
port = 80
limit = 100/min

[rule login]
port = 80
path = /login
limit = 5/min

[rule api]
port = 8080
key = header:X-API-Key
limit = 1000/h

[rule tokens]
port = none
limit = 90000/min

[plan paid]
rule = api
limit = 50000/h
"""
OUR_COMMAND = re.compile(r"(?:^|\| *)(?:sudo )?(?:build/)?xdp429 (\w+)")
LOCAL_CURL = re.compile(r"curl .*//127\.0\.0\.1:9")


def each(*languages):
    return pytest.mark.parametrize("example", examples(*languages), ids=str)


def with_files(text, folder):
    """Makes the lists and certificates that an example names, and points it at them."""
    pair = Authority(folder).issue()
    (folder / "list").write_text("192.0.2.77\n")
    for key, path in (("tls-cert", pair.chain), ("tls-key", pair.key), ("ca-file", pair.chain),
                      ("(?<!ca)-file", folder / "list")):
        text = re.sub(rf"({key} *= *)\S+", rf"\g<1>{path}", text)
    return re.sub(r"(--from|-file) [^\s=-]\S*", rf"\1 {folder}/list", text)


def test_every_kind_of_example_has_a_test():
    tested = set("caddyfile cfg console http ini js json nginx python sh yaml".split())
    plain = {"", "text"}
    assert [str(example) for example in examples() if example.language not in tested | plain] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_and_installed_paths_lead_somewhere(page):
    text = page.read_text()
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", FENCE.sub("", text)):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCE.sub("", target.read_text()), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
                              for heading in headings], link
    for path in re.findall(r"/usr/share/xdp429/[\w./-]*\w", text):
        assert os.path.exists(from_checkout(path))


@each("ini")
def test_a_rules_file_is_valid(example, folder):
    (folder / "rules").write_text(with_files(example.text, folder))
    result = subprocess.run([BINARY, "check", "-c", folder / "rules"], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


def run_our_command(command, limiter):
    name = OUR_COMMAND.search(command)[1]
    command = re.sub(r"(sudo )?(build/)?\bxdp429 ", f"{BINARY} ", command)
    if command.endswith((" check", " run", " attach")):
        command += f" -c {limiter.file}"
    if name in ("run", "agent"):
        limiter.kill()
        limiter.start(*shlex.split(command)[1:])
    else:
        limiter.host.run("bash", "-o", "pipefail", "-c", command, cwd=limiter.folder,
                         env=limiter.environment | {"API_KEY": "secret"})


@each("sh", "console")
def test_commands_work(example, request, folder):
    for command in example.commands():
        subprocess.run(["bash", "-n", "-c", command], check=True)
        words = shlex.split(command.removeprefix("sudo "))
        if OUR_COMMAND.search(command) or LOCAL_CURL.match(command):
            limiter = request.getfixturevalue("limiter")
            if not limiter.process:
                limiter.run(rules=RULES, settings=ENDPOINT)
            if words[0] == "curl":
                limiter.host.run("bash", "-c", command.replace("curl", "curl --fail", 1))
            else:
                run_our_command(with_files(command, folder), limiter)
        elif words[0] == "make":
            subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
        elif words[0].startswith("scripts/"):
            assert os.access(ROOT / words[0], os.X_OK)


@each("json")
def test_json_parses(example):
    assert json.loads(example.text)


@each("http")
def test_a_reply_has_the_fields_of_a_real_one(example, net, app, limiter):
    head, body = example.text.strip().split("\n\n")
    limiter.attach("--port 80 --limit 1/h")
    assert net.get().status == 200
    real = net.get()
    names = re.compile(r"^[\w/.-]+", re.M)
    assert names.findall(head) == names.findall(real.head.decode())
    assert list(json.loads(body)) == list(real.json())
    assert f"Content-Length: {len(body)}" in head


def start_nginx(example, net, folder):
    pair = Authority(folder).issue()
    http = re.fullmatch(r"http \{(.*)\}\s*", from_checkout(example.text), re.S)[1]
    return Nginx(net.server, folder / "nginx", ports=[8000],
                 http=f"ssl_certificate {pair.chain}; ssl_certificate_key {pair.key}; {http}")


@each("nginx")
def test_nginx_accepts_it(example, net, folder):
    start_nginx(example, net, folder)
    assert net.get(port=8000).status == 200


@each("caddyfile")
def test_caddy_accepts_it(example, net, folder):
    (folder / "Caddyfile").write_text(from_checkout(example.text))
    assert json.loads(net.server.run("caddy", "adapt", cwd=folder).stdout)["apps"]["http"]


@each("yaml")
def test_prometheus_accepts_it(example, folder):
    (folder / "prometheus.yml").write_text(from_checkout(example.text))
    subprocess.run(["promtool", "check", "config", folder / "prometheus.yml"], check=True)


@pytest.mark.parametrize("language, interpreter, ending", [
    ("sh", ["bash", "-c"], ""),
    ("python", [sys.executable, "-c"], "print(response.data.decode())"),
    ("js", ["node", "-e"], "fetchPatiently('URL').then((r) => r.text()).then(console.log)"),
], ids=["curl", "urllib3", "fetch"])
def test_a_client_waits_and_gets_in(language, interpreter, ending, net, nginx, limiter):
    program = re.sub(r"https://api\.example\.org/items|URL", net.url(),
                     example_with("", language, "clients").text + ending)
    limiter.attach("--port 80 --key global --status 429 --limit 0/s")
    client = net.client.spawn(*interpreter, program, stdout=subprocess.PIPE, text=True)
    wait_until(lambda: limiter.decisions().get("reject"), "a refusal")
    limiter.command("set default --limit 10/s")
    assert client.communicate()[0].strip() == "ok"
    assert limiter.decisions()["pass"] == 1


def test_the_example_of_a_test_passes(net, nginx, limiter):
    names = {}
    exec(example_with("def test_", "python", "development").text, names)
    test, = (value for name, value in names.items() if name.startswith("test_"))
    test(net, nginx, limiter)


def test_the_rule_admits_what_limit_req_did(net, limiter, folder):
    start_nginx(example_with("limit_req", "nginx", "migrating"), net, folder)
    by_nginx = net.connect(client=1).statuses(30, "/api/")
    limiter.attach(rules=example_with("[rule api]", "ini", "migrating").text)
    assert net.connect(client=2).statuses(30, "/api/") == by_nginx
    assert limiter.decisions("api") == {"pass": 21, "reject": 9}


def test_the_rule_admits_what_hashlimit_did(net, limiter):
    sink = Sink(net)
    command, = example_with("hashlimit", "sh", "migrating").commands()
    net.server.run(*shlex.split(command)[1:])
    sink.expect(20, of=30, client=1)
    net.server.run("iptables", "--flush")
    limiter.attach(rules=example_with("[rule dns]", "ini", "migrating").text)
    sink.expect(20, of=30, client=1)


@pytest.mark.parametrize("seconds", [600, -1])
def test_fail2ban_bans_and_unbans(seconds, net, app, limiter, folder):
    copy, = example_with("fail2ban", "sh", "recipes").commands()
    subprocess.run(["cp", "-r", "/etc/fail2ban", folder], check=True)
    subprocess.run(shlex.split(from_checkout(copy.replace("/etc", str(folder))))[1:], check=True)
    settings, log = folder / "fail2ban", folder / "error.log"
    log.touch()
    (settings / "jail.local").write_text(
        example_with("action", "cfg", "recipes").text
        + f"logpath = {log}\nbantime = {seconds}\n[sshd]\nenabled = false\n")
    (settings / "fail2ban.local").write_text(
        f"[Definition]\nlogtarget = STDOUT\ndbfile = None\nsocket = {folder}/socket\n"
        f"pidfile = {folder}/pid\n")
    limiter.attach("--port 80 --limit 1000/s")
    net.server.spawn("fail2ban-server", "-c", settings, "-f", "start",
                     env=limiter.environment | {"PATH": f"{BINARY.parent}:{os.environ['PATH']}"})
    jail = ["fail2ban-client", "-s", folder / "socket", "set", "nginx-http-auth"]

    wait_until(lambda: not net.server.run(*jail, "banip", net.address(), check=False).returncode,
               "the jail")
    ban, = wait_until(lambda: limiter.json("lists"), "the ban")
    assert net.is_dropped()
    assert ban["seconds-left"] is None if seconds < 0 else 500 < ban["seconds-left"] <= seconds
    net.server.run(*jail, "unbanip", net.address())
    wait_until(lambda: not limiter.json("lists"), "the ban to be lifted")
    assert net.get().status == 200
