"""Attaching, upgrading, reloading and detaching, and what each leaves behind."""

import concurrent.futures
import contextlib
import ctypes
import mmap
import os
import pathlib
import socket
import threading

import pytest

from lab.client import Connection, request_bytes
from lab.datagrams import arrives, has_datagram
from lab.limiter import BINARY, Limiter, hooks
from lab.network import SERVER_LINK, route_via
from lab.variants import both_ways, each_family, each_mode
from lab.waiting import wait_until

CLOSED, OPEN, FOREIGN = 5001, 5002, 5003
CLOSED_RULE = f"[rule closed]\nport = {CLOSED}/udp\nlimit = 0/s\n"
OPEN_RULE = f"[rule open]\nport = {OPEN}/udp\nlimit = 0/s\n"
WEB_RULE = "[rule web]\nport = 80\nlimit = 3/h\n"


def pins(limiter):
    return pathlib.Path("/sys/fs/bpf/xdp429", limiter.instance)


def modes(limiter):
    return {each["name"]: each["mode"] for each in limiter.json("status")["interfaces"]}


@contextlib.contextmanager
def never_arriving(net, port, client=1):
    """Sends datagrams for as long as the block runs, and fails if any gets through."""
    done = threading.Event()

    def send():
        while not done.wait(0.0001):
            for _ in range(4):
                sender.sendto(b"probe", (net.server_address, port))

    with (net.server_socket(port, socket.SOCK_DGRAM) as receiver,
          net.client_socket(socket.SOCK_DGRAM, client) as sender,
          concurrent.futures.ThreadPoolExecutor(1) as pool):
        sending = pool.submit(send)
        try:
            yield
        finally:
            done.set()
        sending.result()
        assert not has_datagram(receiver)


def add_foreign_filter(host, priority, protocol):
    """Drops IPv4 datagrams to the port FOREIGN, and passes on the rest."""
    program = f"4,40 0 0 36,21 0 1 {FOREIGN},6 0 0 2,6 0 0 4294967295"
    host.run("tc", "filter", "add", "dev", "eth0", "ingress", "prio", priority,
             "protocol", protocol, "bpf", "direct-action", "bytecode", program)


@each_mode
def test_detach_leaves_the_host_as_it_was(net, limiter, mode):
    before = hooks(net.server)
    limiter.attach(rules=CLOSED_RULE)
    assert modes(limiter) == {"eth0": mode}
    assert pins(limiter).parent.stat().st_mode & 0o077 == 0
    assert not arrives(net, CLOSED)

    limiter.command("detach")
    assert hooks(net.server) == before
    assert not pins(limiter).exists()
    assert arrives(net, CLOSED)
    assert "not attached" in limiter.command("rules", check=False).stderr


def test_auto_picks_tc_on_veth_and_says_why_a_driver_refuses_xdp(net, limiter):
    net.server.ip("link add name bridge0 type bridge")
    limiter.interfaces = "eth0, lo, bridge0"
    said = limiter.attach(rules=CLOSED_RULE).stderr
    assert modes(limiter) == {"eth0": "tc", "lo": "tc", "bridge0": "tc"}
    assert "bridge0" in said and "does not support XDP in native mode" in said
    assert "eth0" not in said


def test_of_a_bridge_and_its_port_only_the_bridge_is_guarded(net, limiter):
    net.server.ip("link add name bridge0 type bridge", "link set dev eth0 master bridge0")
    before = hooks(net.server)
    limiter.interfaces, limiter.mode = "eth0, bridge0", "tc"
    assert "charged once" in limiter.attach(rules=CLOSED_RULE).stderr
    assert modes(limiter) == {"eth0": "tc", "bridge0": "tc"}
    assert hooks(net.server) == before


@pytest.mark.parametrize("interfaces, reason", [
    ("eth0, bridge0", "does not support XDP in native mode"),
    ("eth0, eth7", "no interface named 'eth7'"),
    ("eth0, legacy0", "'ingress' qdisc"),
])
def test_a_failed_attach_leaves_nothing(net, limiter, interfaces, reason):
    net.server.ip("link add name bridge0 type bridge",
                  "link add name legacy0 type veth peer name legacy1")
    net.server.run("tc", "qdisc", "add", "dev", "legacy0", "ingress")
    before = [hooks(net.server, device) for device in ("eth0", "bridge0", "legacy0")]
    limiter.interfaces, limiter.mode = interfaces, "xdp"
    result = limiter.attach(rules=CLOSED_RULE, check=False)
    assert result.returncode != 0 and reason in result.stderr
    assert [hooks(net.server, device) for device in ("eth0", "bridge0", "legacy0")] == before
    assert not pins(limiter).exists()
    assert not (limiter.folder / "state").exists()


