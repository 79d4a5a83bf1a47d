"""A network namespace with no name, so that it cannot outlive the tests."""

import contextlib
import ctypes
import os
import socket
import subprocess

from .waiting import PATIENCE

CLONE_NEWNET = 0x40000000
libc = ctypes.CDLL(None, use_errno=True)


def _check(result):
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _open_current():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextlib.contextmanager
def _returning():
    origin = _open_current()
    try:
        yield
    finally:
        _check(libc.setns(origin, CLONE_NEWNET))
        os.close(origin)


class Namespace:
    """One host. Closing it ends the processes and sockets that it was asked to make."""

    def __init__(self):
        with _returning():
            _check(libc.unshare(CLONE_NEWNET))
            self._fd = _open_current()
        self.path = f"/proc/{os.getpid()}/fd/{self._fd}"
        self._owned = contextlib.ExitStack()
        self._owned.callback(os.close, self._fd)
        self.sysctl("ipv6/conf/default/accept_dad", 0)
        self.sysctl("ipv6/conf/default/router_solicitations", 0)
        self.sysctl("ipv4/conf/all/rp_filter", 0)
        self.sysctl("ipv4/conf/default/rp_filter", 0)
        self.ip("link set lo up")

    def close(self):
        self._owned.close()

    @contextlib.contextmanager
    def entered(self):
        """Moves the calling thread here. Sockets and processes that it makes stay here."""
        with _returning():
            _check(libc.setns(self._fd, CLONE_NEWNET))
            yield

    def socket(self, *arguments):
        with self.entered():
            made = self._owned.enter_context(socket.socket(*arguments))
        made.settimeout(PATIENCE)
        return made

    def run(self, *command, check=True, timeout=4 * PATIENCE, **options):
        with self.entered():
            result = subprocess.run([str(word) for word in command], capture_output=True,
                                    text=True, timeout=timeout, **options)
        assert not check or result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"
        return result

    def spawn(self, *command, **options):
        with self.entered():
            process = subprocess.Popen([str(word) for word in command], **options)
        self._owned.enter_context(process)
        self._owned.callback(process.kill)
        return process

    def ip(self, *commands):
        return self.run("ip", "-batch", "-", input="\n".join(commands) + "\n").stdout

    def nft(self, ruleset):
        return self.run("nft", "-f", "-", input=ruleset).stdout

    def sysctl(self, name, value):
        """The name is a path below /proc/sys/net."""
        with self.entered(), open(f"/proc/sys/net/{name}", "w") as setting:
            setting.write(str(value))

    def proc(self, name):
        """The text of a file below /proc/net."""
        with self.entered(), open(f"/proc/thread-self/net/{name}") as file:
            return file.read()

    def counter(self, name):
        """One of the stack's counters, as nstat names it: TcpInCsumErrors, say."""
        lines = (self.proc("snmp") + self.proc("netstat")).splitlines()
        counters = dict(line.split() for line in self.proc("snmp6").splitlines())
        for names, values in zip(lines[::2], lines[1::2]):
            group, *names = names.split()
            counters.update(zip((group[:-1] + each for each in names), values.split()[1:]))
        return int(counters[name])
