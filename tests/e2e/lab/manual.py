"""The pages of the manual, and the examples in them."""

import dataclasses
import re

from .limiter import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)


@dataclasses.dataclass
class Example:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}-{self.line}"

    def commands(self):
        """Of a shell example; in a transcript, those after a prompt."""
        lines = self.text.replace("\\\n", " ").splitlines()
        if self.language == "console":
            lines = [line[2:] for line in lines if line.startswith("$ ")]
        return [command for line in lines if (command := re.sub(r"(^|\s+)#.*", "", line))]


def examples(*languages, page=None):
    found = []
    for path in PAGES:
        text = path.read_text()
        found += [Example(path.stem, text.count("\n", 0, match.start()) + 1, *match.groups())
                  for match in FENCE.finditer(text)]
    return [example for example in found
            if example.language in (languages or [example.language])
            and page in (None, example.page)]


def example_with(text, language, page):
    """The first on the page that has this text."""
    return next(example for example in examples(language, page=page) if text in example.text)


def from_checkout(text):
    """With the paths of installed recipes changed to their sources."""
    return text.replace("/usr/share/xdp429/", f"{ROOT}/packaging/")
