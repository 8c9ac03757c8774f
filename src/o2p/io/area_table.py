"""`areas.csv` of `o2p segment`: the pixel count of each class in each image.

A CSV file has no metadata, so a hidden index beside it records its digest and the outputs that its rows describe.
"""

import csv
import io
import itertools
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from o2p.errors import O2PError
from o2p.io.atomic_write import write_atomically
from o2p.io.output_directory import encode_text, lock_directory
from o2p.io.output_provenance import ProvenanceTag, compute_digest, read_tag
from o2p.structures.ground_truth import VOID

INDEX_NAME = ".o2p-areas.json"
_INDEX_FORMAT = 1
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def escape_csv_formula(value: Any) -> Any:
    """Return `value`, with a leading apostrophe if it is a string that a spreadsheet would evaluate as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES) else value


def is_area_table(path: Path) -> bool:
    """Return whether `path` is an unedited table from `write_area_table`, or its index."""
    if not path.match("areas*.csv") or not path.is_file() or path.is_symlink():
        return path.name == INDEX_NAME
    return compute_digest(path.read_bytes()) in _read_index(path.parent).get("digests", {}).get(path.name, ())


def write_area_table(
    directory: Path, class_names: Sequence[str], model_digest: str, results: Mapping[Path, tuple[Path, ProvenanceTag]]
) -> Path:
    """Write `directory/areas.csv`, or areas-2.csv, ... if that would replace a user's file, and return its path.

    `results` maps each label map in `directory` to its image and its tag. The rows of earlier commands with the same
    `model_digest` are kept while their label maps are unchanged. `class_names` are by label; empty ones are omitted.
    """
    rows = {path.relative_to(directory).as_posix(): (str(image), tag) for path, (image, tag) in results.items()}
    with lock_directory(directory):
        index = _read_index(directory)
        for name, (image, settings_digest) in index["rows"].items() if index.get("model") == model_digest else ():
            tag = None if name in rows else read_tag(directory / name)
            if tag and tag.provenance.settings_digest == settings_digest:
                rows[name] = image, tag
        content = _format_table(class_names, rows)
        paths = (directory / f"areas{f'-{number}' * (number > 1)}.csv" for number in itertools.count(1))
        path = next(path for path in paths if not path.exists(follow_symlinks=False) or is_area_table(path))
        previous_digests = [compute_digest(path.read_bytes())] if path.exists() else []

        def write_index(digests: list[str]) -> None:
            values = {
                "format": _INDEX_FORMAT,
                "model": model_digest,
                "digests": index.get("digests", {}) | {path.name: sorted(set(digests))},
                "rows": {name: (image, tag.provenance.settings_digest) for name, (image, tag) in rows.items()},
            }
            write_atomically(directory / INDEX_NAME, json.dumps(values, sort_keys=True))

        write_index([*previous_digests, compute_digest(content)])  # an interruption leaves either table recognisable
        write_atomically(path, content)
        write_index([compute_digest(content)])
    return path


def _format_table(class_names: Sequence[str], rows: Mapping[str, tuple[str, ProvenanceTag]]) -> bytes:
    columns = {label: name for label, name in enumerate(class_names) if name}
    if any(VOID in tag.pixel_counts for _, tag in rows.values()):
        columns[VOID] = "no data"
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(map(escape_csv_formula, ["image", "label map", *columns.values()]))
    for name, (image, tag) in sorted(rows.items()):
        writer.writerow(map(escape_csv_formula, [image, name, *(tag.pixel_counts.get(label, 0) for label in columns)]))
    return encode_text(buffer.getvalue())


def _read_index(directory: Path) -> dict[str, Any]:
    """Return {} if the index is missing or corrupt, so that every table counts as the user's."""
    index: dict[str, Any] = {}
    with suppress(OSError, ValueError, TypeError):
        index = dict(json.loads((directory / INDEX_NAME).read_bytes()))
    if index.get("format", _INDEX_FORMAT) != _INDEX_FORMAT:
        raise O2PError(f"{directory / INDEX_NAME}: has format {index['format']}, expected {_INDEX_FORMAT}; upgrade o2p")
    return index
