"""Output of evaluation results as terminal tables, JSON and a self-contained HTML page."""

import base64
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import jinja2
from rich import box
from rich.console import Console
from rich.table import Table

from dehaze.evaluation.columns import (
    FULL_REFERENCE,
    HIGHER,
    LOWER,
    SECTIONS,
    VISIBILITY,
    ReportColumn,
    ReportSection,
)
from dehaze.evaluation.ranking import Ranking
from dehaze.evaluation.scoring import INPUT, SampleResult
from dehaze.evaluation.visibility import find_degradation
from dehaze.storage import write_bytes

Rows = Mapping[str, Mapping[str, Any]]
"""A table's values by row name and column name."""
_LEGEND = f"{HIGHER} higher is better, {LOWER} lower is better"


@dataclass
class EvaluationReport:
    """The results of all methods on one set of images."""

    template_name: ClassVar[str] = "report.html"

    title: str
    summary: Rows
    ranking: Ranking
    results: list[SampleResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def get_sections(self) -> list[ReportSection]:
        """Return the non-empty sections, with only the columns that `summary` has."""
        names = get_column_names(self.summary)
        sections = (
            ReportSection(title, tuple(column for column in columns if column.name in names))
            for title, columns in SECTIONS
        )
        return [section for section in sections if section.columns]

    def get_extra_tables(self) -> dict[str, Rows]:
        """Return the tables that follow the sections, by title."""
        return {}

    def to_dict(self) -> dict[str, Any]:
        """Return the content of report.json."""
        return {
            "notes": self.notes,
            "better": {
                column.name: "higher" if column.better == HIGHER else "lower"
                for section in self.get_sections()
                for column in section.columns
                if column.better
            },
            "summary": self.summary,
            "verdict": asdict(self.ranking),
            "pictures": [{"name": result.name, "scores": result.scores} for result in self.results],
        }


def format_cell(value: Any) -> str:
    """Format a table value: floats with two or three decimals, and None as an empty string."""
    if isinstance(value, float):
        return f"{value:.3f}" if 0 < abs(value) < 1 else f"{value:.2f}"
    return "" if value is None else str(value)


def get_column_names(rows: Rows) -> list[str]:
    """Return the column names of all `rows`, in order of first occurrence."""
    return list(dict.fromkeys(column for row in rows.values() for column in row))


def print_table(rows: Rows, first_column: str = "") -> None:
    """Print `rows`, with `first_column` as the heading of the row names."""
    columns = get_column_names(rows)
    table = Table(first_column, box=box.SIMPLE_HEAD)
    for column in columns:
        table.add_column(column, justify="right")
    for name, row in rows.items():
        table.add_row(name, *(format_cell(row.get(column)) for column in columns))
    # Wide enough that no number is truncated. Names are not interpreted as markup.
    Console(width=200, markup=False, emoji=False, highlight=False).print(table)


def select_columns(rows: Rows, columns: Iterable[ReportColumn]) -> Rows:
    """Return `rows` with only `columns`, whose headings show the better direction."""
    headings = {column.name: f"{column.name} {column.better}".strip() for column in columns}
    return {
        name: {heading: row.get(key) for key, heading in headings.items()}
        for name, row in rows.items()
    }


def print_report(report: EvaluationReport) -> None:
    """Print the notes and the tables."""
    print(*report.notes, f"{_LEGEND}.\n", sep="\n")
    tables = {
        title: select_columns(report.summary, columns) for title, columns in report.get_sections()
    }
    for title, rows in (tables | report.get_extra_tables()).items():
        print(f"{title}:")
        print_table(rows)


def write_json(path: Path, document: dict[str, Any]) -> None:
    """Write `document` atomically, with the format version added."""
    write_bytes(path, json.dumps({"format": 1} | document, indent=1).encode())


def write_html_report(
    path: Path, title: str, sentences: list[str], reports: list[EvaluationReport]
) -> None:
    """Write an HTML page with embedded images.

    Args:
        path: The output file.
        title: The page's title.
        sentences: The conclusion's headline, followed by its details.
        reports: Each contributes its tables and its worst images.
    """
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True
    )
    environment.filters |= {
        "format_cell": format_cell,
        "base64": lambda payload: base64.b64encode(payload).decode(),
    }
    page = environment.get_template(reports[0].template_name).render(
        title=title,
        sentences=sentences,
        reports=reports,
        legend=_LEGEND,
        caption_metrics=[column.name for column in (*VISIBILITY.columns, *FULL_REFERENCE.columns)],
        input=INPUT,
        get_column_names=get_column_names,
        find_degradation=find_degradation,
    )
    write_bytes(path, page.encode(errors="replace"))
