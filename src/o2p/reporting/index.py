"""The index of a results directory: each published claim, with its verdict."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from o2p.errors import O2PError
from o2p.io.legacy_outputs import read_run_record
from o2p.io.output_directory import adopt_outputs, encode_text, stage_outputs
from o2p.reporting.legacy_claims import migrate_claims
from o2p.reporting.tables import Table, escape_markdown
from o2p.reporting.verdicts import RULE, Claim

_HEADER = f"""# Results

Generated from each directory's `run.json`. A measured figure is on the data named above it, and the published one on
the paper's own split, which each table names. Brackets hold 95% bootstrap intervals over test images, paired for
differences.

## Verdicts

{RULE}"""
_LEGACY_HEADER = """# Results

Generated from each folder's `run.json`. A measured figure is on the data named above it, and the published one on the
paper's own split, which each table names. Brackets hold 95% bootstrap intervals over test images, paired
for differences.
"""


@contextmanager
def update_index(results: Path) -> Iterator[None]:
    """Rewrite `results/README.md` after the block has published a run, unless that file is the user's."""
    path = results / "README.md"
    with suppress(OSError):  # an index from o2p 0.2 or from a checkout may have no manifest entry
        content = path.read_bytes().replace(b"\r\n", b"\n")
        if content in (render_index(results), _render_sections(results, _LEGACY_HEADER, _build_legacy_frame)):
            adopt_outputs(results, [path.name])
    yield
    try:
        with stage_outputs(results, keep_others=True) as staging:
            (staging / path.name).write_bytes(render_index(results))
    except O2PError:
        print(f"note: {path} was edited or not written by o2p, so it is not updated", file=sys.stderr)


def render_index(results: Path) -> bytes:
    """Return the Markdown index of the runs in `results`, with each verdict computed from the stored figures."""
    return _render_sections(results, _HEADER, _build_claim_frame)


def read_claims(record: Mapping[str, Any], directory: Path) -> list[Claim]:
    """Return the claims of the run whose run.json, in `directory`, holds `record`."""
    if all("figures" in claim for claim in record["claims"]):
        return list(map(Claim.from_record, record["claims"]))
    return migrate_claims(record, directory)


def _build_claim_frame(record: Mapping[str, Any], directory: Path) -> pd.DataFrame:
    frame = pd.DataFrame([claim.format_cells() for claim in read_claims(record, directory)])
    return frame if any(frame["note"]) else frame.drop(columns="note")


def _build_legacy_frame(record: Mapping[str, Any], _directory: Path) -> pd.DataFrame:
    return pd.DataFrame(record["claims"]).rename(columns={"verdict": "reproduced"})


def _render_sections(
    results: Path, header: str, build_frame: Callable[[Mapping[str, Any], Path], pd.DataFrame]
) -> bytes:
    parts = [header]
    for path in sorted(results.glob("*/run.json")):
        record = read_run_record(path.parent)
        if not record or record["settings"]["name"] == "demo":
            continue
        title, data = (escape_markdown(str(text)) for text in (record["settings"]["title"], record["data"]["name"]))
        parts.append(f"## [{title}]({quote(os.fsencode(path.parent.name))}/table.md)\n\nData: {data}.\n")
        if record["claims"]:
            parts.append(Table("", build_frame(record, path.parent)).format_grid() + "\n")
    return encode_text("\n".join(parts))
