"""The program under test, as an instance of its own on one host."""

import json
import os
import pathlib
import secrets
import select
import shlex
import signal
import socket
import textwrap

from .client import Connection
from .metrics import Metrics
from .waiting import PATIENCE, wait_until

ROOT = pathlib.Path(__file__).resolve().parents[3]
BINARY = pathlib.Path(os.environ.get("XDP429_BINARY", ROOT / "build" / "xdp429"))


def hooks(host, device="eth0"):
    """All that is attached to a device, as ip and tc tell it."""
    link, = json.loads(host.run("ip", "-json", "link", "show", "dev", device).stdout)
    return {"xdp": link.get("xdp"),
            "qdiscs": host.run("tc", "qdisc", "show", "dev", device).stdout,
            "ingress": host.run("tc", "filter", "show", "dev", device, "ingress").stdout,
            "egress": host.run("tc", "filter", "show", "dev", device, "egress").stdout}


class Limiter:
    """`run` and `attach` take flags, or the text of a file:

    limiter.run("--port 80 --limit 3/2s")
    limiter.run(rules="[rule web]\\nport = 80\\nlimit = 3/2s", settings="allow = 192.0.2.1")
    """

    def __init__(self, host, folder, mode="auto", interfaces="eth0"):
        self.binary = BINARY
        self.host = host
        self.folder = folder
        self.mode = mode
        self.interfaces = interfaces
        self.instance = f"test-{secrets.token_hex(4)}"
        self.pins = pathlib.Path("/sys/fs/bpf/xdp429", self.instance)
        self.file = folder / "xdp429.conf"
        self.process = None
        self.environment = {name: value for name, value in os.environ.items()
                            if not name.startswith("SSH_")}
        self.environment.update(XDP429_INSTANCE=self.instance,
                                XDP429_STATE_DIR=str(folder / "state"))
        self._log = folder / "log"
        folder.mkdir()
        self._log.touch()

    def close(self):
        if self.process:
            self.stop(signal.SIGKILL)
        self.command("detach", check=False)
        print(self.log(), end="")

    def command(self, line, *words, check=True, env=None, **options):
        """Runs any command to its end. The line is split as a shell would; the words are not."""
        return self.host.run(self.binary, *shlex.split(line), *words, check=check,
                             env=self.environment | (env or {}), **options)

    def json(self, line, *words):
        return json.loads(self.command(line, *words, "--json").stdout)

    def write_file(self, rules, settings=""):
        self.file.write_text(f"[global]\ninterfaces = {self.interfaces}\nmode = {self.mode}\n"
                             f"{textwrap.dedent(settings)}\n{textwrap.dedent(rules)}\n")
        return self.file

    def _arguments(self, flags="", rules=None, settings=""):
        if rules is not None:
            return ["-c", self.write_file(rules, settings)]
        return [*self.interfaces.replace(",", " ").split(), "--mode", self.mode,
                *shlex.split(flags)]

    def attach(self, flags="", check=True, **file):
        return self.command("attach", *self._arguments(flags, **file), check=check)

    def reload(self, rules, settings="", check=True):
        return self.command("reload", "-c", self.write_file(rules, settings), check=check)

    def run(self, flags="", **file):
        self.start("run", *self._arguments(flags, **file))

    def agent(self):
        self.start("agent")

    def start(self, *words):
        """Starts a command that serves, and waits until it says that it is ready."""
        path = self.folder / "notify"
        path.unlink(missing_ok=True)
        with self.host.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notices:
            notices.bind(str(path))
            with self._log.open("a") as log:
                self.process = self.host.spawn(self.binary, *words, stdout=log, stderr=log,
                                               env=self.environment | {"NOTIFY_SOCKET": str(path)})

            def is_ready():
                assert self.process.poll() is None, f"{words} ended:\n{self.log()}"
                return select.select([notices], [], [], 0)[0] and b"READY=1" in notices.recv(4096)

            wait_until(is_ready, "the agent to be ready", 4 * PATIENCE)

    def stop(self, how=signal.SIGTERM):
        """Returns the exit status."""
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)

    def kill(self):
        self.stop(signal.SIGKILL)

    def log(self):
        return self._log.read_text()

    def metrics(self):
        """From the command, which needs no agent."""
        return Metrics(self.command("metrics").stdout)

    def scrape(self, port=9429):
        with Connection(self.host.socket(), ("127.0.0.1", port)) as connection:
            response = connection.request("/metrics")
        assert response.status == 200
        return Metrics(response.body.decode())

    def decisions(self, rule="default"):
        return self.metrics().decisions(rule)
