"""A UDP service that counts what gets through."""

import contextlib
import select
import socket

from .cpus import on_cpu
from .packets import SO_RCVBUFFORCE
from .waiting import PATIENCE


class Sink:
    def __init__(self, network, port=53):
        self._network = network
        self._port = port
        self.socket = network.server_socket(port, socket.SOCK_DGRAM)
        self.socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 26)

    def send(self, count, client=1, data=b"x"):
        with self._network.client_socket(socket.SOCK_DGRAM, client) as sender:
            for _ in range(count):
                sender.sendto(data, (self._network.server_address, self._port))

    def take(self, expected):
        """All that has arrived. It waits long for the expected number, and briefly for more."""
        taken = []
        while select.select([self.socket], [], [], PATIENCE if len(taken) < expected else 0.05)[0]:
            taken.append(self.socket.recv(1 << 16))
        return taken

    def expect(self, admitted, of, **datagram):
        self.send(of, **datagram)
        assert len(self.take(admitted)) == admitted


def arrives(net, port, client=1):
    """Whether a datagram gets through. One from an unlisted client to a free port follows it."""
    with (net.server_socket(port, socket.SOCK_DGRAM) as receiver,
          net.server_socket(5999, socket.SOCK_DGRAM) as marker,
          net.client_socket(socket.SOCK_DGRAM, client) as sender,
          net.client_socket(socket.SOCK_DGRAM, 250) as follower,
          on_cpu()):
        sender.sendto(b"probe", (net.server_address, port))
        follower.sendto(b"marker", (net.server_address, 5999))
        marker.recv(16)
        return has_datagram(receiver)


def has_datagram(receiver):
    receiver.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        return bool(receiver.recv(16))
    return False
