"""Commands that are killed leave the old state or the new, and running them again finishes.

A few steps of each are tried. XDP429_TEST_EVERY_STEP=1 tries them all, which takes minutes.
"""

import collections
import os
import re
import shlex
import signal

from lab.datagrams import arrives
from lab.limiter import BINARY, hooks

EVERY_STEP = "XDP429_TEST_EVERY_STEP" in os.environ
CALLS = "bpf,mkdir,mkdirat,rename,renameat,renameat2,unlinkat,fchmodat,fsync,sendto,sendmsg,write"
HARMLESS = re.compile(r"bpf\(BPF_(OBJ_GET|MAP_CREATE|MAP_LOOKUP|BTF_LOAD|PROG_LOAD)")
DECISIVE = re.compile(r"rename|bpf\(BPF_(MAP_UPDATE|MAP_DELETE|LINK)")

CLOSED, OPEN, ONCE = 5001, 5002, 5003
RULES = f"""
    [rule closed]
    port = {CLOSED}/udp
    limit = 0/s
    [plan paid]
    rule = closed
    limit = 1000/s
"""
PROBES = [(CLOSED, 1), (OPEN, 1), (CLOSED, 2), (OPEN, 2)]


def trace(limiter, line, *options):
    log = limiter.folder / "trace"
    result = limiter.host.run("strace", "-o", log, "-e", f"trace={CALLS}", *options, BINARY,
                              *shlex.split(line), check=False,
                              env=limiter.environment | {"ASAN_OPTIONS": "detect_leaks=0"})
    assert result.returncode == (-signal.SIGKILL if options else 0), result.stderr
    return log.read_text().splitlines()[:-1]


def steps_of(limiter, line, most):
    """Runs the command, and returns steps to kill it at, each a call and which use of it."""
    uses = collections.Counter()
    steps, sample = [], []
    follows_decisive = False
    for call in trace(limiter, line):
        name = call.split("(")[0]
        uses[name] += 1
        if not HARMLESS.match(call):
            steps.append((name, uses[name]))
            if follows_decisive or DECISIVE.match(call):
                sample.append(steps[-1])
            follows_decisive = bool(DECISIVE.match(call))
    return steps if EVERY_STEP else sample[::-(-len(sample) // most)]


def saved(limiter):
    files = (limiter.folder / "state" / limiter.instance).glob("*")
    return {file.name: file.name == "secret" or file.read_bytes()
            for file in files if file.name != "unfinished"}


def verdicts(net):
    return [arrives(net, *probe) for probe in PROBES]


def assert_survives_kills(limiter, line, undo, live, most=8, saves_first=True):
    def state():
        return live(), saved(limiter)

    def restore():
        for each in undo:
            limiter.command(each)
        assert state() == old

    old = state()
    steps = steps_of(limiter, line, most)
    new = state()
    assert new[0] != old[0]
    between = (old[0], new[1]) if saves_first else (new[0], old[1])
    for name, use in steps:
        restore()
        trace(limiter, line, "-e", f"inject={name}:signal=KILL:when={use}")
        assert state() in (old, between, new), f"{line}, killed at {name} {use}"
        limiter.command(line, check=False)
        assert state() == new, f"{line}, run again after a kill at {name} {use}"
    restore()
    print(f"{line}: killed at {len(steps)} steps")


def test_changes_to_rules_lists_and_plans(net, limiter):
    def live():
        return verdicts(net), limiter.command("rules").stdout, limiter.json("lists")

    limiter.attach(rules=RULES)
    client = net.address(2)
    for line, opposite in [
        (f"set open --port {OPEN}/udp --limit 0/s", "unset open"),
        (f"ban {client}", f"unban {client}"),
        (f"allow {client}", f"unallow {client}"),
        (f"join paid {client}", f"leave paid {client}"),
    ]:
        assert_survives_kills(limiter, line, [opposite], live)
        limiter.command(line)
        assert_survives_kills(limiter, opposite, [line], live, most=4)
        limiter.command(opposite)
    assert_survives_kills(limiter, "plan gold --rule closed --limit 5/s", ["unplan gold"], live)


def test_reset(net, limiter):
    limiter.attach(f"--port {ONCE}/udp --limit 1/h")
    assert arrives(net, ONCE)
    assert_survives_kills(limiter, f"reset {net.address()}", [], lambda: arrives(net, ONCE))


def test_reload_and_upgrade(net, limiter):
    old, new = limiter.folder / "old.conf", limiter.folder / "new.conf"
    limiter.mode = "xdp"
    limiter.write_file(f"[rule open]\nport = {OPEN}/udp\nlimit = 0/s",
                       f"deny = {net.address(2)}").rename(new)
    limiter.mode = "tc"
    limiter.write_file(RULES).rename(old)
    limiter.command("attach -c", new)
    limiter.command("reload -c", old)
    for command, most in (("reload", 12), ("attach", 2)):
        assert_survives_kills(limiter, f"{command} -c {new}", [f"reload -c {old}"],
                              lambda: (verdicts(net), limiter.command("rules").stdout), most)


def test_attach_and_detach(net, limiter):
    before = hooks(net.server)
    limiter.mode = "xdp"
    attach = f"attach -c {limiter.write_file(RULES)}"
    assert_survives_kills(limiter, attach, ["detach --forget"], lambda: verdicts(net), most=2)
    assert hooks(net.server) == before

    set_up = [attach, f"ban {net.address(2)}", f"join paid {net.address(3)}"]
    for line in set_up:
        limiter.command(line)
    assert_survives_kills(limiter, "detach --forget", set_up, lambda: verdicts(net), most=2,
                          saves_first=False)
    limiter.command("detach")
    assert hooks(net.server) == before and not limiter.pins.exists()
