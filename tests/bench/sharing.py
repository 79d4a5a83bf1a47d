"""How closely three hosts keep to one limit."""

from lab.fleet import offer
from results import Row, at_most

LIMIT = 100
RULE = f"[rule dns]\nport = 53/udp\nlimit = {LIMIT}/s\nscope = fleet"
OUTAGE_SECONDS = 5


def sharing(session):
    """Two clients spread over three hosts that share a limit of 100/s, for 30 s"""
    seconds = 10 if session.quick else 30
    net = session.network()
    fleet = session.fleet(net)
    hosts = fleet.run(RULE)
    for host in hosts:
        host.listen_for_datagrams()

    def rows(when, allowance, refused_before=0):
        admitted, refused = offer(net, hosts, seconds)
        yield Row(f"At ten times the limit{when}: distance from one host's allowance", "%",
                  abs(admitted / allowance - 1) * 100, target=at_most(5))
        yield Row(f"At four fifths of it{when}: refused", "packets", refused + refused_before,
                  target=at_most(0))

    yield from rows("", LIMIT * (seconds + 1))
    fleet.redis.kill()
    refused = offer(net, hosts, OUTAGE_SECONDS)[1]
    fleet.redis.start()
    refused += offer(net, hosts, 1)[1]
    yield from rows(", after Redis is killed and returns", LIMIT * seconds, refused)