def test_a_failed_reload_or_upgrade_leaves_what_was_in_force(net, limiter):
    net.server.ip("link add name bridge0 type bridge")
    limiter.attach(rules=CLOSED_RULE)
    rules, before = limiter.command("rules").stdout, hooks(net.server)

    with never_arriving(net, CLOSED):
        resized = limiter.attach(rules=OPEN_RULE, settings="max-clients = 5000", check=False)
        assert resized.returncode == 1 and "max-clients" in resized.stderr
        limiter.interfaces, limiter.mode = "eth0, bridge0", "xdp"
        assert limiter.reload(OPEN_RULE, check=False).returncode == 1
        assert limiter.attach(rules=OPEN_RULE, check=False).returncode == 1
    assert limiter.command("rules").stdout == rules
    assert hooks(net.server) == before
    assert arrives(net, OPEN)


@pytest.mark.parametrize("protocol", ["ip", "all"])
def test_other_filters_keep_working(net, limiter, protocol):
    net.server.run("tc", "qdisc", "add", "dev", "eth0", "clsact")
    add_foreign_filter(net.server, 1, protocol)
    add_foreign_filter(net.server, 100, protocol)
    before = hooks(net.server)
    limiter.attach(rules=CLOSED_RULE)
    assert [arrives(net, port) for port in (CLOSED, FOREIGN, OPEN)] == [False, False, True]
    limiter.command("detach")
    assert hooks(net.server) == before


def test_two_instances_share_an_interface(net, limiter, folder):
    limiter.mode = "xdp"
    limiter.attach(rules=CLOSED_RULE)
    with contextlib.closing(Limiter(net.server, folder / "other", "xdp")) as other:
        refused = other.attach(rules=OPEN_RULE, check=False)
        assert refused.returncode == 1 and "XDP link" in refused.stderr
        other.mode = "tc"
        other.attach(rules=OPEN_RULE)
        assert not arrives(net, CLOSED) and not arrives(net, OPEN)
        limiter.command("detach")
        assert arrives(net, CLOSED) and not arrives(net, OPEN)


def test_no_change_leaves_an_unguarded_moment(net, limiter):
    denied = f"deny = {net.address(2)}"
    limiter.attach(rules=CLOSED_RULE, settings=denied)
    with never_arriving(net, CLOSED), never_arriving(net, FOREIGN, client=2):
        for step, limiter.mode in enumerate(["xdp", "tc"] * 3):
            rules = [CLOSED_RULE, OPEN_RULE, WEB_RULE][::1 if step % 2 else -1]
            limiter.reload("".join(rules), f"{denied}, 192.0.2.{step}")
            assert modes(limiter) == {"eth0": limiter.mode}
            limiter.command(f"set web --limit {step + 1}/s")
            limiter.command(f"ban 203.0.113.{step}")
        limiter.mode = "xdp"
        limiter.attach(rules=CLOSED_RULE, settings=denied)


@both_ways
def test_balances_and_connections_outlast_reload_and_upgrade(net, limiter, app):
    limiter.attach(rules=WEB_RULE + CLOSED_RULE)
    before = hooks(net.server)
    with net.connect() as connection:
        assert connection.statuses(1) == [200]
        limiter.reload(OPEN_RULE + CLOSED_RULE + WEB_RULE)
        assert connection.statuses(3) == [200, 200, 429]
        limiter.attach(rules=WEB_RULE)
        assert hooks(net.server) != before
        assert connection.statuses(1) == [429]
        assert limiter.decisions("web")["pass"] == 3
        limiter.command("reset", net.address())
        assert connection.statuses(4) == [200, 200, 200, 429]


def test_a_rule_that_is_new_counts_from_zero(net, limiter):
    limiter.attach(rules=CLOSED_RULE)
    assert not arrives(net, CLOSED)
    assert limiter.decisions("closed")["drop"] == 1
    limiter.reload(WEB_RULE)
    limiter.reload(OPEN_RULE)
    assert not any(limiter.decisions("open").values())


def test_reload_moves_to_other_interfaces(net, limiter):
    before = hooks(net.server)
    limiter.attach(rules=CLOSED_RULE)
    limiter.interfaces = "lo"
    limiter.reload(CLOSED_RULE)
    assert modes(limiter) == {"lo": "tc"}
    assert hooks(net.server) == before
    assert arrives(net, CLOSED)


