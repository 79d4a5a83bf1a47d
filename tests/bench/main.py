"""Measures xdp429 beside its peers, and says which of its targets it meets."""

import argparse
import pathlib
import sys
import time
import traceback

import agent
import bulk
import fleet
import netfilter
import operations
import packets
import publish
import sharing
import siege
import web
from processes import busy_percent
from results import text_table, to_json
from session import CPUS, Session

SECTIONS = {section.__name__: section for section in [
    siege.siege, packets.floods, netfilter.netfilter, packets.crowds, packets.admitted,
    packets.rules, packets.algorithms, web.refusals, web.requests, web.quotas, bulk.bulk,
    agent.responder, agent.decisions, operations.operations, operations.memory,
    fleet.fleet, sharing.sharing,
]}


def parse_arguments():
    sections = "\n".join(f"  {name:12}{section.__doc__}" for name, section in SECTIONS.items())
    parser = argparse.ArgumentParser(
        "scripts/bench", description=__doc__, epilog=f"sections:\n{sections}",
        formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help="all, if none is named")
    parser.add_argument("--quick", action="store_true", help="one round, for rough figures")
    parser.add_argument("--json", type=pathlib.Path, metavar="FILE", help="write the figures here")
    parser.add_argument("--publish", action="store_true",
                        help="put the figures in docs/speed.md, and redraw its chart")
    arguments = parser.parse_args()
    for name in set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section is named '{name}': see --help")
    if len(CPUS) < 2:
        parser.error("this needs two CPUs")
    return arguments


def measure(name, quick):
    """The section's rows, or None if its work was not really done."""
    print(f"\n[{name}] {SECTIONS[name].__doc__}", flush=True)
    start = time.monotonic()
    try:
        with Session(quick) as session:
            rows = list(SECTIONS[name](session))
    except (AssertionError, OSError):
        traceback.print_exc()
        return None
    print(f"{text_table(rows)}\n({time.monotonic() - start:.0f} s)", flush=True)
    return rows


def main():
    arguments = parse_arguments()
    busy = busy_percent()
    if busy > 10:
        print(f"Other work takes {busy}% of this machine, so the figures will be rough.")
    results = {name: measure(name, arguments.quick) for name in arguments.sections or SECTIONS}
    measured = {name: rows for name, rows in results.items() if rows}
    failed = [name for name in results if name not in measured]
    met = [row.is_met for rows in measured.values() for row in rows if row.target]
    print(f"\n{sum(met)} of {len(met)} targets met.")
    if arguments.json:
        arguments.json.write_text(to_json(measured))
    if arguments.publish:
        publish.publish({name: each.__doc__ for name, each in SECTIONS.items()}, measured, busy)
    if failed:
        sys.exit(f"These sections failed their checks: {', '.join(failed)}")


if __name__ == "__main__":
    main()
