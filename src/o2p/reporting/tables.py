"""Result tables, and their CSV, Markdown and LaTeX forms."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from o2p.io.area_table import escape_csv_formula

_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # at the start of a row, these would be arguments of the line break
)


class Interval:
    """A table cell that is shown as `text`, and written to CSV as the numbers `estimate` (if any), `low` and `high`."""

    def __init__(self, text: str, low: float = math.nan, high: float = math.nan, estimate: float | None = None) -> None:
        self.text, self.low, self.high, self.estimate = text, low, high, estimate

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Interval({self.text!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Interval | str) and self.text == str(other)

    def __hash__(self) -> int:
        return hash(self.text)


@dataclass
class Table:
    """A titled data frame with notes. Its floats are shown with `digits` decimals."""

    title: str
    frame: pd.DataFrame
    notes: list[str] = field(default_factory=list)
    name: str = "table"  # the stem of its CSV and LaTeX files
    digits: int = 1

    def format_cells(self) -> list[list[str]]:
        """The header and the rows as text. A missing value is blank."""
        rows = [[self._format_value(value) for value in row] for row in self.frame.itertuples(index=False)]
        return [[str(column) for column in self.frame.columns], *rows]

    def get_numeric_flags(self) -> list[bool]:
        """Return whether each column is numeric, and so right-aligned."""
        return [pd.api.types.is_numeric_dtype(kind) for kind in self.frame.dtypes]

    def _format_value(self, value: Any) -> str:
        if pd.isna(value):
            return ""
        return f"{value:.{self.digits}f}" if isinstance(value, float) else str(value)

    def to_csv(self) -> str:
        """Return the cells as CSV. A column `name` of `Interval` cells becomes `name low` and `name high`."""
        columns = [numbers for _, column in self.frame.items() for numbers in _expand_intervals(column)]
        frame = pd.concat(columns, axis="columns").map(escape_csv_formula).rename(columns=escape_csv_formula)
        return frame.round(self.digits + 3).to_csv(index=False, lineterminator="\n")

    def to_latex(self) -> str:
        """Return a `table` environment for the booktabs package, with the title and notes as its caption."""
        header, *rows = (" & ".join(map(escape_latex, row)) + r" \\" for row in self.format_cells())
        alignment = "".join("r" if is_numeric else "l" for is_numeric in self.get_numeric_flags())
        caption = escape_latex(" ".join([f"{self.title.rstrip('.')}.", *self.notes]))
        opening = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{alignment}}}"]
        body = [r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([*opening, *body, r"\end{tabular}", r"\end{table}", ""])

    def format_grid(self) -> str:
        """The cells alone, as Markdown."""
        rows = [[escape_markdown(cell) for cell in row] for row in self.format_cells()]
        widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
        layout = list(zip(widths, self.get_numeric_flags(), strict=True))
        rows.insert(1, ["-" * (width - 1) + (":" if right else "-") for width, right in layout])
        lines = [
            "| "
            + " | ".join(
                f"{cell:{'>' if right else '<'}{width}}" for cell, (width, right) in zip(row, layout, strict=True)
            )
            + " |"
            for row in rows
        ]
        return "\n".join(lines)

    def to_markdown(self) -> str:
        """Return the title, the cells and the notes as Markdown."""
        parts = [f"## {escape_markdown(self.title)}", self.format_grid(), *map(escape_markdown, self.notes)]
        return "\n\n".join(parts) + "\n"


def _expand_intervals(column: pd.Series) -> list[pd.Series]:
    if not any(isinstance(cell, Interval) for cell in column):
        return [column]
    names = {"estimate": column.name, "low": f"{column.name} low", "high": f"{column.name} high"}
    if all(getattr(cell, "estimate", None) is None for cell in column):
        del names["estimate"]
    return [
        pd.Series([getattr(cell, attribute, None) for cell in column], column.index, float, name)
        for attribute, name in names.items()
    ]


def escape_latex(text: str) -> str:
    """Return `text` on one line, with LaTeX's special characters escaped."""
    return " ".join(text.splitlines()).translate(_LATEX_ESCAPES)


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown's and HTML's special characters escaped."""
    text = re.sub(r"[\\`*\[\]|~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.splitlines()))
    return text.replace("&", "&amp;").replace("<", "&lt;")


def format_interval(bounds: tuple[float, float], digits: int = 1, estimate: float | None = None) -> Interval:
    """Return the cell `(low, high)` with `digits` decimals, blank for NaN `bounds`, after a signed `estimate`."""
    low, high = bounds
    text = "" if pd.isna(low) else f"({low:.{digits}f}, {high:.{digits}f})"
    return Interval(text if estimate is None else f"{estimate:+.{digits}f} {text}", low, high, estimate)
