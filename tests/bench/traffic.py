"""Describes a flood of TCP packets. The numbers are those of traffic.h."""

import dataclasses

EVEN, ZIPF, WITH_OFFENDER, PAIRS = range(4)
IPV4, IPV6, BOTH_FAMILIES = range(3)
OFFENDER_EVERY = 64


@dataclasses.dataclass(frozen=True)
class Traffic:
    source_bits: int = 10
    spread: int = EVEN
    families: int = IPV4
    port: int = 80
    syn: bool = True

    @property
    def sources(self):
        return 1 << self.source_bits

    def fields(self):
        return dataclasses.asdict(self)


def deny_list(lines):
    """Addresses from all over IPv4. They are even, so that no flood's source is among them."""
    addresses = ((2 * line * 0x2545f491 & 0xffffffff).to_bytes(4, "big") for line in range(lines))
    return "".join("%d.%d.%d.%d\n" % (11 + a % 112, b, c, d) for a, b, c, d in addresses)
