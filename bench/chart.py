"""The shares of bare FastAPI, as an SVG that reads on a light page and on a dark one."""

from collections.abc import Mapping
from html import escape

LABELS, BAR, ROW, TOP = 235, 380, 26, 44
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #24292f } .ours { fill: #1f7a8c } .peer { fill: #9aa4ae }
.page { fill: #fff } @media (prefers-color-scheme: dark) {
text { fill: #e6edf3 } .page { fill: #0d1117 } .ours { fill: #4cb8cc } .peer { fill: #6b7682 } }
"""  # noqa: E501
TITLE = "Throughput per CPU second, as a share of bare FastAPI's"


def draw(shares: Mapping[str, float]) -> str:
    width, height = LABELS + BAR + 60, TOP + ROW * len(shares) + 8
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}">',
        f"<title>{TITLE}</title><style>{STYLE}</style>",
        '<rect class="page" width="100%" height="100%" rx="6"/>',
        f'<text x="12" y="26" style="font-weight: 600">{TITLE}</text>',
    ]
    for index, (name, share) in enumerate(sorted(shares.items(), key=lambda item: -item[1])):
        y, length = TOP + ROW * index, round(BAR * share / 100)
        kind = "ours" if name.startswith("Weirlock") else "peer"
        parts += [
            f'<text x="{LABELS - 10}" y="{y + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect class="{kind}" x="{LABELS}" y="{y}" width="{length}" height="19" rx="2"/>',
            f'<text x="{LABELS + length + 6}" y="{y + 14}">{share:.0f}%</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
