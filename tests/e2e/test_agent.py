"""The agent's processes: their privileges, and what they outlive."""

import os
import pathlib
import re
import signal

import pytest

from lab.endpoint import ENDPOINT
from lab.waiting import PATIENCE, wait_until

REFUSE_ALL = "[rule web]\nport = 80\ncount = connections\nlimit = 0/s\n"


def status_of(pid):
    lines = pathlib.Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.strip() for name, value in (line.split(":", 1) for line in lines)}


def all_statuses():
    for process in pathlib.Path("/proc").glob("[0-9]*"):
        try:
            yield status_of(process.name)
        except (FileNotFoundError, ProcessLookupError):
            continue


def workers(limiter):
    """By name."""
    return {status["Name"]: int(status["Pid"]) for status in all_statuses()
            if int(status["PPid"]) == limiter.process.pid}


def veths(host):
    return [line.split()[1] for line in host.ip("link show").splitlines() if "xdp429-" in line]


def responder_answers(net, limiter):
    def replies():
        return limiter.metrics().total("xdp429_responder_replies_total")

    before = replies()
    return net.get().status == 429 and replies() > before


def test_workers_have_no_privileges_and_die_with_the_supervisor(net, limiter):
    limiter.run(rules=REFUSE_ALL, settings=ENDPOINT)
    crew = workers(limiter)
    assert crew.keys() == {"xdp429-respond", "xdp429-observe", "xdp429-decide"}
    for status in map(status_of, crew.values()):
        assert "0" not in (status["Uid"] + " " + status["Gid"] + " " + status["Groups"]).split()
        assert int(status["CapPrm"], 16) == int(status["CapAmb"], 16) == 0
        assert status["NoNewPrivs"] == "1"
    assert not os.path.samefile(f"/proc/{crew['xdp429-respond']}/ns/net", net.server.path)

    limiter.kill()
    wait_until(lambda: not any(int(status["Pid"]) in crew.values() and status["State"][0] != "Z"
                               for status in all_statuses()), "the workers to die")
    wait_until(lambda: not veths(net.server), "the veth to go")


def test_workers_cannot_write_the_rules(net, limiter):
    def map_id(name):
        shown = net.server.run("bpftool", "map", "show", "pinned", limiter.pins / "maps" / name)
        return shown.stdout.split(":")[0]

    limiter.run(rules=REFUSE_ALL, settings=ENDPOINT)
    for pid in workers(limiter).values():
        process = pathlib.Path(f"/proc/{pid}")
        held = {found for file in (process / "fdinfo").iterdir()
                for found in re.findall(r"map_id:\s+(\d+)", file.read_text())}
        assert map_id("control") in held and not {map_id("configs"), map_id("blobs")} & held
        assert re.search(r" r--s .*bpf-map", (process / "maps").read_text())


def test_a_worker_that_dies_is_replaced(net, limiter):
    limiter.run(rules=REFUSE_ALL)
    os.kill(workers(limiter)["xdp429-respond"], signal.SIGKILL)
    wait_until(lambda: limiter.scrape().total("xdp429_worker_crashes_total"), "it to be missed")
    assert responder_answers(net, limiter)


def test_a_deleted_veth_is_made_again(net, limiter):
    limiter.run(rules=REFUSE_ALL)
    net.server.ip(f"link delete {veths(net.server)[0].split('@')[0]}")
    wait_until(lambda: veths(net.server), "a new veth")
    wait_until(lambda: responder_answers(net, limiter), "the responder to answer")


def test_an_upgrade_breaks_no_connection_and_the_agent_follows_it(net, limiter):
    limiter.attach(rules=REFUSE_ALL)
    limiter.agent()
    old = set(workers(limiter).values())
    with net.connect() as waiting:
        limiter.attach(rules=REFUSE_ALL)
        wait_until(lambda: old.isdisjoint(workers(limiter).values()), "new workers")
        assert waiting.request().status == 429
    assert responder_answers(net, limiter)
    assert limiter.scrape().decisions("web") == {"reject": 2}


def test_the_agent_ends_when_its_instance_is_detached(net, limiter):
    limiter.attach(rules=REFUSE_ALL)
    limiter.agent()
    limiter.command("detach")
    assert limiter.process.wait(PATIENCE) == 0
    assert not veths(net.server)


def test_a_second_agent_is_refused_and_disturbs_nothing(net, limiter):
    limiter.run(rules=REFUSE_ALL)
    assert limiter.command("agent", check=False).returncode == 1
    assert responder_answers(net, limiter)


@pytest.mark.parametrize("setting, complaint", [
    ("metrics = 127.0.0.1:7000", "127.0.0.1 port 7000: Address already in use"),
    ("user = nobody-at-all", "no account named 'nobody-at-all'"),
    ("user = root", "name an unprivileged account")])
def test_an_agent_that_cannot_start_says_why(net, limiter, setting, complaint):
    net.server_socket(7000)
    limiter.attach(rules=REFUSE_ALL, settings=setting)
    result = limiter.command("agent", check=False)
    assert result.returncode == 1 and complaint in result.stderr
    assert not veths(net.server)
