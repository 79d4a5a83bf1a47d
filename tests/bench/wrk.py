"""Runs wrk for a fraction of a second, and reads its report."""

import contextlib
import re
import signal
import subprocess

from lab.cpus import on_cpu
from lab.waiting import PATIENCE, wait_until
from processes import threads
from session import CLIENT_CPU

# Requests are made once, so that the client stays faster than the server.
SCRIPT = """
local made, turn = {{}}, 0
function init()
    for i = 1, {count} do
        wrk.headers["X-Key"] = "key-" .. i
        made[i] = wrk.format()
    end
end
function request()
    turn = turn % #made + 1
    return made[turn]
end
"""


def rotating_keys(session, count):
    """Arguments that give each request the next of `count` values of X-Key."""
    return ["--script", session.file(SCRIPT.format(count=count))]


def headers(lines):
    return [word for line in lines for word in ("--header", line)]


class Report:
    responses = refusals = errors = 0

    def read(self, text):
        self.text = text
        self.responses = int(re.search(r"(\d+) requests in", text)[1])
        self.refusals = sum(map(int, re.findall(r"Non-2xx or 3xx responses: (\d+)", text)))
        self.errors = sum(map(int, re.findall(r"(?:connect|read|write) (\d+)", text)))


@contextlib.contextmanager
def running(host, url, arguments=(), connections=32):
    """The report is filled in at the end."""
    with on_cpu(CLIENT_CPU):
        process = host.spawn("wrk", "--threads", 1, "--connections", connections, "--duration", 30,
                             *arguments, url, stdout=subprocess.PIPE, text=True)
    wait_until(lambda: len(list(threads([process.pid]))) > 1, "wrk to start")
    report = Report()
    try:
        yield report
    finally:
        process.send_signal(signal.SIGINT)
        report.read(process.communicate(timeout=PATIENCE)[0])
