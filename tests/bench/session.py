"""What a section works with: its hosts and processes, and the taking of turns."""

import collections
import contextlib
import itertools
import json
import os
import pathlib
import statistics
import subprocess
import tempfile

from lab.cpus import on_cpu
from lab.fleet import Fleet
from lab.limiter import BINARY, Limiter
from lab.network import Network

TOOLS = BINARY.parent / "tests" / "bench"
CPUS = sorted(os.sched_getaffinity(0))
CLIENT_CPU, SERVER_CPU = CPUS[0], CPUS[-1]


class Tool:
    """A program that answers orders, as order.h says."""

    def __init__(self, host, name, *arguments, cpu):
        with on_cpu(cpu):
            self._process = host.spawn(TOOLS / name, *arguments, stdin=subprocess.PIPE,
                                       stdout=subprocess.PIPE, text=True)

    def order(self, **fields):
        print(json.dumps(fields), file=self._process.stdin, flush=True)
        answer = self._process.stdout.readline()
        assert answer, f"{self._process.args[0]} failed at {fields}"
        return json.loads(answer)


class Session(contextlib.ExitStack):
    """Everything that it makes is removed when it ends."""

    def __init__(self, quick):
        super().__init__()
        self.quick = quick
        self._folder = pathlib.Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench")))
        self._numbers = itertools.count()

    def new_path(self):
        return self._folder / str(next(self._numbers))

    def folder(self):
        path = self.new_path()
        path.mkdir()
        return path

    def file(self, text):
        path = self.new_path()
        path.write_text(text)
        return path

    def network(self):
        return self.enter_context(contextlib.closing(Network()))

    def limiter(self, net):
        return self._closing_quietly(Limiter(net.server, self.new_path()))

    def fleet(self, net):
        return self._closing_quietly(Fleet(net, self.folder()))

    def _closing_quietly(self, made):
        """A limiter prints its log as it closes."""
        @self.callback
        def close():
            with contextlib.redirect_stdout(None):
                made.close()

        return made

    def medians(self, trials, rounds=5):
        """Runs the trials in turn, round after round, so that a noisy spell hits them all.

        A trial returns a figure, or a dictionary of figures.
        """
        results = collections.defaultdict(list)
        for _ in range(1 if self.quick else rounds):
            for name, trial in trials.items():
                results[name].append(trial())
        return {name: median(each) for name, each in results.items()}


def median(results):
    if isinstance(results[0], dict):
        return {key: median([each[key] for each in results]) for key in results[0]}
    return statistics.median(results)
