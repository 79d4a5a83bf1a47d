"""Draws rows as an SVG of bar charts, two to a line."""

from xml.sax.saxutils import escape

from results import OURS

PANEL_WIDTH = 450
LABEL_WIDTH = 150
BAR_WIDTH = 200
LINE = 22
HEADING = 48
MARGIN = 16
OUR_COLOUR, PEER_COLOUR = "#0b6bcb", "#a8b1bb"


def text(x, y, words, attributes=""):
    return f'<text x="{x}" y="{y}"{attributes}>{escape(words)}</text>'


def panel(title, row):
    """The best bar comes first."""
    figures = sorted((row.peers | {OURS: row.ours}).items(), key=lambda each: each[1],
                     reverse=row.more_is_better)
    longest = max(figure for _, figure in figures)
    yield text(0, 14, title, ' font-weight="bold" font-size="14"')
    yield text(0, 32, f"{'Longer' if row.more_is_better else 'Shorter'} is better",
               ' fill="#59636e"')
    for line, (name, figure) in enumerate(figures):
        y = HEADING + line * LINE
        width = max(1, round(BAR_WIDTH * figure / longest))
        colour = OUR_COLOUR if name.startswith(OURS) else PEER_COLOUR
        yield text(LABEL_WIDTH - 8, y + 8, name, ' text-anchor="end"')
        yield f'<rect x="{LABEL_WIDTH}" y="{y - 4}" width="{width}" height="16" fill="{colour}"/>'
        yield text(LABEL_WIDTH + width + 6, y + 8, row.show(figure))


def draw(panels):
    """Each panel is a title and a row."""
    parts = []
    top = MARGIN
    for pair in (panels[first:first + 2] for first in range(0, len(panels), 2)):
        for column, (title, row) in enumerate(pair):
            parts += [f'<g transform="translate({MARGIN + column * PANEL_WIDTH} {top})">',
                      *panel(title, row), "</g>"]
        top += HEADING + LINE * max(len(row.peers) + 1 for _, row in pair) + MARGIN
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * PANEL_WIDTH} {top}"'
        ' font-family="sans-serif" font-size="12" fill="#1f2328">',
        '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
