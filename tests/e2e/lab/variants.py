"""Decorators that repeat a test. Without one, it runs once: IPv4, in the default mode."""

import pytest

each_family = pytest.mark.parametrize("family", [4, 6], ids=["ipv4", "ipv6"])
each_mode = pytest.mark.parametrize("mode", ["xdp", "tc"])


def _pairs(*pairs):
    return pytest.mark.parametrize("family, mode", pairs,
                                   ids=[f"ipv{family}-{mode}" for family, mode in pairs])


everywhere = _pairs((4, "xdp"), (4, "tc"), (6, "xdp"), (6, "tc"))
# Each family and each mode, at half the cost of `everywhere`.
both_ways = _pairs((4, "xdp"), (6, "tc"))
