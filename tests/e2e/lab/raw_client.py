"""A TCP client that sends exactly the segments that a test asks for."""

import itertools
import re
import time

from .packets import ACK, PSH, RST, SYN, TCP, Path
from .waiting import PATIENCE

MSS_OPTION = bytes([2, 4, 5, 160])
# Close to the wrap of sequence numbers, so that every stream crosses it.
FIRST_SEQ = 2**32 - 20

_numbers = itertools.count()


def unowned_address(family, number):
    """No host has it, so no stack resets what the server sends to it."""
    return f"203.0.113.{number}" if family == 4 else f"2001:db8:f:{number}::1"


class RawClient:
    """Each has an address of its own. Offsets count from the first byte of the stream."""

    def __init__(self, network, wire, port=80):
        number = next(_numbers) % 250 + 1
        self.path = Path(unowned_address(network.family, number), network.server_address)
        self._wire = wire
        self._ports = (20000 + number, port)
        self.received = b""
        self.acknowledged = 0
        self.was_reset = False
        wire.send(self.path.ip(TCP, self.path.tcp(*self._ports, SYN, FIRST_SEQ - 1,
                                                  options=MSS_OPTION)))
        answer = next(self._segments(PATIENCE))
        assert answer.flags == SYN | ACK
        self._server_seq = answer.seq + 1
        self.send(0, b"", ACK)

    def _segments(self, seconds):
        return (each for each in self._wire.segments(seconds) if each.port == self._ports[0])

    def segment(self, offset, data, flags=PSH | ACK, ack_ahead=0):
        return self.path.tcp(*self._ports, flags, FIRST_SEQ + offset,
                             self._server_seq + len(self.received) + ack_ahead, data)

    def send(self, offset, data, flags=PSH | ACK, **fields):
        self._wire.send(self.path.ip(TCP, self.segment(offset, data, flags, **fields)))

    def listen(self, seconds=0.05):
        for segment in self._segments(seconds):
            self.was_reset |= bool(segment.flags & RST)
            if segment.flags & ACK:
                self.acknowledged = max(self.acknowledged, (segment.ack - FIRST_SEQ) % 2**32)
            if segment.seq == (self._server_seq + len(self.received)) % 2**32:
                self.received += segment.data

    def statuses(self):
        return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d{3}) ", self.received)]

    def finish(self, stream, responses):
        """Retransmits, as a stack would, until that many responses or a reset have come."""
        deadline = time.monotonic() + PATIENCE
        self.listen()
        while len(self.statuses()) < responses and not self.was_reset:
            assert time.monotonic() < deadline, f"hanging after {self.received}"
            self.send(self.acknowledged, stream[self.acknowledged:][:1200])
            self.listen()
        return self.statuses()
