"""The sections that measure an attached limiter as its operator meets it."""

import concurrent.futures
import json
import time

from processes import cpu_seconds, memory_bytes
from results import Row, at_least, at_most
from traffic import PAIRS, Traffic, deny_list
from wire import Wire, discard

MILLION = 1_000_000
DEFAULT_CLIENTS = 131_072
# The LRU keeps some entries in reserve for each CPU.
ROOMY_SETTINGS = "max-clients = 1100000"
FLOOD_RULE = "[rule flood]\nport = 81/tcp\ncount = packets\nlimit = 1/h\n"
WEB_RULE = "[rule web]\nport = 80\ncount = connections\nlimit = 0/s\n"
FIRST_SOURCE = "158.55.121.177"  # of traffic.h
INSTANT = at_most(100)


def map_bytes(limiter):
    """What the kernel charges for each of the instance's maps, by pin."""
    maps = json.loads(limiter.host.run("bpftool", "--json", "--bpffs", "map", "show").stdout)
    return {path: each["bytes_memlock"] for each in maps for path in each.get("pinned", [])[:1]
            if path.startswith(f"{limiter.pins}/")}


def memory(session):
    """Memory"""
    usual, roomy = (session.limiter(session.network()) for _ in range(2))
    usual.run("--port 80 --limit 100/min")
    roomy.attach(f"--port 80 --limit 100/min --max-clients {MILLION}")
    maps = sum(map_bytes(usual).values())
    assert maps, "found none of its maps"
    agent = memory_bytes(usual.process.pid)
    growth = (sum(map_bytes(roomy).values()) - maps) / (MILLION - DEFAULT_CLIENTS)
    # max-clients sizes two tables: one for sources that may be forged, and one for proven clients.
    yield Row("Each client that can be tracked", "bytes", growth / 2, target=at_most(160))
    yield Row("Maps and agent, by default", "MB", (maps + agent) / 1e6, target=at_most(100))
    yield Row("The idle agent", "MB", agent / 1e6, target=at_most(10))


def milliseconds(action, *arguments):
    start = time.monotonic()
    action(*arguments)
    return 1000 * (time.monotonic() - start)


def idle_share(pid, seconds):
    before = cpu_seconds([pid])
    time.sleep(seconds)
    return 100 * (cpu_seconds([pid]) - before) / seconds


def slowest_refusal_during_scrape(net, limiter):
    def refuse(client):
        assert net.get(client=client).status == 429

    with concurrent.futures.ThreadPoolExecutor() as pool:
        scrape = pool.submit(limiter.scrape)
        slowest = max(milliseconds(refuse, client) for client in range(1, 51))
        scrape.result()
    return slowest


def operations(session):
    """Commands and scrapes, with a million tracked clients"""
    net = session.network()
    limiter = session.limiter(net)
    limiter.run(rules=FLOOD_RULE + WEB_RULE, settings=ROOMY_SETTINGS)
    discard(net.server, port=81)
    traffic = Traffic(20, PAIRS, port=81)
    Wire(net.client, net.server).send(traffic, 2 * traffic.sources)
    scraped = []
    scrape_time = milliseconds(lambda: scraped.append(limiter.scrape()))
    yield Row("Clients tracked", "k", scraped[0].total("xdp429_rule_clients", rule="flood") / 1000,
              target=at_least(1000), more_is_better=True)
    yield Row("The first scrape", "ms", scrape_time, target=at_most(1000))

    def timing(line, shows=""):
        def run():
            assert shows in limiter.command(line).stdout, f"'{line}' did not show '{shows}'"
        return session.medians({line: lambda: milliseconds(run)}, rounds=3)[line]

    yield Row("`status`", "ms", timing("status", "flood"), target=at_most(1000))
    yield Row("`top`, piped: two refreshes, to have rates", "ms", timing("top", "flood"),
              target=at_most(2000))
    yield Row("`inspect`", "ms", timing(f"inspect {FIRST_SOURCE}", "flood"), target=INSTANT)
    yield Row("`set`", "ms", timing("set flood --limit 2/h"), target=INSTANT)
    yield Row("`ban`", "ms", timing("ban 203.0.113.7"), target=INSTANT)
    yield Row("The slowest of fifty 429s during a scrape", "ms",
              slowest_refusal_during_scrape(net, limiter), target=INSTANT)
    yield Row("The idle agent", "% of a CPU",
              idle_share(limiter.process.pid, 1 if session.quick else 5), target=at_most(1))

    for size, lines in (("100,000", MILLION // 10), ("1 M", MILLION)):
        listed = session.file(f"{deny_list(lines)}{net.address(77)}\n")
        limiter.write_file(FLOOD_RULE + WEB_RULE, f"{ROOMY_SETTINGS}\ndeny-file = {listed}")
        yield Row(f"`reload` with a deny file of {size} lines", "ms", timing("reload"),
                  target=at_most(3000))
        assert net.is_dropped(client=77), "the file's last line is not in force"
    yield Row("`ban`, beside that file", "ms", timing("ban 203.0.113.8"), target=INSTANT)
