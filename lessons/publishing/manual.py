"""The manual's pages, grouped by reader. The README's tables are the one list of them."""

import re
from pathlib import Path

from publishing import ROOT

README = ROOT / "README.md"
ROW = re.compile(r"^\| \[(.+?)\]\((.+?)\) \|", re.M)


def groups() -> dict[str, dict[str, Path]]:
    """Under each heading, each page by its title."""
    tables = README.read_text(encoding="utf-8").partition("\n## The manual\n")[2].split("\n### ")[1:]
    return {
        table.partition("\n")[0]: {title.replace("`", ""): ROOT / path for title, path in ROW.findall(table)}
        for table in tables
    }
