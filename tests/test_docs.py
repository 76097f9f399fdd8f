"""The docs' tables are generated from the settings. `python tests/test_docs.py` rewrites them."""

import re
from dataclasses import fields
from pathlib import Path

from dehaze.ros.common import settings

ROOT = Path(__file__).parents[1]
NODE_PAGE = ROOT / "docs" / "node.md"


def format_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def format_parameter_table(settings_class):
    def make_row(field):
        limits = field.metadata["limits"]
        default = str(field.default).lower()
        return (
            f"`{field.name}`",
            f"`{default}`",
            "{} to {}".format(*limits) if limits else "",
            field.metadata["description"],
        )

    return format_table(
        ["Parameter", "Default", "Range", "Meaning"], map(make_row, fields(settings_class))
    )


def update_tables(page):
    directions = ("in", settings.INPUTS), ("out", settings.OUTPUTS)
    tables = {
        "topics": format_table(
            ["Topic", "", "Type", "Content"],
            [
                (f"`{name}`", direction, *description)
                for direction, topics in directions
                for name, description in topics.items()
            ],
        ),
        "parameters": format_parameter_table(settings.NodeSettings),
        "sim": format_parameter_table(settings.SimSettings),
        "cameras": format_table(
            ["`camera`", "Colour", "Depth"],
            [
                [f"`{text}`" for text in (name, *topics)]
                for name, topics in settings.CAMERAS.items()
            ],
        ),
    }
    return re.sub(
        r"(<!-- (\w+) -->\n).*?(<!-- /\2 -->)",
        lambda match: match[1] + tables[match[2]] + match[3],
        page,
        flags=re.DOTALL,
    )


def test_node_page_tables_are_up_to_date():
    assert NODE_PAGE.read_text() == update_tables(NODE_PAGE.read_text())


def read_without_code_blocks(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def list_anchors(page):
    """Return the anchor that GitHub generates for each heading of `page`."""
    headings = re.findall(r"^#+ (.+)", read_without_code_blocks(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_relative_links_and_anchors_resolve():
    broken_links = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for link in re.findall(r"\]\((?!http)([^)]+)\)", read_without_code_blocks(page)):
            relative_path, _, anchor = link.partition("#")
            target = page.parent / relative_path if relative_path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {link}")
    assert broken_links == []


if __name__ == "__main__":
    NODE_PAGE.write_text(update_tables(NODE_PAGE.read_text()))
