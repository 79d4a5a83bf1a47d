"""A real terminal: one window of a tmux server of its own."""

import shlex

from .limiter import BINARY
from .waiting import wait_until


class Terminal:
    """Runs one command of the limiter, and then shows "exit STATUS"."""

    def __init__(self, limiter, line, columns=100, rows=24):
        self._limiter = limiter
        command = f"{shlex.quote(str(BINARY))} {line}; echo exit $?; read _"
        self._tmux("-f", "/dev/null", "new-session", "-d", "-x", columns, "-y", rows,
                   "sh", "-c", command)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._tmux("kill-server")

    def _tmux(self, *words):
        limiter = self._limiter
        return limiter.host.run("tmux", "-S", limiter.folder / "tmux", *words,
                                env=limiter.environment).stdout

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def resize(self, columns, rows):
        self._tmux("resize-window", "-x", columns, "-y", rows)

    def screen(self, colours=False):
        return self._tmux("capture-pane", "-p", *(["-e", "-N"] if colours else []))

    def wait_for(self, text):
        """Returns the screen that shows it."""
        return wait_until(lambda: text in (screen := self.screen()) and screen, repr(text))
