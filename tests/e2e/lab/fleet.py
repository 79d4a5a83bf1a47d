"""Several limiters, each on a host of its own, and the Redis that they share."""

import contextlib
import signal
import socket
import subprocess
import time

from .client import Connection
from .limiter import Limiter
from .network import link_address, route_via
from .packets import SO_RCVBUFFORCE
from .waiting import PATIENCE, wait_until

FIRST_LINK = 10
REDIS_ADDRESS = "10.42.99.1"
URL = f"redis://{REDIS_ADDRESS}"
DECISIONS = ("127.0.0.1", 9430)


class Redis:
    """It saves nothing, so it always starts empty."""

    def __init__(self, host, folder):
        self.host = host
        self.path = folder / "redis.sock"
        self.process = None
        self._folder = folder
        host.ip(f"address add {REDIS_ADDRESS}/32 dev lo")

    def start(self, *options):
        self.process = self.host.spawn(
            "redis-server", "--bind", REDIS_ADDRESS, "--protected-mode", "no", "--save", "",
            "--dir", self._folder, "--unixsocket", self.path, "--unixsocketperm", "700", *options,
            stdout=subprocess.DEVNULL)

        def listens():
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(str(self.path)) == 0

        wait_until(listens, "Redis to start")

    def kill(self):
        self.process.kill()
        self.process.wait(PATIENCE)

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)

    def call(self, *words):
        """Text comes back as bytes, and an error fails the test."""
        words = [word if isinstance(word, bytes) else str(word).encode() for word in words]
        with Connection(socket.socket(socket.AF_UNIX), str(self.path)) as connection:
            connection.send(b"*%d\r\n" % len(words)
                            + b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words))
            return self._reply(connection)

    def _reply(self, connection):
        line = connection.read_through(b"\r\n")
        kind, rest = line[:1], line[1:-2]
        assert kind != b"-", rest
        if kind == b"+":
            return rest
        if kind == b":":
            return int(rest)
        if int(rest) < 0:
            return None
        if kind == b"$":
            return connection.read(int(rest) + 2)[:-2]
        return [self._reply(connection) for _ in range(int(rest))]


class Member(Limiter):
    """A limiter whose host has a link to the clients' host."""

    def __init__(self, net, folder, number):
        super().__init__(net.add_host(), folder / f"host{number}")
        self.link = FIRST_LINK + number
        self.address = link_address(4, self.link, 1)
        self.client_device = f"to{number}"
        self._net = net
        self._sink = None
        net.join(self.link, self.host, "eth0", net.client, self.client_device)
        route_via(self.host, self.link, 2)

    def fleet_metric(self, name, **labels):
        return self.scrape().total(f"xdp429_fleet_{name}", **labels)

    def wait_for_sharing(self, up=True):
        wait_until(lambda: self.fleet_metric("up") == up, f"fleet_up to be {up}")

    def ask(self, path):
        """The decision endpoint's response."""
        with Connection(self.host.socket(), DECISIONS) as connection:
            return connection.request(path)

    def connect(self, port=80, client=1, timeout=None):
        return Connection(self._net.client_socket(client=client), (self.address, port), timeout)

    def listen_for_datagrams(self, port=53):
        self._sink = self.host.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._sink.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 26)
        self._sink.bind(("", port))
        self._sink.setblocking(False)

    def datagrams(self):
        """Those that have been admitted since the last call."""
        taken = []
        with contextlib.suppress(BlockingIOError):
            while True:
                taken.append(self._sink.recv(1 << 16))
        return taken

    @contextlib.contextmanager
    def cut_off(self, direction="output"):
        """Drops what it sends to Redis, or with "input" what Redis answers."""
        end = "daddr" if direction == "output" else "saddr"
        self.host.nft(f"table ip cut {{ chain c {{ type filter hook {direction} priority 0;"
                      f" ip {end} {REDIS_ADDRESS} drop; }}; }}")
        yield
        self.host.nft("delete table ip cut")


class Fleet:
    """Redis lives on the clients' host, and is not yet started."""

    def __init__(self, net, folder):
        self.redis = Redis(net.client, folder)
        self.members = []
        self._net = net
        self._folder = folder

    def close(self):
        for member in self.members:
            member.close()

    def add(self):
        self.members.append(Member(self._net, self._folder, len(self.members)))
        return self.members[-1]

    def run(self, rules, hosts=3, settings=f"fleet = {URL}"):
        """Adds hosts with these rules, and returns them once they all share."""
        if not self.redis.process:
            self.redis.start()
        members = [self.add() for _ in range(hosts)]
        for member in members:
            member.run(rules=rules, settings=f"decisions = 127.0.0.1:9430\n{settings}")
        for member in members:
            member.wait_for_sharing()
        return members


def offer(net, hosts, seconds):
    """Client 1 sends 1,000 a second and client 2 sends 80, in turn to each of three hosts.

    Returns how many of the first were admitted, and how many of the second were refused.
    """
    greedy, modest = (net.client_socket(socket.SOCK_DGRAM, client) for client in (1, 2))
    start, sent, modest_sent, modest_at = time.monotonic(), 0, 0, 0
    while (now := time.monotonic()) < start + seconds:
        while sent < (now - start) * 1000:
            greedy.sendto(b"greedy", (hosts[sent % 3].address, 53))
            sent += 1
        if now >= modest_at:
            modest.sendto(b"modest", (hosts[modest_sent % 3].address, 53))
            modest_sent, modest_at = modest_sent + 1, now + 1 / 80
        time.sleep(0.002)
    time.sleep(0.05)
    admitted = [datagram for host in hosts for datagram in host.datagrams()]
    return admitted.count(b"greedy"), modest_sent - admitted.count(b"modest")
