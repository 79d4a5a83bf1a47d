"""The hosts of a test, with no route out: client [- router] - server [- container]."""

import itertools
import socket

from .client import Connection
from .namespace import Namespace
from .waiting import wait_until

# The client host owns every address in these, and they lie outside the server's own networks.
CLIENT_NETWORKS = {4: "198.51.100.0/24", 6: "2001:db8:c::/48"}
ADDRESS_FAMILIES = {4: socket.AF_INET, 6: socket.AF_INET6}
SERVER_LINK, CLIENT_LINK, CONTAINER_LINK = 1, 2, 3

# Linux is slow to notice a veth's carrier when both ends have the same index.
_device_indexes = itertools.count(1000)


def link_address(family, link, end):
    """The address of end 1 or 2 of a numbered link."""
    return f"10.42.{link}.{end}" if family == 4 else f"2001:db8:{link}::{end}"


def client_address(family, client):
    """Clients are numbered from 1 to 254. In IPv6 each has a /64."""
    return f"198.51.100.{client}" if family == 4 else f"2001:db8:c:{client}::1"


def add_veth(host, device, peer_host, peer_device):
    host.ip(f"link add {device} index {next(_device_indexes)} type veth"
            f" peer name {peer_device} index {next(_device_indexes)} netns {peer_host.path}")


def bring_up(link, *ends):
    """Gives the two (host, device) ends their addresses, and waits until they can talk."""
    for end, (host, device) in enumerate(ends, 1):
        host.ip(f"address add {link_address(4, link, end)}/24 dev {device}",
                f"address add {link_address(6, link, end)}/64 dev {device} nodad",
                f"link set {device} up")
    for host, device in ends:
        wait_until(lambda: _is_ready(host, device), f"{device} to come up")


def _is_ready(host, device):
    """A link-local address is the last thing that a device gets. WireGuard's get none."""
    if device.startswith("wg"):
        return True
    rows = (line.split() for line in host.proc("if_inet6").splitlines())
    return any(row[0].startswith("fe80") and row[4] == "80" and row[5] == device for row in rows)


def route_via(host, link, end, destinations=None):
    """Routes both families through one end of a link; by default, every destination."""
    destinations = destinations or {4: "0.0.0.0/0", 6: "::/0"}
    host.ip(*(f"route replace {destinations[family]} via {link_address(family, link, end)}"
              for family in (4, 6)))


def enable_forwarding(host):
    host.sysctl("ipv4/ip_forward", 1)
    host.sysctl("ipv6/conf/all/forwarding", 1)


class Network:
    """Both families always work; `family` picks the one that addresses are given in."""

    def __init__(self, family=4, router=False):
        self.family = family
        self.socket_family = ADDRESS_FAMILIES[family]
        self._hosts = []
        self.server = self.add_host()
        self.client = self.add_host()
        self.router = self.add_host() if router else None
        self.server_address = link_address(family, SERVER_LINK, 1)

        self.join(SERVER_LINK, self.server, "eth0", self.router or self.client, "eth0")
        route_via(self.server, SERVER_LINK, 2)
        if router:
            self.join(CLIENT_LINK, self.router, "eth1", self.client, "eth0")
            enable_forwarding(self.router)
            route_via(self.router, CLIENT_LINK, 2, CLIENT_NETWORKS)
            route_via(self.client, CLIENT_LINK, 1)
        self.client.sysctl("ipv6/ip_nonlocal_bind", 1)
        self.client.ip(*(f"route add local {each} dev lo" for each in CLIENT_NETWORKS.values()))

    def close(self):
        for host in self._hosts:
            host.close()

    def add_host(self):
        self._hosts.append(Namespace())
        return self._hosts[-1]

    def join(self, link, host, device, peer_host, peer_device):
        add_veth(host, device, peer_host, peer_device)
        bring_up(link, (host, device), (peer_host, peer_device))

    def address(self, client=1):
        """A client is a number, or any address of CLIENT_NETWORKS."""
        return client if isinstance(client, str) else client_address(self.family, client)

    def url(self, path="/", port=80, scheme="http"):
        host = self.server_address if self.family == 4 else f"[{self.server_address}]"
        return f"{scheme}://{host}:{port}{path}"

    def client_socket(self, kind=socket.SOCK_STREAM, client=1, source_port=0):
        made = self.client.socket(self.socket_family, kind)
        made.bind((self.address(client), source_port))
        return made

    def server_socket(self, port, kind=socket.SOCK_STREAM):
        made = self.server.socket(self.socket_family, kind)
        made.bind(("", port))
        if kind == socket.SOCK_STREAM:
            made.listen(128)
        return made

    def connect(self, port=80, client=1, timeout=None, source_port=0, options=()):
        """The timeout covers the handshake alone. Options are arguments for setsockopt."""
        unconnected = self.client_socket(client=client, source_port=source_port)
        for option in options:
            unconnected.setsockopt(*option)
        return Connection(unconnected, (self.server_address, port), timeout)

    def get(self, path="/", port=80, client=1, **request):
        """One request, on a connection of its own."""
        with self.connect(port, client) as connection:
            return connection.request(path, **request)

    def statuses(self, count, path="/", **options):
        return [self.get(path, **options).status for _ in range(count)]

    def is_dropped(self, port=80, client=1):
        """Whether a SYN gets no answer of any kind."""
        attempt = self.client_socket(client=client)
        try:
            Connection(attempt, (self.server_address, port), timeout=0.3)
        except TimeoutError:
            return True
        finally:
            attempt.close()
        return False

    def curl(self, *arguments, client=1, **options):
        return self.client.run("curl", "--silent", "--show-error", "--globoff", "--noproxy", "*",
                               "--interface", self.address(client), *arguments, **options)
