"""The sections that time the gate alone."""

from results import OURS, Row, at_most
from rig import ADMITTED, FLOOD, TEXTBOOK, Rig, only_offender_refused, untouched
from traffic import BOTH_FAMILIES, IPV6, WITH_OFFENDER, ZIPF, Traffic, deny_list

ALGORITHMS = ["token-bucket", "fixed-window", "sliding-window", "sliding-log"]
HOOKS = {"xdp": "XDP", "tc": "TC"}
ONE_SOURCE = Traffic(source_bits=0)
BYTE_RULE = "[rule bytes]\nport = 80\nlimit = 100GB/s"
OUR_FLOOD = FLOOD.but(subjects=(OURS,))
OUR_ADMITTED = ADMITTED.but(subjects=(OURS,))


def against_textbook(session, cases):
    """Each case comes with how many times cheaper than the textbook limiter it should be."""
    costs = session.medians(Rig(session).trials({work: case for work, case, _ in cases}))
    for work, _, times in cases:
        text = f"1/{times} of textbook" if times > 1 else "textbook"
        yield Row.of(work, "ns", costs[work], at_most(costs[work][TEXTBOOK] / times, text))


def near(plain):
    return at_most(max(1.5 * plain, plain + 10), "1.5×, or +10")


def floods(session):
    """Floods: time for each packet, above a bare drop"""
    cases = []
    for hook, name in HOOKS.items():
        cases += [(f"{name}, 1 source", FLOOD.but(hook=hook, traffic=ONE_SOURCE), 3),
                  (f"{name}, 1,024 sources", FLOOD.but(hook=hook), 3)]
    # Only TC can answer, and a test run has one hook.
    syns = FLOOD.but(hook="tc", rule="count = connections")
    cases += [
        ("XDP, SYNs of 1,024 sources, connection rule that drops",
         FLOOD.but(rule="count = connections\naction = drop"), 3),
        ("TC, SYNs of 1 source, connection rule that answers", syns.but(traffic=ONE_SOURCE), 3),
        ("TC, SYNs of 1,024 sources, connection rule that answers", syns, 3),
        ("XDP, 1 source on two CPUs",
         FLOOD.but(traffic=ONE_SOURCE, two_cpus=True, packets=3_000_000), 3),
    ]
    return against_textbook(session, cases)


def admitted(session):
    """Packets that pass: time for each, above a bare drop"""
    cases = {}
    for hook, name in HOOKS.items():
        cases[name] = ADMITTED.but(hook=hook)
        cases[name, "unnamed"] = ADMITTED.but(hook=hook, traffic=Traffic(port=81, syn=False),
                                              check=untouched, subjects=(OURS,))
    cases["XDP, IPv6"] = ADMITTED.but(traffic=Traffic(families=IPV6, syn=False))
    cases["XDP, 65,536 sources"] = ADMITTED.but(traffic=Traffic(16, syn=False))
    cases["XDP, 1 source on two CPUs"] = ADMITTED.but(traffic=Traffic(0, syn=False), two_cpus=True)
    costs = session.medians(Rig(session).trials(cases))
    for name, figures in costs.items():
        if isinstance(name, str):
            yield Row.of(f"Under a packet rule, {name}", "ns", figures,
                         at_most(figures[TEXTBOOK], "textbook"))
    for name in HOOKS.values():
        yield Row.of(f"Named by no rule, {name}", "ns", costs[name, "unnamed"],
                     at_most(costs[name][TEXTBOOK] / 5, "1/5 of textbook's admitted"))


def crowds(session):
    """Floods from many sources: time for each packet, above a bare drop"""
    forged = FLOOD.but(traffic=Traffic(24, WITH_OFFENDER), check=only_offender_refused,
                       packets=300_000)
    yield from against_textbook(session, [
        ("XDP, 16 M forged sources and an offender", forged, 4),
        ("TC, 16 M forged sources and an offender", forged.but(hook="tc"), 4),
    ])
    # Each group has an instance of its own, since a port that has answered stays followed.
    yield from against_textbook(session, [
        ("TC, the same as SYNs, connection rule that answers",
         forged.but(hook="tc", rule="count = connections"), 4),
    ])
    # These fill the tables with real clients.
    yield from against_textbook(session, [
        ("XDP, 65,536 sources", FLOOD.but(traffic=Traffic(16), packets=2_000_000), 3),
        ("XDP, 1 M sources, Zipf", FLOOD.but(traffic=Traffic(20, ZIPF)), 3),
        ("XDP, 16 M forged sources, while those clients are still active", forged, 4),
    ])


def rules(session):
    """A flood of 1,024 sources in XDP, under larger rules: time for each packet"""
    more_rules = "".join(f"[rule r{port}]\nport = {port}/tcp\ncount = packets\nlimit = 10/s\n"
                         for port in range(1000, 1255))
    denying = f"[global]\ndeny-file = {session.file(deny_list(1_000_000))}"
    fleet = OUR_FLOOD.but(rule="count = packets\nscope = fleet",
                          others="[global]\nfleet = redis://127.0.0.1")
    trials = Rig(session).trials({
        "plain": OUR_FLOOD,
        "256 rules on different ports": OUR_FLOOD.but(others=more_rules),
        "IPv6": OUR_FLOOD.but(traffic=Traffic(families=IPV6)),
        "IPv4 and IPv6 mixed": OUR_FLOOD.but(traffic=Traffic(families=BOTH_FAMILIES)),
        "fleet": fleet,
        "host admits": OUR_ADMITTED,
        "A byte rule on the same port": OUR_FLOOD.but(others=BYTE_RULE),
        "pair admits": OUR_ADMITTED.but(others=BYTE_RULE),
        "fleet admits": OUR_ADMITTED.but(rule=fleet.rule, others=fleet.others),
    }) | Rig(session).trials({
        "A deny list of 1 M addresses": OUR_FLOOD.but(others=denying),
        "list admits": OUR_ADMITTED.but(others=denying),
    })
    costs = {name: each[OURS] for name, each in session.medians(trials).items()}
    plain, host = costs.pop("plain"), costs.pop("host admits")
    shared = [("`scope = fleet`", costs.pop("fleet"), plain),
              ("`scope = fleet`, admitted packets", costs.pop("fleet admits"), host)]
    listed, pair = costs.pop("list admits"), costs.pop("pair admits")
    for work, cost in costs.items():
        yield Row(work, "ns", cost, {"plain": plain}, near(plain))
    yield Row("That list, admitted packets", "ns", listed, {"plain": host})
    yield Row("That byte rule, admitted packets", "ns", pair, {"plain": host})
    for work, cost, alone in shared:
        yield Row(work, "ns", cost, {"plain": alone}, at_most(1.1 * alone, "plain +10%"))


def algorithms(session):
    """Packets of 1,024 sources in XDP, by algorithm: time for each"""
    def under(case, names):
        costs = session.medians(rig.trials(
            {name: case.but(rule=f"count = packets\nalgorithm = {name}") for name in names}))
        plain = costs.pop("token-bucket")[OURS]
        return [(name, cost[OURS], plain) for name, cost in costs.items()]

    rig = Rig(session)
    for name, cost, plain in under(OUR_FLOOD, ALGORITHMS):
        yield Row(f"Refused, {name}", "ns", cost, {"token-bucket": plain}, near(plain))
    # No sliding log is long enough to admit this many.
    for name, cost, plain in under(OUR_ADMITTED.but(per_second=1_000_000), ALGORITHMS[:-1]):
        yield Row(f"Admitted, {name}", "ns", cost, {"token-bucket": plain},
                  at_most(2 * plain, "twice"))
