import os
import subprocess

import pytest

pytest.register_assert_rewrite("lab", "rig")

from lab.limiter import ROOT  # noqa: E402


def pytest_configure():
    os.environ["PATH"] += ":/usr/sbin:/sbin"


@pytest.fixture(scope="session")
def deb(tmp_path_factory):
    build = tmp_path_factory.mktemp("build")
    subprocess.run(["make", "-C", ROOT, "deb", f"BUILD={build}"], check=True)
    package, = build.glob("*.deb")
    return package


@pytest.fixture(scope="session")
def unpacked(deb, tmp_path_factory):
    """The package's files. Every Limiter then runs its program."""
    folder = tmp_path_factory.mktemp("unpacked")
    subprocess.run(["dpkg-deb", "--extract", deb, folder], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lab.limiter.BINARY", folder / "usr/sbin/xdp429")
        yield folder