def test_limits_and_commands_outlast_a_killed_agent(net, limiter, app):
    limiter.run(rules=WEB_RULE)
    assert limiter.json("status")["agent"]
    assert "already running" in limiter.command("agent", check=False).stderr
    assert net.statuses(2) == [200, 200]

    limiter.kill()
    wait_until(lambda: not limiter.json("status")["agent"], "status to miss the agent")
    assert modes(limiter) == {"eth0": "tc"}
    limiter.agent()
    assert net.statuses(2) == [200, 429]

    limiter.kill()
    limiter.command("detach")
    assert net.statuses(1) == [200]
    assert not pins(limiter).exists()


@each_mode
def test_the_agent_guards_an_interface_that_is_made_anew_or_loses_its_qdisc(net, limiter, mode):
    limiter.run(rules=CLOSED_RULE)
    net.server.ip("link delete dev eth0")
    assert modes(limiter) == {"eth0": "absent"}
    net.join(SERVER_LINK, net.server, "eth0", net.client, "eth0")
    route_via(net.server, SERVER_LINK, 2)
    wait_until(lambda: modes(limiter) == {"eth0": mode}, "eth0 to be guarded")
    assert not arrives(net, CLOSED)

    net.server.run("tc", "qdisc", "delete", "dev", "eth0", "clsact")
    wait_until(lambda: modes(limiter) == {"eth0": mode}, "eth0 to be guarded again")
    assert not arrives(net, CLOSED)


def test_commands_at_once_lose_nothing(net, limiter):
    file = limiter.write_file(CLOSED_RULE)
    lines = [line for n in range(1, 9)
             for line in (f"ban {net.address(n)}", f"set r{n} --port {n}/udp --limit 1/s")]
    with concurrent.futures.ThreadPoolExecutor(len(lines)) as pool:
        list(pool.map(limiter.command, [f"attach -c {file}"] * 2))
        list(pool.map(limiter.command, lines))
    assert limiter.command("rules").stdout.count("[rule ") == 9
    assert not any(arrives(net, OPEN, client) for client in range(1, 9))
    assert hooks(net.server)["ingress"].count("handle") == 1


def test_another_namespace_may_ban_but_not_touch_interfaces(net, limiter):
    limiter.attach(rules=CLOSED_RULE)

    def elsewhere(*words):
        return net.client.run(BINARY, *words, env=limiter.environment, check=False)

    for words in (["detach"], ["reload"], ["attach", "-c", limiter.file]):
        result = elsewhere(*words)
        assert result.returncode == 1 and "another network namespace" in result.stderr
    assert elsewhere("ban", net.address(2)).returncode == 0
    assert not arrives(net, CLOSED) and not arrives(net, OPEN, client=2)
    limiter.command("reload")


@each_mode
def test_an_instance_whose_namespace_is_gone_is_detached_from_anywhere(net, limiter):
    net.server.run("tc", "qdisc", "add", "dev", "lo", "clsact")
    before = hooks(net.server, "lo")
    limiter.host = doomed = net.add_host()
    doomed.ip("link add name eth0 type veth peer name eth1")
    limiter.interfaces = "eth0" if limiter.mode == "xdp" else "lo"
    limiter.attach(rules=CLOSED_RULE)
    doomed.close()
    limiter.host = net.server
    wait_until(lambda: limiter.command("detach", check=False).returncode == 0, "a detach")
    assert not limiter.pins.exists()
    assert hooks(net.server, "lo") == before


def test_a_fresh_sys_as_ip_netns_exec_mounts_hides_nothing(net, limiter):
    limiter.attach(rules=CLOSED_RULE)
    net.server.run("unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys/fs && exec "$@"',
                   "sh", BINARY, "ban", net.address(2), env=limiter.environment)
    assert not arrives(net, OPEN, client=2)


def test_state_of_another_version_is_declined_yet_can_be_detached(net, limiter):
    before = hooks(net.server)
    limiter.mode = "xdp"
    limiter.attach(rules=CLOSED_RULE)
    control = ctypes.CDLL("libbpf.so.1").bpf_obj_get(bytes(pins(limiter) / "maps" / "control"))
    with mmap.mmap(control, 4) as version:
        version[:] = b"\xff" * 4
    os.close(control)

    for result in (limiter.command("ban 192.0.2.1", check=False),
                   limiter.attach(rules=OPEN_RULE, check=False)):
        assert result.returncode == 1 and "version" in result.stderr
    assert not arrives(net, CLOSED)
    limiter.command("detach")
    assert hooks(net.server) == before
    assert not pins(limiter).exists()


