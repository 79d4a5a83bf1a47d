"""Nanoseconds a packet above a bare drop, under BPF_PROG_TEST_RUN."""

import dataclasses
import functools
import time
import typing

from results import OURS
from session import CLIENT_CPU, SERVER_CPU, TOOLS, Tool
from traffic import OFFENDER_EVERY, Traffic

TEXTBOOK = "textbook"
PROGRAMS = {"drop": "drop", TEXTBOOK: "textbook", OURS: "gate"}
PASS_VERDICTS = {"xdp": 2, "tc": -1}
UNREACHABLE_RATE = 100_000_000


def held_to_limit(case, run):
    assert run.passed + run.refused == run.packets, "packets went uncounted"
    # A window's boundary lets one more limit through.
    most = case.traffic.sources * case.per_second * (2 + run.seconds)
    assert run.refused and run.passed <= most, "the flood got through"


def all_admitted(case, run):
    assert run.passed == run.packets, "packets were refused"


def untouched(case, run):
    assert run.passed == run.refused == 0, "packets were counted"
    assert run.last_verdict == PASS_VERDICTS[case.hook], "packets were dropped"


def only_offender_refused(case, run):
    offences = run.packets // OFFENDER_EVERY
    assert run.refused >= offences - case.per_second * (2 + run.seconds), "the offender got through"
    assert run.passed >= run.packets - offences - 1, "new clients were refused"


@dataclasses.dataclass(frozen=True)
class Case:
    """A rule on port 80, with more keys in `rule`; `others` has more sections of the file."""

    traffic: Traffic = Traffic()
    per_second: int = 10
    rule: str = "count = packets"
    others: str = ""
    hook: str = "xdp"
    two_cpus: bool = False
    packets: int = 1_000_000
    check: typing.Callable = held_to_limit
    subjects: tuple = (TEXTBOOK, OURS)

    def but(self, **changes):
        return dataclasses.replace(self, **changes)


FLOOD = Case()
ADMITTED = Case(Traffic(syn=False), UNREACHABLE_RATE, check=all_admitted)


class Run(typing.NamedTuple):
    ns: float
    packets: int
    passed: int
    refused: int
    last_verdict: int
    seconds: float


class Rig:
    """One instance of xdp429 on no interface, and one textbook limiter."""

    def __init__(self, session):
        self._session = session
        self._tool = Tool(session.network().server, "test_run", TOOLS / "rig.bpf.o", cpu=SERVER_CPU)
        self._loaded = None

    def _load(self, case):
        text = f"[rule web]\nport = 80\nlimit = {case.per_second}/s\n{case.rule}\n{case.others}\n"
        if text != self._loaded:
            self._tool.order(rules=str(self._session.file(text)), per_second=case.per_second,
                             port=80)
            self._loaded = text

    def _run(self, case, subject, packets):
        start = time.monotonic()
        answer = self._tool.order(
            source=f"{case.hook}_source", slot=f"{case.hook}_subject",
            subject=f"{case.hook}_{PROGRAMS[subject]}", traffic=case.traffic.fields(),
            packets=packets, other_cpu=CLIENT_CPU if case.two_cpus else -1)
        return Run(**answer, seconds=time.monotonic() - start)

    def _cost(self, case, subject):
        # Every source first spends its burst.
        self._run(case, subject, min(case.packets, 32 * case.traffic.sources + 1))
        run = self._run(case, subject, case.packets)
        try:
            case.check(case, run)
        except AssertionError as failure:
            raise AssertionError(f"{subject}: {failure}: {run} in {case}") from None
        return run.ns

    def costs(self, case):
        self._load(case)
        bare = self._run(case, "drop", case.packets).ns
        return {subject: self._cost(case, subject) - bare for subject in case.subjects}

    def trials(self, cases):
        return {name: functools.partial(self.costs, case) for name, case in cases.items()}
