"""The tables and the plot that compare the runs of a sweep."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from o2p.io.output_directory import encode_text
from o2p.reporting.tables import Interval, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SWEEP_PATTERNS = ("sweep.md", "sweep.csv", "sweep.tex", "sweep.png", "sweep_summary.csv", "sweep_summary.tex")
_MEAN_PREFIX = "mean "


@dataclass(frozen=True)
class SweepRow:
    """The outcome of one run of a sweep."""

    name: str
    overrides: list[str]
    summary: pd.DataFrame | None = None  # from `summarize_table`; None if the run failed or stopped at `until`
    error: str = ""


@dataclass(frozen=True)
class SweepReport:
    """The table of every run, then the aggregation over seeds if there is one, and the plot of a numeric sweep."""

    tables: list[Table]
    figure: Figure | None

    def write_outputs(self, directory: Path) -> None:
        """Write the files of `SWEEP_PATTERNS` that this sweep has into `directory`."""
        for table in self.tables:
            (directory / f"{table.name}.csv").write_bytes(encode_text(table.to_csv()))
            (directory / f"{table.name}.tex").write_bytes(encode_text(table.to_latex()))
        sections = [table.to_markdown() for table in self.tables]
        if self.figure:
            self.figure.savefig(directory / "sweep.png", dpi=110)
            sections.append("![sweep](sweep.png)\n")
        (directory / "sweep.md").write_bytes(encode_text("\n".join(sections)))


def summarize_table(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the mean row of a per-class table. Any other table is returned whole, indexed by its first column."""
    means = frame[frame.iloc[:, 0] == "mean"].iloc[-1:, 1:].dropna(axis="columns")
    if means.empty:
        return frame.set_index(frame.columns[0])
    return means.rename(columns={name: f"{_MEAN_PREFIX}{name}" for name in means.select_dtypes("number")})


def get_objective(summary: pd.DataFrame) -> float:
    """Return the first score in the first row of a `summarize_table` result, or NaN if it has none."""
    names = _list_score_columns(summary)
    return float(summary[names[0]].iloc[0]) if names else math.nan


def build_sweep_report(rows: Sequence[SweepRow]) -> SweepReport | None:
    """Return the comparison of `rows`, or None if every run stopped before its table."""
    settings = pd.DataFrame([dict(map(_split_override, row.overrides)) for row in rows], range(len(rows)))
    settings = settings.loc[:, settings.nunique() > 1]
    keys = list(settings)
    frames = []
    score_names: dict[str, None] = {}  # ordered sets
    label_names: dict[str, None] = {}
    for index, row in enumerate(rows):
        if row.summary is None and not row.error:
            continue
        frame = pd.DataFrame([{"run": row.name, **settings.loc[index]}])
        if row.summary is not None:
            summary = row.summary.reset_index(drop=row.summary.index.name is None)
            summary = summary.rename(columns={name: f"{name} (table)" for name in frame})
            is_labelled = row.summary.index.name is not None
            label_names |= dict.fromkeys([*summary.columns[:is_labelled], *_list_label_columns(summary)])
            score_names |= dict.fromkeys(_list_score_columns(summary.iloc[:, int(is_labelled) :]))
            frame = frame.merge(summary, "cross")
        frames.append(frame.assign(error=row.error))
    if not frames:
        return None
    frame = pd.concat(frames, ignore_index=True)
    errors = frame.pop("error")
    finished = frame[errors == ""]
    # Complete tables may hold fractions and seconds, which one decimal would hide.
    digits = 3 if label_names else 1
    tables = [Table("The sweep", frame.assign(error=errors) if errors.any() else frame, name="sweep", digits=digits)]
    if not score_names:
        return SweepReport(tables, None)
    group_names = [*(key for key in keys if key != "seed"), *label_names]
    aggregated = _aggregate_seeds(finished, group_names, list(score_names))
    if "seed" in keys:
        note = "The mean and the sample standard deviation (std) over the seeds of the runs that finished."
        tables.append(Table("The sweep, aggregated over seeds", aggregated, [note], "sweep_summary", digits))
    return SweepReport(tables, _plot_sweep(aggregated, keys, group_names, next(iter(score_names))))


def _split_override(override: str) -> tuple[str, str]:
    key, _, value = override.partition("=")
    return key.lstrip("+"), value.strip("'")


def _list_score_columns(summary: pd.DataFrame) -> list[str]:
    """Measured columns precede published ones, so that the first is the score to plot."""
    return sorted(summary.select_dtypes("float"), key=lambda name: "published" in name)


def _list_label_columns(summary: pd.DataFrame) -> list[str]:
    """The text columns that precede the first score, and so identify a row."""
    names = []
    for name, column in summary.items():
        if column.dtype.kind == "f" or any(isinstance(cell, Interval) for cell in column):
            break
        if column.dtype.kind not in "iu":
            names.append(str(name))
    return names


def _aggregate_seeds(frame: pd.DataFrame, group_names: list[str], score_names: list[str]) -> pd.DataFrame:
    groups = frame.groupby(group_names or (lambda _: 0), sort=False, dropna=False)
    columns = {"runs": groups.size()}
    for name in score_names:
        columns |= {name: groups[name].mean(), f"{name} std": groups[name].std()}
    return pd.DataFrame(columns).reset_index(drop=not group_names)


def _plot_sweep(aggregated: pd.DataFrame, keys: list[str], group_names: list[str], score_name: str) -> Figure | None:
    """`score_name` against the first swept key that is numeric, with one line for each value of the other groups."""
    numbers = {key: pd.to_numeric(aggregated[key], errors="coerce") for key in keys if key != "seed"}
    key = next((key for key, values in numbers.items() if values.notna().all() and values.nunique() > 1), None)
    if key is None:
        return None
    from matplotlib.figure import Figure

    figure = Figure((6, 3.8), layout="constrained")
    axes = figure.subplots()
    line_names = [name for name in group_names if name != key]
    points = aggregated.assign(**{key: numbers[key]}).sort_values(key, kind="stable")
    for _, line in points.groupby(line_names or (lambda _: 0), sort=False, dropna=False):
        label = ", ".join(f"{name}={line[name].iloc[0]}" for name in line_names).replace("$", r"\$")
        axes.errorbar(line[key], line[score_name], line[f"{score_name} std"].fillna(0), marker="o", label=label)
    is_logarithmic = 0 < 10 * numbers[key].min() <= numbers[key].max()
    axes.set(xlabel=key, ylabel=score_name, xscale="log" if is_logarithmic else "linear")
    if line_names:
        axes.legend(fontsize="small")
    return figure
