"""A UDP service that counts what gets through."""

import select
import socket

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
