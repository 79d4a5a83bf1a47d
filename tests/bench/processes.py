"""What the kernel says of running processes."""

import pathlib
import time

PROC = pathlib.Path("/proc")


def threads(pids):
    """The /proc folder of each thread of these processes and their descendants."""
    for pid in pids:
        for thread in (PROC / str(pid) / "task").iterdir():
            yield thread
            yield from threads((thread / "children").read_text().split())


def cpu_seconds(pids):
    return sum(int((each / "schedstat").read_text().split()[0]) for each in threads(pids)) / 1e9


def memory_bytes(pid):
    """The proportional set size of a process and its descendants."""
    processes = {thread.parent.parent for thread in threads([pid])}
    lines = (line for each in processes for line in (each / "smaps_rollup").read_text().split("\n"))
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith("Pss:"))


def kernel_threads(prefix):
    found = set()
    for pid in (PROC / "2/task/2/children").read_text().split():
        try:
            if (PROC / pid / "comm").read_text().startswith(prefix):
                found.add(int(pid))
        except (FileNotFoundError, ProcessLookupError):
            continue
    return found


def busy_percent():
    """How much of the machine other work takes while this sleeps."""
    def ticks():
        return [int(word) for word in (PROC / "stat").read_text().split()[1:9]]

    before = ticks()
    time.sleep(1)
    spent = [now - then for now, then in zip(ticks(), before)]
    idle = spent[3] + spent[4]
    return round(100 - 100 * idle / sum(spent))
