"""Packets built layer by layer, and the wire that carries them to the server's eth0."""

import dataclasses
import ipaddress
import json
import select
import socket
import struct
import time

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
ICMP, TCP, UDP, ICMPV6 = 1, 6, 17, 58
HOP_BY_HOP, FRAGMENT, DESTINATION_OPTIONS = 0, 44, 60
ETHERTYPES = {4: 0x0800, 6: 0x86DD}
DOT1Q, DOT1AD, EVERY_ETHERTYPE = 0x8100, 0x88A8, 3
SO_RCVBUFFORCE = 33


def checksum(data):
    return struct.pack("!H", -int.from_bytes(data + b"\0" * (len(data) % 2), "big") % 0xFFFF)


@dataclasses.dataclass
class Path:
    """Builds packets from one address to another, in the family of the two."""

    source: str
    destination: str

    def __post_init__(self):
        source, destination = map(ipaddress.ip_address, (self.source, self.destination))
        self.family = source.version
        self._addresses = source.packed + destination.packed

    def _with_checksum(self, protocol, segment, offset):
        pseudo = b"" if protocol == ICMP else self._addresses + struct.pack(
            "!HH", protocol, len(segment))
        total = checksum(pseudo + segment)
        return segment[:offset] + (total if any(total) else b"\xff\xff") + segment[offset + 2:]

    def tcp(self, source_port, port, flags=SYN, seq=1, ack=0, data=b"", options=b""):
        words = 5 + len(options) // 4
        header = struct.pack("!HHIIBBH4x", source_port, port, seq % 2**32, ack % 2**32,
                             words << 4, flags, 65535)
        return self._with_checksum(TCP, header + options + data, 16)

    def udp(self, source_port, port, data=b""):
        header = struct.pack("!HHH2x", source_port, port, 8 + len(data))
        return self._with_checksum(UDP, header + data, 6)

    def icmp(self, kind, code=0, rest=bytes(4)):
        protocol = ICMP if self.family == 4 else ICMPV6
        return self._with_checksum(protocol, bytes([kind, code, 0, 0]) + rest, 2)

    def ip(self, protocol, data, options=b"", fragment=0, identity=0):
        """The last three arguments are fields of IPv4 alone."""
        if self.family == 6:
            return struct.pack("!IHBB", 6 << 28, len(data), protocol, 64) + self._addresses + data
        size = 20 + len(options)
        header = struct.pack("!BxHHHBB", 0x40 | size // 4, size + len(data), identity, fragment,
                             64, protocol)
        rest = self._addresses + options
        return header + checksum(header + rest) + rest + data

    def ip_with_options(self, protocol, data, count=1):
        """Behind `count` words of IPv4 options, or as many IPv6 extension headers."""
        if self.family == 4:
            return self.ip(protocol, data, options=b"\1\1\1\1" * count)
        for _ in range(count):
            protocol, data = DESTINATION_OPTIONS, bytes([protocol, 0, 1, 4, 0, 0, 0, 0]) + data
        return self.ip(protocol, data)

    def fragments(self, protocol, data, cut, identity=1):
        """The data in two packets. The cut is a multiple of 8."""
        def fragment(offset, more, part):
            if self.family == 4:
                return self.ip(protocol, part, fragment=more << 13 | offset // 8, identity=identity)
            return self.ip(FRAGMENT, struct.pack("!BxHI", protocol, offset | more, identity) + part)

        return [fragment(0, True, data[:cut]), fragment(cut, False, data[cut:])]


@dataclasses.dataclass
class Segment:
    source_port: int
    port: int
    seq: int
    ack: int
    flags: int
    data: bytes

    @classmethod
    def parse(cls, frame):
        """None, unless the frame is untagged TCP."""
        ethertype, packet = int.from_bytes(frame[12:14], "big"), frame[14:]
        if ethertype == ETHERTYPES[4] and packet[9] == TCP:
            tcp = packet[(packet[0] & 15) * 4:int.from_bytes(packet[2:4], "big")]
        elif ethertype == ETHERTYPES[6] and packet[6] == TCP:
            tcp = packet[40:40 + int.from_bytes(packet[4:6], "big")]
        else:
            return None
        return cls(*struct.unpack_from("!HHIIxB", tcp), tcp[(tcp[12] >> 4) * 4:])


def mac_address(host, device):
    link, = json.loads(host.run("ip", "-json", "link", "show", "dev", device).stdout)
    return bytes.fromhex(link["address"].replace(":", ""))


class Wire:
    """The far end of the server's eth0: sends it any frame, and sees the frames that it sends."""

    def __init__(self, network):
        host = network.router or network.client
        self._macs = mac_address(network.server, "eth0") + mac_address(host, "eth0")
        self._socket = host.socket(socket.AF_PACKET, socket.SOCK_RAW)
        self._socket.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 24)
        with host.entered():
            self._socket.bind(("eth0", EVERY_ETHERTYPE))

    def send(self, *packets, tags=()):
        """Tags are (ethertype, VLAN) pairs, outermost first."""
        header = self._macs + b"".join(struct.pack("!HH", *tag) for tag in tags)
        for packet in packets:
            self._socket.send(header + struct.pack("!H", ETHERTYPES[packet[0] >> 4]) + packet)

    def segments(self, seconds=0.3):
        """Yields the TCP segments that the server has sent, and those it sends in this time."""
        deadline = time.monotonic() + seconds
        while select.select([self._socket], [], [], max(0, deadline - time.monotonic()))[0]:
            frame, (_, _, direction, *_) = self._socket.recvfrom(1 << 17)
            if direction != socket.PACKET_OUTGOING and (segment := Segment.parse(frame)):
                yield segment
