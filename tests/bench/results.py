"""Figures, their targets, and the table that shows them."""

import dataclasses
import json
import operator

OURS = "xdp429"


@dataclasses.dataclass
class Target:
    text: str
    bound: float
    is_floor: bool = False


@dataclasses.dataclass
class Row:
    """One piece of work. `peers` maps each other contender to its figure."""

    work: str
    unit: str
    ours: float
    peers: dict = dataclasses.field(default_factory=dict)
    target: Target = None
    more_is_better: bool = False

    @classmethod
    def of(cls, work, unit, figures, target=None, **options):
        peers = {name: figure for name, figure in figures.items() if name != OURS}
        return cls(work, unit, figures[OURS], peers, target, **options)

    @property
    def is_met(self):
        compare = operator.ge if self.target.is_floor else operator.le
        return compare(self.ours, self.target.bound)

    def show(self, figure):
        return f"{number(figure)}{'' if self.unit[0] in '/%' else ' '}{self.unit}"

    def cells(self):
        peers = ", ".join(f"{name} {number(figure)}" for name, figure in self.peers.items())
        cells = [self.work, self.show(self.ours), peers]
        if not self.target:
            return [*cells, "", ""]
        sign = "≥" if self.target.is_floor else "≤"
        reason = f" ({self.target.text})" if self.target.text else ""
        return [*cells, f"{sign} {number(self.target.bound)}{reason}",
                "yes" if self.is_met else "NO"]


HEADINGS = ["Work", OURS, "Beside", "Target", "Met"]


def number(value):
    if abs(value) >= 100 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.{1 if abs(value) >= 3 else 2}f}"


def at_most(bound, text=""):
    return Target(text, bound)


def at_least(bound, text=""):
    return Target(text, bound, is_floor=True)


def text_table(rows):
    lines = [HEADINGS, *(row.cells() for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def to_json(sections):
    """`sections` maps each name to its rows."""
    return json.dumps(sections, default=dataclasses.asdict, indent=1, ensure_ascii=False) + "\n"


def from_json(text):
    return {name: [Row(**row | {"target": row["target"] and Target(**row["target"])})
                   for row in rows] for name, rows in json.loads(text).items()}
