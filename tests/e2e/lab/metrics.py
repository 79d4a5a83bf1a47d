"""Reads Prometheus's text format."""

import re

SAMPLE = re.compile(r"(\w+)(?:\{(.*)\})? (\S+)")
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


class Metrics:
    def __init__(self, text):
        self.text = text
        self.samples = []
        for line in text.splitlines():
            if line and not line.startswith("#"):
                name, labels, value = SAMPLE.fullmatch(line).groups()
                self.samples.append((name, dict(LABEL.findall(labels or "")), float(value)))

    def total(self, name, **labels):
        """The sum of the series that have these labels. There must be one."""
        values = [value for each, its_labels, value in self.samples
                  if each == name and labels.items() <= its_labels.items()]
        assert values, f"no series {name}{labels} in:\n{self.text}"
        return sum(values)

    def decisions(self, rule="default"):
        """The counts that are not zero, by verdict: {"pass": 10, "reject": 1}."""
        return {labels["verdict"]: int(value) for name, labels, value in self.samples
                if name == "xdp429_decisions_total" and labels["rule"] == rule and value}
