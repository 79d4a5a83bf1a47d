"""What sharing a limit costs the agents and Redis."""

import time

from lab.fleet import URL
from processes import cpu_seconds
from results import Row
from traffic import PAIRS, Traffic
from wire import Wire, discard

RULE = "[rule api]\nport = 81/tcp\ncount = packets\nlimit = 1000/s\nscope = fleet"
SETTINGS = f"fleet = {URL}\nmax-clients = 262144"
CROWDS = [Traffic(bits, PAIRS, port=81) for bits in (10, 17)]
STEPS = 16
HOSTS = 3


def spend(wire, crowd, seconds):
    """Every client spends once in each second, and they are spread over it."""
    start = time.monotonic()
    for step in range(1, STEPS * seconds + 1):
        wire.send(crowd, 2 * crowd.sources // STEPS)
        time.sleep(max(0, start + step / STEPS - time.monotonic()))


def shares(redis, members, wire, crowd, seconds):
    """Percentages of a CPU: Redis, then each agent. The first host has the clients."""
    def records():
        first, *others = members
        return [first.fleet_metric("records_total", direction="sent"),
                *(each.fleet_metric("records_total", direction="received") for each in others)]

    def spent():
        return [cpu_seconds([each.process.pid]) for each in (redis, *members)]

    spend(wire, crowd, 1)
    records_before, before = records(), spent()
    spend(wire, crowd, seconds)
    after = spent()
    time.sleep(0.2)
    shared = min(now - then for now, then in zip(records(), records_before))
    assert shared > 0.9 * crowd.sources * seconds, f"only {shared} records were shared for {crowd}"
    return [100 * (now - then) / seconds for now, then in zip(after, before)]


def fleet(session):
    """A fleet of three hosts, whose clients each spend once a second"""
    net = session.network()
    hosts = session.fleet(net)
    members = hosts.run(RULE, HOSTS, SETTINGS)
    discard(members[0].host, port=81)
    wire = Wire(net.client, members[0].host, members[0].client_device)

    def under(limit, crowd):
        for member in members:
            member.command("set api --limit", limit)
        return shares(hosts.redis, members, wire, crowd, seconds=1 if session.quick else 3)

    for crowd in CROWDS:
        # A source is shared once it has been admitted often enough not to be forged.
        wire.send(crowd, 8 * crowd.sources)
        # Redis stores the level of a bucket that is slow to refill, once for all the hosts.
        relaying, *_ = under("1000/s", crowd)
        redis, sender, listener, *_ = under("1000/h", crowd)
        for whom, share in {
            "the agent of the host that they call": sender,
            "each other agent": listener,
            "Redis": redis,
            "Redis, extrapolated to 100 hosts": redis + relaying * (100 - HOSTS) / HOSTS,
        }.items():
            yield Row(f"{crowd.sources:,} clients: {whom}", "% of a CPU", share)
