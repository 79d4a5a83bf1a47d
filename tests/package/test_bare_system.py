"""The README and the install page, word for word, by an ordinary user of a minimal Debian 12."""

import contextlib
import pathlib
import subprocess
import tempfile

import pytest

from lab.limiter import ROOT
from lab.manual import example_with
from lab.network import Network
from lab.nginx import Nginx
from lab.waiting import wait_until
from rig.root import Root

pytestmark = pytest.mark.system

CLONE = "/home/user/xdp429"


def commands(page, containing):
    return example_with(containing, "sh", page).commands()


def as_user(command):
    return f"su --login user -c 'cd {CLONE}; {command}'"


@pytest.fixture
def root(tmp_path):
    """With a clone of the last commit."""
    with contextlib.closing(Root(tmp_path / "root", ["sudo"])) as made:
        made.write("/etc/sudoers.d/user", "Defaults !fqdn\nuser ALL=(ALL) NOPASSWD: ALL\n")
        made.write("/etc/apt/apt.conf.d/yes", 'APT::Get::Assume-Yes "true";\n')
        made.run("useradd --create-home --shell /bin/bash user")
        subprocess.run(["git", "clone", "--quiet", "--no-hardlinks", ROOT, made.path(CLONE)],
                       check=True)
        made.run(f"chown -R user: {CLONE}")
        yield made


def follow(root, steps):
    for step in steps:
        root.run(as_user(step))


def assert_it_limits(root, command):
    """The command is `run`, which gets a network of its own."""
    with contextlib.closing(Network()) as net, tempfile.TemporaryDirectory() as folder:
        Nginx(net.server, pathlib.Path(folder, "nginx"))
        net.server.spawn(*root.command(as_user(command)), stdin=subprocess.DEVNULL)
        connect = ["curl", "--silent", "--noproxy", "*", "127.0.0.1:9429/metrics"]
        wait_until(lambda: net.server.run(*connect, check=False).stdout, "the agent")
        statuses = net.connect().statuses(150)
        assert statuses[:100] == [200] * 100 and 429 in statuses


def test_the_demo_and_then_the_package(root):
    demo, *_, run = commands("README", "scripts/demo")
    follow(root, [demo, *commands("install", "make deb"), f"rm -r {CLONE}/*"])
    assert_it_limits(root, run.replace("build/", ""))


def test_a_build_and_then_make_install(root):
    _, *build, run = commands("README", "scripts/demo")
    follow(root, build)
    assert_it_limits(root, run)
    follow(root, [*commands("install", "make install"), f"rm -r {CLONE}/*"])
    assert_it_limits(root, run.replace("build/", ""))
