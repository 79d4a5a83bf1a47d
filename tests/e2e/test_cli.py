"""The commands, as an operator types them."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile

import pytest

from lab.datagrams import Sink
from lab.limiter import BINARY, ROOT

DNS = "[rule dns]\nport = 53/udp\nlimit = 2/h\n"
API = "[rule api]\nport = 80\nkey = header:X-Key\nlimit = 1/h\n"
SECRET = "sk_live_51Hx9"
NOBODY = 65534


def xdp429(*words, **options):
    """For the commands that need no instance."""
    return subprocess.run([BINARY, *map(str, words)], capture_output=True, text=True, **options)


def commands():
    listing = xdp429("--help").stdout.split("Commands:\n")[1]
    return re.findall(r"^  ([a-z-]+) ", listing, re.MULTILINE)


def assert_fails(result, status, message):
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr


def listed(limiter):
    return {(entry["list"], entry["client"], entry["source"]) for entry in limiter.json("lists")}


def test_the_manual_has_every_command_and_flag():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert {"run", "check", "ban"} <= set(commands())
    for command in commands():
        helped = xdp429(command, "--help")
        assert helped.returncode == 0 and f"xdp429 {command}" in helped.stdout
        assert re.search(rf"`(xdp429 )?{command}\b", manual), command
        for flag in re.findall(r"^  (?:-\w, )?--([\w-]+)", helped.stdout, re.MULTILINE):
            assert re.search(rf"`(--)?{flag}\b", manual), flag
    assert re.fullmatch(r"xdp429 \d+\.\d+\.\d+\n", xdp429("--version").stdout)


@pytest.mark.parametrize("line, message", [
    ("frobnicate", "is not a command"),
    ("run eth0 --port 80 --limt 1/s", "did you mean --limit?"),
    ("run eth0 --port 80 --limit", "--limit needs a value"),
    ("run eth0 --port 80 --limit 10Mb/s", "bits or bytes"),
    ("run eth0 --port 80 --limit 1/s --limit 2/s", "given twice"),
    ("run eth0 --port 80", "needs a limit"),
    ("run -c /nonexistent", "cannot read /nonexistent"),
    ("set", "usage: xdp429 set RULE"),
    ("set web", "say what to change"),
    ("status now", "no use for 'now'"),
    ("ban", "name a client"),
    ("ban 192.0.2.300", "'192.0.2.300' is not an address"),
    ("ban 192.0.2.1 --for soon", "'soon' is not a length of time"),
    ("ban 192.0.2.1 --for 0", "the least is 1s"),
])
def test_bad_usage_gets_one_line_and_status_2(line, message):
    result = xdp429("--instance", "never-attached", *line.split())
    assert_fails(result, 2, message)
    assert result.stderr.count("\n") == 1 and not result.stdout


def test_check_needs_no_root_and_the_rest_says_that_it_does():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        binary = shutil.copy(BINARY, folder)

        def as_nobody(line):
            return subprocess.run([binary, *line.split()], capture_output=True, text=True,
                                  user=NOBODY, cwd=folder)

        checked = as_nobody("check --port 80 --limit 100/min --burst 20")
        assert checked.returncode == 0
        assert "100 requests a minute on port 80" in checked.stdout
        assert "At most 120 requests" in checked.stdout
        for line in ("status", "ban 192.0.2.1", "attach none0 --port 80 --limit 1/s"):
            assert_fails(as_nobody(f"{line} --instance never-attached"), 1, "sudo")


def test_check_names_the_file_the_line_and_the_value(folder):
    rules = folder / "rules.conf"
    rules.write_bytes(b"[global]\r\ndeny-file = list.txt\r\n\r\n[rule web]\r\nport = 80\r\n"
                      b"limit = 100/mn\r\n")
    assert_fails(xdp429("check", "-c", rules), 2, f"{rules}:6: '100/mn' is not a limit")
    answer = json.loads(xdp429("check", "-c", rules, "--json").stdout)
    assert not answer["valid"] and "100/mn" in answer["error"]

    rules.write_bytes(rules.read_bytes().replace(b"/mn", b"/min"))
    assert_fails(xdp429("check", "-c", rules), 2, f"{rules}:2: cannot read {folder}/list.txt")
    (folder / "list.txt").write_text("192.0.2.1\n192.0.2\n")
    assert_fails(xdp429("check", "-c", rules), 2, f"{folder}/list.txt:2: '192.0.2'")


def test_check_points_out_the_rules_that_cannot_see_past_a_proxy(folder):
    (folder / "rules.conf").write_text(f"[global]\ntrusted-proxies = 10.0.0.1\n{DNS}{API}")
    answer = json.loads(xdp429("check", "-c", folder / "rules.conf", "--json").stdout)
    assert [rule["name"] for rule in answer["rules"]
            if "cannot see past" in " ".join(rule["explanation"])] == ["dns"]


def test_check_refuses_what_the_datapath_has_no_room_for(folder):
    (folder / "rules.conf").write_text("".join(
        f"[rule r{n}]\nport = 80\ncount = open-connections\nlimit = 9\n" for n in range(5)))
    assert_fails(xdp429("check", "-c", folder / "rules.conf"), 2,
                 "rules.conf:17: with rule r4, more than 4 rules")


def test_status_notices_a_list_file_that_has_changed(limiter):
    files = {limiter.folder / "denied": "192.0.2.1\n", limiter.folder / "paying": f"{SECRET}\n"}
    for file, text in files.items():
        file.write_text(text)
    limiter.attach(rules=f"{API}[plan paid]\nrule = api\nlimit = 9/h\nmembers-file = paying",
                   settings="deny-file = denied")
    limiter.command("join paid 192.0.2.7")
    for file, text in files.items():
        file.write_text(f"# the same\n{text}")
        assert not limiter.json("status")["differs-from-file"]
        file.write_text("192.0.2.2\n")
        assert "contents of a list file" in limiter.command("status").stdout
        limiter.command("reload")
    assert not limiter.json("status")["differs-from-file"]


def test_set_and_unset_last_until_a_reload_which_keeps_bans(net, limiter):
    sink = Sink(net)
    limiter.attach(rules=DNS)
    limiter.command("ban 192.0.2.1")
    assert not limiter.json("status")["differs-from-file"]

    limiter.command("set dns --limit 5/h")
    limiter.command("set ping --port icmp --limit 1/s")
    sink.expect(5, of=10, client=1)
    assert "differ from the file in rule dns, rule ping" in limiter.command("status").stdout
    assert_fails(limiter.command("set dns --count requests", check=False), 2, "no requests")
    assert_fails(limiter.command("unset nothing", check=False), 1, "no rule is named")
    limiter.command("unset dns")
    sink.expect(10, of=10, client=2)

    assert "undoes" in limiter.command("reload").stderr
    sink.expect(2, of=10, client=3)
    assert listed(limiter) == {("ban", "192.0.2.1", "command")}
    assert not limiter.json("status")["differs-from-file"]


def test_an_empty_flag_puts_a_key_back_to_its_default(limiter):
    limiter.attach("--port 80 --port 8080 --limit 9/s --burst 3 --path /a")
    limiter.command("set default --burst '' --path= --port 80")
    rule, = limiter.json("rules")["rules"]
    assert (rule["port"], rule["burst"], rule["path"]) == (["80"], 9, [])


@pytest.mark.parametrize("text, message", [(DNS + "brust = 5", "did you mean burst?"),
                                           ("", "has no section")])
def test_a_bad_file_leaves_the_running_rules(limiter, text, message):
    limiter.attach(rules=DNS)
    before = limiter.command("rules").stdout
    limiter.file.write_text(text)
    assert_fails(limiter.command("reload", check=False), 2, message)
    assert limiter.command("rules").stdout == before
    assert limiter.json("status")["differs-from-file"]


def test_the_printed_rules_load_back_from_anywhere(limiter, folder):
    (folder / "my list.txt").write_text("203.0.113.0/24\n")
    message = 'Wait ; "now" \\ #1'
    limiter.command("attach eth0 --port 80 --limit 1/s --deny-file 'my list.txt' --message",
                    message, cwd=folder)
    assert_fails(limiter.command("reload", check=False), 1, "no file was ever loaded")
    printed = limiter.command("rules").stdout

    limiter.command("attach eth0", cwd="/")
    assert limiter.command("rules").stdout == printed
    limiter.file.write_text(printed)
    limiter.command("reload -c", limiter.file.name, cwd=limiter.folder)
    limiter.command("reload", cwd="/")
    assert limiter.command("rules").stdout == printed
    assert limiter.json("rules")["rules"][0]["message"] == message
    assert listed(limiter) == {("deny", "203.0.113.0/24", "file")}


def test_lists_show_what_commands_add_and_remove(limiter):
    limiter.attach(rules=DNS, settings="deny = 203.0.113.9")
    limiter.command("ban 192.0.2.7/24 2001:db8:ffff::1 --for 10m")
    limiter.command("allow --from -", input="192.0.2.1 ; monitor\n")
    assert "allow list" in limiter.command("ban 192.0.2.1").stderr
    assert all(500 < entry["seconds-left"] <= 601 for entry in limiter.json("lists")
               if entry["client"] == "192.0.2.0/24")
    assert "192.0.2.0/24" in limiter.command("lists").stdout

    assert_fails(limiter.command("unban 192.0.2.8", check=False), 1, "wider prefix")
    assert_fails(limiter.command("unban 203.0.113.9", check=False), 1, "by the rules file")
    for line in ("unban 192.0.2.0/24", "unallow 192.0.2.1", "unallow 192.0.2.1"):
        limiter.command(line)
    assert listed(limiter) == {("deny", "203.0.113.9", "file"),
                               ("ban", "2001:db8:ffff::1", "command")}


def test_a_plan_made_live_outlasts_reload_and_detach_and_shows_no_key(net, app, limiter):
    def statuses(key):
        return net.statuses(4, headers={"X-Key": key})

    limiter.attach(rules=API + f"[plan old]\nrule = api\nlimit = 2/h\nmembers = {SECRET}-old")
    limiter.command("plan paid --rule api --limit 3/h --status 402")
    refused = limiter.command("join paid", SECRET, check=False)
    assert_fails(refused, 2, "standard input")
    joined = limiter.command("join paid -", input=SECRET + "\r\n")
    assert statuses(SECRET) == [200, 200, 200, 402]
    assert statuses(f"{SECRET}-old") == [200, 200, 429, 429]
    assert statuses("other") == [200, 429, 429, 429]
    assert_fails(limiter.command("unset api", check=False), 1, "unplan")

    limiter.command("reload")
    assert not limiter.json("status")["differs-from-file"]
    limiter.command("detach")
    limiter.command("attach -c", limiter.file)
    assert statuses(SECRET) == [200, 200, 200, 402]
    shown = [limiter.command(line).stdout for line in ("rules", "lists", "status", "rules --json")]
    assert SECRET not in "".join([refused.stderr, joined.stdout, *shown])

    digest = joined.stdout.split()[0]
    limiter.command("reset", digest)
    assert statuses(SECRET) == [200, 200, 200, 402]
    limiter.command("leave paid", digest)
    assert statuses(SECRET) == [200, 429, 429, 429]
    limiter.command("unplan paid")
    limiter.command("reload")
    assert [plan["name"] for plan in limiter.json("rules")["plans"]] == ["old"]


def test_unplan_forgets_members_of_every_kind(limiter):
    limiter.attach(rules=API)
    limiter.command("plan paid --rule api --limit 3/h")
    limiter.command("join paid 192.0.2.7 2001:db8::7 -", input=SECRET)
    assert len(limiter.json("lists")) == 3
    limiter.command("unplan paid")
    assert limiter.json("lists") == []


def test_a_saved_plan_whose_rule_is_gone_stops_no_reload(limiter):
    limiter.attach(rules=API)
    limiter.command("plan paid --rule api --limit 3/h")
    assert "left out" in limiter.reload(DNS).stderr
    limiter.reload(API)
    assert [plan["name"] for plan in limiter.json("rules")["plans"]] == ["paid"]


@pytest.mark.parametrize("port, line", [
    (22, "ban 192.0.2.0/24"),
    (22, "set ssh --port 22/tcp --limit 0/s"),
    (22, "set ssh --port 1-1024/tcp --count packets --limit 5/min"),
    (2222, "set all --port any --limit 100000/s"),
    (22, "attach eth0 --deny 192.0.2.7"),
])
def test_cutting_off_ones_own_ssh_session_takes_force(net, limiter, port, line):
    session = {"SSH_CONNECTION": f"192.0.2.7 50000 {net.server_address} {port}"}
    limiter.attach(rules=DNS)
    before = limiter.command("rules").stdout
    assert_fails(limiter.command(line, env=session, check=False), 1, "--force")
    # As under sudo: only an ancestor still has the variable.
    stripped = net.server.run("sh", "-c", f"env -u SSH_CONNECTION {BINARY} {line}; exit $?",
                              env=limiter.environment | session, check=False)
    assert_fails(stripped, 1, "--force")
    assert limiter.command("rules").stdout == before and not listed(limiter)
    limiter.command(line, "--force", env=session)


def test_changes_that_spare_the_ssh_session_need_no_force(net, limiter):
    session = {"SSH_CONNECTION": f"192.0.2.7 50000 {net.server_address} 22"}
    limiter.attach(rules=DNS)
    for line in ("ban 192.0.2.8", "set all --port any --limit 0/s",
                 "set ssh --port 22/tcp --limit 5/min", "allow 192.0.2.7", "set ssh --limit 0/s"):
        limiter.command(line, env=session)
    assert_fails(limiter.command("unallow 192.0.2.7", env=session, check=False), 1, "--force")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_run_serves_alone_and_detaches_when_stopped(net, limiter, how):
    sink = Sink(net)
    limiter.run(rules=DNS)
    assert_fails(limiter.command("run eth0 --port 80 --limit 1/s", check=False), 1, "already")
    sink.expect(2, of=5)
    status = limiter.json("status")
    assert status["agent"] and status["interfaces"] == [{"name": "eth0", "mode": "tc"}]
    assert status["rules"][0]["decisions"].items() >= {"pass": 2, "drop": 3}.items()
    assert {"name": "xdp429_decisions_total", "labels": {"rule": "dns", "verdict": "drop"},
            "value": 3} in limiter.json("metrics")

    assert limiter.stop(how) == 0
    sink.expect(5, of=5)
    stopped = limiter.command("status --json", check=False)
    assert_fails(stopped, 1, "not attached")
    assert not json.loads(stopped.stdout)["attached"]


def test_a_run_that_cannot_serve_leaves_nothing_attached(net, limiter):
    with net.server.socket() as taken:
        taken.bind(("127.0.0.1", 9429))
        taken.listen()
        assert_fails(limiter.command("run eth0 --port 80 --limit 1/s", check=False), 1, "9429")
    assert_fails(limiter.command("status", check=False), 1, "not attached")
