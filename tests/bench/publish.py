"""Writes the measured parts of the manual, each between <!-- bench:NAME --> and <!-- end -->."""

import os
import pathlib
import re
import subprocess

import chart
from lab.limiter import ROOT
from results import HEADINGS, OURS, from_json, to_json

FIGURES = ROOT / "docs" / "speed.json"
CHART = ROOT / "docs" / "images" / "speed.svg"
PAGES = [ROOT / "docs" / "speed.md", ROOT / "README.md"]
PEER_PACKAGES = ["nginx", "haproxy", "nftables", "iptables", "redis-server"]

# What stands beside a figure only to give it a scale.
NOT_PEERS = {"no flood", "no limiter", "bare drop", "plain", "token-bucket", "nginx `return 204`"}

# A title, a section and the place of a row in it.
PANELS = [
    ("Honest requests served during a flood", "siege", 0),
    ("Their 99th percentile latency", "siege", 1),
    ("Dropping a flood's packet, 1,024 sources", "netfilter", 1),
    ("Server CPU for a 429, keep-alive", "refusals", 0),
    ("Server CPU for an admitted request", "requests", 0),
    ("Server CPU for a 429 over TLS, ECDSA", "responder", 2),
]


def table(headings, lines):
    return "\n".join(f"| {' | '.join(cells)} |"
                     for cells in [headings, ["---"] * len(headings), *lines])


def machine(busy):
    model = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    versions = subprocess.check_output(
        ["dpkg-query", "--show", "--showformat=${Package} ${source:Upstream-Version}\n",
         *PEER_PACKAGES], text=True).splitlines()
    linux = re.match(r"\d+\.\d+", os.uname().release)[0]
    return table(["Measured on", "With", "CPU taken by other work"], [[
        f"{os.cpu_count()} CPUs, {model[1] if model else os.uname().machine}; Linux {linux}",
        ", ".join(versions), f"{busy}%"]])


def headline(rows):
    """The siege, with a line for each contender."""
    columns = [row.peers | {OURS: row.ours} for row in rows]
    names = sorted(columns[0], key=columns[0].get)
    return table(["", *(row.work for row in rows)],
                 [[name, *(row.show(each[name]) for row, each in zip(rows, columns))]
                  for name in names])


def defeats(sections):
    """Each row in which a peer did better, with the best such peer."""
    for name, rows in sections.items():
        for row in rows:
            sign = -1 if row.more_is_better else 1
            winners = [(sign * figure, peer) for peer, figure in row.peers.items()
                       if sign * figure < sign * row.ours
                       and peer not in NOT_PEERS and not peer.startswith(OURS)]
            if winners:
                peer = min(winners)[1]
                yield [f"`{name}`", row.work, row.show(row.ours),
                       f"{peer} {row.show(row.peers[peer])}"]


def results(titles, sections):
    met = [row.is_met for rows in sections.values() for row in rows if row.target]
    return "\n\n".join([
        f"{sum(met)} of the {len(met)} targets are met.",
        *(f"### `{name}`\n\n{titles[name]}.\n\n{table(HEADINGS, [row.cells() for row in rows])}"
          for name, rows in sections.items() if name != "siege")])


def publish(titles, measured, busy):
    """Sections that were not measured this time keep the figures that they had."""
    known = (from_json(FIGURES.read_text()) if FIGURES.exists() else {}) | measured
    sections = {name: known[name] for name in titles if name in known}
    FIGURES.write_text(to_json(sections))
    CHART.write_text(chart.draw([(title, sections[name][row]) for title, name, row in PANELS]))
    parts = {
        "machine": machine(busy),
        "headline": headline(sections["siege"]),
        "defeats": table(["Section", "Work", OURS, "The best peer"], defeats(sections)),
        "results": results(titles, sections),
    }
    for page in PAGES:
        page.write_text(re.sub(r"(<!-- bench:(\w+) -->\n).*?(<!-- end -->)",
                               lambda found: f"{found[1]}{parts[found[2]]}\n{found[3]}",
                               page.read_text(), flags=re.DOTALL))
