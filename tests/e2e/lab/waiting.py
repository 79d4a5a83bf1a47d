"""Waiting for things that happen soon, but not at once."""

import os
import time

# Only a failing test waits this long.
PATIENCE = float(os.environ.get("XDP429_TEST_PATIENCE", 15))


def wait_until(condition, what, timeout=PATIENCE):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.01)
    return value
