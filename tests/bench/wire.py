"""Sends floods through a packet socket and a veth."""

import statistics

from session import SERVER_CPU, Tool

RECEIVER_MAC = "02:00:00:00:00:01"


class Wire:
    def __init__(self, sender, receiver, device="eth0"):
        receiver.ip(f"link set eth0 address {RECEIVER_MAC}")
        self._tool = Tool(sender, "send_flood", device, cpu=SERVER_CPU)

    def send(self, traffic, packets):
        """Returns the nanoseconds for each packet of the median batch."""
        answer = self._tool.order(traffic=traffic.fields(), packets=packets)
        return statistics.median(answer["batch_ns"])


def discard(host, port):
    """Spares the stack the packets that the limiter admits."""
    host.nft("table ip bench { chain sink { type filter hook prerouting priority raw;"
             f" tcp dport {port} drop; }}; }}")
