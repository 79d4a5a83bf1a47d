"""The fixtures. Each test gets hosts and an instance of its own, so tests run in parallel."""

import contextlib
import os

import pytest

pytest.register_assert_rewrite("lab")

from lab.application import Application  # noqa: E402
from lab.limiter import Limiter  # noqa: E402
from lab.network import Network  # noqa: E402
from lab.nginx import Nginx  # noqa: E402
from lab.packets import Wire  # noqa: E402


def pytest_configure():
    if os.geteuid() != 0:
        raise pytest.UsageError("these tests make network namespaces: run them as root")
    os.environ["PATH"] += ":/usr/sbin:/sbin"


@pytest.fixture
def family():
    return 4


@pytest.fixture
def mode():
    return "auto"


@pytest.fixture
def folder(tmp_path_factory):
    """Like tmp_path, but short enough to hold Unix sockets."""
    return tmp_path_factory.mktemp("t")


@pytest.fixture
def net(request, family):
    router = request.node.get_closest_marker("router") is not None
    with contextlib.closing(Network(family, router)) as network:
        yield network


@pytest.fixture
def limiter(net, folder, mode):
    """Not yet attached."""
    with contextlib.closing(Limiter(net.server, folder / "limiter", mode)) as made:
        yield made


@pytest.fixture
def nginx(net, folder):
    """On the server's ports 80 and 8080."""
    return Nginx(net.server, folder / "nginx", ports=(80, 8080))


@pytest.fixture
def app(net):
    """On the server's port 80."""
    with contextlib.closing(Application(net.server)) as application:
        yield application


@pytest.fixture
def wire(net):
    return Wire(net)
