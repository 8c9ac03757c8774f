"""A run's results, and the files that show them."""

import base64
import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np
from PIL import Image

from o2p.io.atomic_write import write_atomically
from o2p.io.images import encode_image
from o2p.io.output_directory import encode_text
from o2p.reporting.tables import Table, escape_markdown

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass
class Gallery:
    """Rows of captioned RGB pictures. They may show a data set's photographs, so they go into the page alone."""

    title: str
    rows: list[tuple[str, list[np.ndarray]]]
    legend: dict[str, tuple[int, ...]] = field(default_factory=dict)


@dataclass
class Report:
    """Everything that a run shows and writes."""

    tables: list[Table]  # the first is table.csv
    figures: dict[str, Figure] = field(default_factory=dict)  # by file stem
    galleries: list[Gallery] = field(default_factory=list)
    claims: list[dict[str, str]] = field(default_factory=list)  # claim, published, measured, verdict: for the index
    write_files: Callable[[Path], None] | None = None  # anything else that belongs in the output directory
    notes: list[str] = field(default_factory=list)  # assumptions and omissions, shown above the tables

    def format_markdown(self, title: str) -> str:
        """Return the notes and tables under the heading `title`."""
        parts = [f"# {escape_markdown(title)}\n", *(f"{escape_markdown(note)}\n" for note in self.notes)]
        return "\n".join([*parts, *(table.to_markdown() for table in self.tables)])

    def write_outputs(self, out: Path, title: str, record: Mapping[str, Any]) -> None:
        """Write the tables, figures and page into `out`, an empty directory from `stage_outputs`."""
        if self.write_files:
            self.write_files(out)
        for number, table in enumerate(self.tables):
            stem = table.name if number else "table"
            write_atomically(out / f"{stem}.csv", encode_text(table.to_csv()))
            write_atomically(out / f"{stem}.tex", encode_text(table.to_latex()))
        plots = {}
        for name, figure in self.figures.items():
            buffer = io.BytesIO()
            figure.savefig(buffer, format="png", dpi=110)
            write_atomically(out / f"{name}.png", buffer.getvalue())
            plots[name] = _encode_data_uri(buffer.getvalue(), "png")
        links = "".join(f"\n![{name}]({name}.png)\n" for name in plots)
        write_atomically(out / "table.md", encode_text(self.format_markdown(title) + links))
        templates = jinja2.Environment(loader=jinja2.PackageLoader("o2p.reporting", "."), autoescape=True)
        templates.filters["jpeg"] = lambda picture: _encode_data_uri(
            encode_image(Image.fromarray(picture), "JPEG"), "jpeg"
        )
        page = templates.get_template("page.html").render(
            title=title, notes=self.notes, report=self, plots=plots, record=record
        )
        write_atomically(out / "report.html", encode_text(page))


def _encode_data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
