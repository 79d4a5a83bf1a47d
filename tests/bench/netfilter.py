"""Floods through a packet socket and a veth, which is the only way to reach netfilter."""

import functools
import json
import time

from results import OURS, Row, at_most
from rig import FLOOD, Rig
from traffic import Traffic
from wire import Wire

PACKETS = 32_768
NFTABLES = """table ip bench {{
    counter passed {{}}
    set sources {{ type ipv4_addr; flags dynamic, timeout; timeout 10s; size 131072; }}
    chain gate {{
        type filter hook prerouting priority raw;
        {limit}
        counter name passed drop
    }}
}}"""
NFTABLES_LIMIT = "tcp dport 80 update @sources { ip saddr limit rate over 10/second } drop"
HASHLIMIT = ("-p tcp --dport 80 -m hashlimit --hashlimit-name bench --hashlimit-mode srcip"
             " --hashlimit-above 10/second --hashlimit-burst 10 --hashlimit-htable-size 131072"
             " --hashlimit-htable-max 131072 -j DROP")


class Firewall:
    """What its limit passes is counted and then dropped, so that the stack adds nothing."""

    def __init__(self, session, limits):
        self.net = session.network()
        self.host = self.net.server
        self._wire = Wire(self.net.client, self.host)
        self._limits = limits
        self.load(limits)

    def cost(self, traffic):
        self._wire.send(traffic, PACKETS)
        start, before = time.monotonic(), self.passed()
        cost = self._wire.send(traffic, PACKETS)
        passed = self.passed() - before
        most = traffic.sources * 10 * (1 + time.monotonic() - start)
        assert passed <= most if self._limits else passed >= PACKETS, f"{self} passed {passed}"
        return cost


class Nftables(Firewall):
    def load(self, limits):
        self.host.nft(NFTABLES.format(limit=NFTABLES_LIMIT if limits else ""))

    def passed(self):
        listing = json.loads(self.host.run("nft", "--json", "list", "counters").stdout)
        return listing["nftables"][-1]["counter"]["packets"]


class Hashlimit(Firewall):
    def load(self, limits):
        for rule in [HASHLIMIT] * limits + ["-j DROP"]:
            self.host.run("iptables", "-t", "raw", "-A", "PREROUTING", *rule.split())

    def passed(self):
        listing = self.host.run("iptables", "-t", "raw", "-nvxL", "PREROUTING").stdout
        return int(listing.splitlines()[-1].split()[0])


class Attached(Nftables):
    """xdp429 with its agent, in front of the firewall that only counts and drops."""

    def __init__(self, session, count):
        super().__init__(session, limits=False)
        self._limits = True
        session.limiter(self.net).run(f"--port 80 --count {count} --limit 10/s")


def netfilter(session):
    """Floods beside netfilter: time for each packet, above a bare drop at the same hook"""
    firewalls = {"nftables": [Nftables(session, limits) for limits in (True, False)],
                 "hashlimit": [Hashlimit(session, limits) for limits in (True, False)]}
    rig = Rig(session)

    def costs(traffic):
        return rig.costs(FLOOD.but(traffic=traffic, subjects=(OURS,))) | {
            name: limiting.cost(traffic) - bare.cost(traffic)
            for name, (limiting, bare) in firewalls.items()}

    floods = {"1 source": Traffic(0), "1,024 sources": Traffic(10)}
    trials = {work: functools.partial(costs, traffic) for work, traffic in floods.items()}
    for work, figures in session.medians(trials, rounds=5).items():
        better = min(figures[name] for name in firewalls)
        yield Row.of(work, "ns", figures, at_most(better / 10, "1/10 of the better"))

    peers = {name: limiting for name, (limiting, _) in firewalls.items()}
    peers["bare drop"] = firewalls["nftables"][1]
    ours = {"packet rule": Attached(session, "packets"),
            "connection rule that answers": Attached(session, "connections")}
    figures = session.medians({name: functools.partial(each.cost, Traffic(10))
                               for name, each in (peers | ours).items()}, rounds=5)
    for kind in ours:
        yield Row(f"1,024 sources, sender and veth included, {kind}", "ns", figures[kind],
                  {name: figures[name] for name in peers})
