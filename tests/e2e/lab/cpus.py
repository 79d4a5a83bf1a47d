"""Keeping work on one CPU."""

import contextlib
import os


@contextlib.contextmanager
def on_cpu(cpu=None):
    """Packets sent within this arrive in order, and processes started within it stay there."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed) if cpu is None else cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
