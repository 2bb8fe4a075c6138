"""The manual's pages, and their examples. It needs only the standard library."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name_of(page):
    """Its file's name or, for a folder's README, its path, such as "docs/README.md"."""
    return page.relative_to(ROOT).as_posix() if page.name == "README.md" else page.name


def examples(language):
    """Each page's blocks of code in `language`, by the page's name.

    It leaves out blocks with a title. Those are the tutorial's, and work only in their order.
    """
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.M | re.S)
    found = {name_of(page): pattern.findall(page.read_text("utf-8")) for page in PAGES}
    return {name: blocks for name, blocks in found.items() if blocks}


def recipes(page, heading):
    """The `py` blocks, which need the reader's own app, between a heading and the next."""
    text = (ROOT / "docs/how-to" / page).read_text("utf-8")
    section = re.split(r"\n#+ (?=[A-Z])", text.partition(f"# {heading}\n")[2])[0]
    return re.findall(r"^```py\n(.*?)^```", section, re.M | re.S)