@each_family
@pytest.mark.parametrize("device", ["eth0", "lo"])
def test_detach_resets_only_the_connections_that_were_answered(net, limiter, app, family, device):
    def connect():
        if device == "eth0":
            return net.connect()
        return Connection(net.server.socket(net.socket_family),
                          ("127.0.0.1" if family == 4 else "::1", 80))

    limiter.interfaces = device
    limiter.attach(rules=WEB_RULE)
    with connect() as untouched, connect() as answered:
        assert untouched.statuses(1) == [200]
        assert answered.statuses(3) == [200, 200, 429]
        assert limiter.command("detach").stderr == ""
        with pytest.raises(ConnectionResetError):
            answered.read(1)
        wait_until(lambda: len(app.ended) == 1, "the application's end to be reset")
        assert untouched.statuses(1) == [200]


def test_what_commands_added_outlasts_a_detach(net, limiter):
    limiter.attach(rules=CLOSED_RULE)
    limiter.command(f"ban {net.address(2)} --for 1h")
    limiter.command(f"ban {net.address(3)}")
    limiter.command(f"allow {net.address(4)}")
    limiter.command(f"unban {net.address(3)}")
    saved = limiter.folder / "state" / limiter.instance
    assert not any(path.stat().st_mode & 0o077 for path in [saved, *saved.iterdir()])

    limiter.command("detach")
    assert "2 saved" in limiter.attach(rules=CLOSED_RULE).stderr
    assert not arrives(net, OPEN, client=2)
    assert arrives(net, OPEN, client=3)
    assert arrives(net, CLOSED, client=4)

    limiter.command("detach --forget")
    assert not saved.exists()


def test_members_and_key_digests_outlast_a_detach(net, limiter, app):
    rules = WEB_RULE + "key = header:X-Key\n[plan paid]\nrule = web\nlimit = 4/h\nmembers = filed\n"
    limiter.attach(rules=rules)
    limiter.command("join paid -", input="joined\n")
    printed = limiter.command("rules").stdout
    limiter.command("detach")
    limiter.attach(rules=rules)
    assert limiter.command("rules").stdout == printed
    for key, admitted in (("filed", 4), ("joined", 4), ("stranger", 3)):
        assert net.statuses(admitted + 1, headers={"X-Key": key}) == [200] * admitted + [429]
    for path in (limiter.folder / "state" / limiter.instance).iterdir():
        assert b"joined" not in path.read_bytes()


def test_unban_lifts_an_automatic_ban_by_address_or_by_prefix(net, limiter, app):
    limiter.attach(rules="[rule web]\nport = 80\nlimit = 1/h\nban-after = 1/h\nban-for = 1h\n")
    for client, name in ((1, net.address(1)), (2, "198.51.100.0/25")):
        with net.connect(client=client) as connection:
            assert connection.statuses(2) == [200, 429]
            connection.send(request_bytes())
            wait_until(lambda: net.address(client) in limiter.command("lists").stdout, "a ban")
            assert net.is_dropped(client=client)
            limiter.command("reset", name)
            limiter.command("unban", name)
            assert net.address(client) not in limiter.command("lists").stdout
            net.connect(client=client).close()


def test_a_saved_ban_cannot_lock_out_the_operator(net, limiter):
    ssh = {"SSH_CONNECTION": f"{net.address(2)} 50000 {net.server_address} 22"}
    limiter.attach(rules=CLOSED_RULE)
    limiter.command("allow", net.address(2))
    limiter.command("ban 198.51.100.0/25", env=ssh)
    assert "--force" in limiter.command("unallow", net.address(2), env=ssh, check=False).stderr
    assert arrives(net, OPEN, client=2)
    limiter.command("unallow --force", net.address(2), env=ssh)
    limiter.command("detach")
    assert "--force" in limiter.command("attach -c", limiter.file, env=ssh, check=False).stderr
    assert not pins(limiter).exists()


def test_a_damaged_saved_file_is_kept_and_stops_nothing(net, limiter):
    lists = limiter.folder / "state" / limiter.instance / "lists"
    lists.parent.mkdir(parents=True)
    lists.write_text("not what was written")
    assert str(lists) in limiter.attach(rules=CLOSED_RULE).stderr
    assert not arrives(net, CLOSED)
    assert lists.with_suffix(".unreadable").read_text() == "not what was written"


def test_a_deny_file_spares_the_hosts_own_networks(net, limiter):
    blocklist = limiter.folder / "blocklist"
    blocklist.write_text(f"10.0.0.0/8\n0.0.0.0/0\n{net.address(2)}\n")
    said = limiter.attach(rules=CLOSED_RULE, settings=f"deny-file = {blocklist}").stderr
    assert "10.0.0.0/8" in said and "0.0.0.0/0" in said
    assert arrives(net, OPEN, client="10.42.1.2")
    blocklist.unlink()
    limiter.command("set closed --limit 1/s")
    assert not arrives(net, OPEN, client=2)
