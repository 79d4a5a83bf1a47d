"""What sharing a limit costs the agents and Redis."""

import time

from lab.fleet import URL
from processes import cpu_seconds
from results import Row
from traffic import PAIRS, Traffic
from wire import Wire, discard

# A bucket that is slow to refill is the dearer kind, since Redis also stores its level.
RULE = "[rule api]\nport = 81/tcp\ncount = packets\nlimit = 1000/h\nscope = fleet"
SETTINGS = f"fleet = {URL}\nmax-clients = 262144"
CROWDS = [Traffic(bits, PAIRS, port=81) for bits in (10, 17)]
STEPS = 16
LISTENERS = 2


def spend(wire, crowd, seconds):
    """Every client spends once in each second, and they are spread over it."""
    start = time.monotonic()
    for step in range(1, STEPS * seconds + 1):
        wire.send(crowd, 2 * crowd.sources // STEPS)
        time.sleep(max(0, start + step / STEPS - time.monotonic()))


def shares(hosts, wire, crowd, seconds):
    """The percentage of a CPU that Redis takes, then each agent. The first host has the clients."""
    def records():
        first, *others = hosts.members
        return [first.fleet_metric("records_total", direction="sent"),
                *(each.fleet_metric("records_total", direction="received") for each in others)]

    def spent():
        return [cpu_seconds([each.process.pid]) for each in (hosts.redis, *hosts.members)]

    spend(wire, crowd, 1)
    records_before = records()
    start, before = time.monotonic(), spent()
    spend(wire, crowd, seconds)
    elapsed, after = time.monotonic() - start, spent()
    time.sleep(0.2)
    shared = min(now - then for now, then in zip(records(), records_before))
    assert shared > 0.9 * crowd.sources * seconds, f"only {shared} records were shared for {crowd}"
    return [100 * (now - then) / elapsed for now, then in zip(after, before)]


def fleet(session):
    """A fleet whose clients each spend once a second: CPU"""
    net = session.network()
    hosts = session.fleet(net)
    (first,) = hosts.run(RULE, 1, SETTINGS)
    discard(first.host, port=81)
    wire = Wire(net.client, first.host, first.client_device)
    seconds = 1 if session.quick else 3
    alone = []
    for crowd in CROWDS:
        # A source is shared once it has been admitted often enough not to be forged.
        wire.send(crowd, 8 * crowd.sources)
        alone.append(shares(hosts, wire, crowd, seconds)[0])
    hosts.run(RULE, LISTENERS, SETTINGS)
    for crowd, redis_alone in zip(CROWDS, alone):
        redis, sender, listener, *_ = shares(hosts, wire, crowd, seconds)
        for whom, share in {
            "the agent of the host that they call": sender,
            "each other agent": listener,
            f"Redis, with {1 + LISTENERS} hosts": redis,
            "Redis, extrapolated to 100 hosts":
                redis + (99 - LISTENERS) * max(0, redis - redis_alone) / LISTENERS,
        }.items():
            yield Row(f"{crowd.sources:,} clients: {whom}", "% of a CPU", share)
