"""Presses Tab in real shells."""

import contextlib
import os
import pty
import select
import subprocess

import pytest

from lab.limiter import Limiter
from lab.network import Network
from lab.waiting import PATIENCE

SHELLS = {
    "bash": (["bash", "--norc", "-i"],
             ". /usr/share/bash-completion/bash_completion;"
             ". {}/usr/share/bash-completion/completions/xdp429"),
    "zsh": (["zsh", "-f", "-i"],
            "bindkey -e; fpath=({}/usr/share/zsh/vendor-completions $fpath);"
            "autoload compinit; compinit -u -D"),
}


class Shell:
    def __init__(self, host, name, unpacked, folder, environment):
        command, setup = SHELLS[name]
        self._terminal, far_end = pty.openpty()
        self._result = folder / "completed"
        environment = environment | {"TERM": "dumb", "HOME": str(folder),
                                     "PATH": f"{unpacked}/usr/sbin:{os.environ['PATH']}"}
        host.spawn(*command, stdin=far_end, stdout=far_end, stderr=subprocess.STDOUT, cwd=folder,
                   env=environment, start_new_session=True)
        os.close(far_end)
        self._type(setup.format(unpacked))

    def close(self):
        os.close(self._terminal)

    def _type(self, keys):
        os.write(self._terminal, f"{keys}; echo done$((6 * 7))\n".encode())
        shown = b""
        while b"done42" not in shown:
            assert select.select([self._terminal], [], [], PATIENCE)[0], shown
            shown += os.read(self._terminal, 4096)

    def complete(self, line):
        """Ctrl-A and Ctrl-E turn the completed line into a command that saves it."""
        self._type(f"{line}\t\x01echo \x05 >{self._result}")
        return self._result.read_text().strip()


@pytest.fixture(scope="module", params=SHELLS)
def shell(request, unpacked, tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    (folder / "mine.conf").touch()
    with (contextlib.closing(Network()) as net,
          contextlib.closing(Limiter(net.server, folder / "limiter")) as limiter):
        limiter.attach(rules="[rule web]\nport = 80\nlimit = 1/s\n"
                             "[plan paid]\nrule = web\nlimit = 2/s")
        with contextlib.closing(Shell(net.server, request.param, unpacked, folder,
                                      limiter.environment)) as made:
            yield made


@pytest.mark.parametrize("typed, completed", [
    ("atta", "attach"),
    ("--instance edge deta", "--instance edge detach"),
    ("detach --forg", "detach --forget"),
    ("status --forg", "status --forg"),
    ("run l", "run lo"),
    ("run eth0 --port 80 --algorithm lea", "run eth0 --port 80 --algorithm leaky-bucket"),
    ("run --mode=x", "run --mode=xdp"),
    ("check -c mi", "check -c mine.conf"),
    ("set w", "set web"),
    ("set web w", "set web w"),
    ("set --instance absent w", "set --instance absent w"),
    ("top -n 5 w", "top -n 5 web"),
    ("join p", "join paid"),
    ("plan gold --rule w", "plan gold --rule web"),
    ("plan gold --shared y", "plan gold --shared yes"),
])
def test_tab_completes(shell, typed, completed):
    assert shell.complete(f"xdp429 {typed}") == f"xdp429 {completed}"
