"""A bar chart as SVG."""

from html import escape

COLOURS = "#8c959f", "#bf8700", "#57606a", "#1a7f37"
FONT = 'font-family="sans-serif" font-size="13"'
LEFT, LONGEST, ROW = 150, 380, 20


def bars(groups: dict[str, dict[str, float]]) -> str:
    """Each group of seconds has a scale of its own."""
    parts, top = [], 0
    for title, figures in groups.items():
        top += ROW + 8
        parts.append(f'<text x="10" y="{top - 6}" font-weight="bold">{escape(title)}</text>')
        for colour, (label, seconds) in zip(COLOURS, figures.items(), strict=True):
            width = round(LONGEST * seconds / max(figures.values()))
            parts += [
                f'<text x="20" y="{top + 13}">{escape(label)}</text>',
                f'<rect x="{LEFT}" y="{top}" width="{width}" height="16" fill="{colour}"/>',
                f'<text x="{LEFT + width + 6}" y="{top + 13}">{seconds:.2f} s</text>',
            ]
            top += ROW
    size = f'width="600" height="{top + 10}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} {FONT}>',
            f'<rect {size} fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
