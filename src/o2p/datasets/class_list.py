"""Class lists as users type them and as labelling tools write them.

A list is a sequence of lines, each a name with an optional value, colour or both, as in `3 #00ff00 crop`.
"""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from o2p.datasets.image_ids import format_truncated_list
from o2p.errors import O2PError
from o2p.io.text import read_entries, read_text
from o2p.io.traversal import find_files
from o2p.structures.label_format import is_background

IGNORED = "__ignore__"  # labelme's name for void
# In order of precedence: o2p's, then those of CVAT, Datumaro, Roboflow, PaddleSeg, labelme and CamVid.
CLASS_FILE_NAMES = (
    *("classes.txt", "labelmap.txt", "dataset_meta.json", "_classes.csv", "class_names.txt", "labels.txt"),
    *("classes.csv", "class_dict.csv", "label_colors.txt"),
)
_VOID_NAMES = ("ignore", "void", "unlabelled", "unlabeled")
_INTEGER = re.compile(r"-?\d+(\.0*)?")
_SEPARATOR = r"(?:[:,;=]\s*|\s+[:,;=]\s+|\s+)"
_RGB = r"\(?(?P<red>\d{1,3})[,;\s]+(?P<green>\d{1,3})[,;\s]+(?P<blue>\d{1,3})\)?"
_VALUE, _HEX, _NAME = r"(?P<value>-?\d+)\.?", r"#(?P<hex>[0-9a-fA-F]{6})", r"(?P<name>\S.*?)"
_LINE_PATTERNS = [
    re.compile(pattern)
    for colour in (_HEX, _RGB)
    for pattern in (
        f"(?:{_VALUE}{_SEPARATOR})?{colour}{_SEPARATOR}{_NAME}",
        f"(?:{_VALUE}{_SEPARATOR})?{_NAME}{_SEPARATOR}{colour}(?::[^:]*:[^:]*)?",  # CVAT appends :parts:actions
    )
] + [re.compile(f"{_VALUE}{_SEPARATOR}{_NAME}"), re.compile(rf"{_NAME}\s*[:,;=\t]\s*{_VALUE}")]


class ClassEntry(NamedTuple):
    """One line of a class list."""

    name: str
    value: int | None = None
    colour: int | None = None  # 0xRRGGBB

    @property
    def is_coded(self) -> bool:
        """Whether the line says how masks encode the class."""
        return self.value is not None or self.colour is not None


def is_void_name(name: str) -> bool:
    """Return whether `name`, next to a value or a colour, marks pixels that are neither trained on nor scored."""
    return name.strip("_").lower() in _VOID_NAMES


def _parse_line(line: str) -> ClassEntry:
    for pattern in _LINE_PATTERNS:
        if match := pattern.fullmatch(line):
            fields = match.groupdict()
            channels = [int(fields[key]) for key in ("red", "green", "blue") if key in fields]
            if max(channels, default=0) <= 255:
                colour = int(fields["hex"], 16) if "hex" in fields else int.from_bytes(channels) if channels else None
                return ClassEntry(match["name"].strip('"'), int(match["value"]) if match["value"] else None, colour)
    return ClassEntry(line)


def parse_class_list(lines: Sequence[str], source: object) -> list[ClassEntry]:
    """Return the entries of `lines`. Errors name `source`.

    Unless every class has a value or a colour, only void lines do: `1 euro` is then a name.
    """
    entries = [_parse_line(line) for line in lines]
    classes = [entry for entry in entries if not is_void_name(entry.name) and not is_background(entry.name)]
    has_colours = any(entry.colour is not None for entry in classes)
    required = classes if has_colours else [entry for entry in entries if not is_void_name(entry.name)]
    if required and all(entry.is_coded for entry in required):
        entries = [entry for entry in entries if entry.is_coded]
    elif has_colours:
        uncoded = next(entry.name for entry in classes if not entry.is_coded)
        raise O2PError(f"{source}: gives no colour for {uncoded}; give one for every class, as in `#00ff00 {uncoded}`")
    else:
        pairs = zip(entries, lines, strict=True)
        entries = [entry if is_void_name(entry.name) else ClassEntry(line) for entry, line in pairs]
    codes = Counter(
        entry.value if entry.value is not None else f"#{entry.colour:06x}" for entry in entries if entry.is_coded
    )
    codes += Counter(f"#{entry.colour:06x}" for entry in entries if entry.colour and entry.value is not None)
    if duplicates := [code for code, count in codes.items() if count > 1]:
        raise O2PError(f"{source}: has {duplicates[0]} twice; give each value or colour one name")
    return entries


def validate_class_names(names: Sequence[str], source: object) -> list[str]:
    """Return the lines `names` of a class list. Raises `O2PError` for `source` if it has none or one repeats."""
    class_names = [name for name in names if name != IGNORED]
    if not class_names:
        raise O2PError(f"{source}: names no classes; put one on each line")
    if duplicates := [name for name, count in Counter(class_names).items() if count > 1]:
        raise O2PError(f"{source}: has {format_truncated_list(duplicates)} twice; give each class its own name")
    return list(names)


def _read_json_table(path: Path) -> list[str]:
    """Return the lines of Datumaro's dataset_meta.json."""
    try:
        document = json.loads(read_text(path))
        names = document.get("label_map") or dict(enumerate(document["labels"]))
        colours = [f"#{bytes(colour).hex()} " for colour in document.get("segmentation_colors") or []]
        rows = zip(names.items(), colours or [""] * len(names), strict=True)
        return [f"{int(value)} {colour}{name}" for (value, name), colour in rows]
    except O2PError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise O2PError(
            f"{path}: is not a class table ({type(error).__name__}: {error}); expected Datumaro's `label_map`"
        ) from None


def _convert_csv_row(cells: list[str]) -> str | None:
    """Return the class list line of a row with a name and a value, a colour or both, in any order; otherwise None."""
    numbers = [int(float(cell)) for cell in cells if _INTEGER.fullmatch(cell)]
    colours = [cell for cell in cells if re.fullmatch(_HEX, cell)]
    names = [cell for cell in cells if not _INTEGER.fullmatch(cell) and cell not in colours]
    if not names and len(numbers) == 2:  # the name is a number too
        names = [str(numbers.pop())]
    if len(numbers) in (3, 4) and all(0 <= channel <= 255 for channel in numbers[-3:]):
        numbers, colours = numbers[:-3], [f"#{bytes(numbers[-3:]).hex()}"]
    is_valid = names and (numbers or colours) and len(numbers) < 2
    return " ".join([*map(str, numbers), *colours[:1], *names[0].split()]) if is_valid else None


def _read_csv_table(path: Path) -> list[str]:
    """Return the lines of a CSV class table. Rows without a value or a colour are headers, if they come first."""
    text = "\n".join(read_entries(path))
    reader = csv.reader(io.StringIO(text), delimiter=max(",;\t|", key=text.count), skipinitialspace=True)
    rows = [cells for row in reader if (cells := [cell.strip() for cell in row if cell.strip()])]
    lines: list[str] = []
    for cells in rows:
        if line := _convert_csv_row(cells):
            lines.append(line)
        elif lines or cells is rows[-1]:
            raise O2PError(f"{path}: has the row {', '.join(cells)!r}, expected a name with a value or a colour")
    return lines


def read_class_names(path: Path) -> list[str]:
    """Return the lines of the class list in `path`, a text, CSV or JSON file, without comments and headers."""
    lines = {".json": _read_json_table, ".csv": _read_csv_table}.get(path.suffix.lower(), read_entries)(path)
    entries = [_parse_line(line) for line in lines]
    has_only_colours = bool(entries) and all(entry.colour is not None and entry.value is None for entry in entries)
    if has_only_colours and path.name.lower() == "labelmap.txt":  # CVAT numbers the background first, then the lines
        entries.sort(key=lambda entry: not is_background(entry.name))
        first_value = 0 if is_background(entries[0].name) else 1
        lines = [f"{value} #{entry.colour:06x} {entry.name}" for value, entry in enumerate(entries, first_value)]
    return validate_class_names(lines, path)


def find_class_file(
    root: Path, excluded: Collection[Path] = (), max_depth: int = 1, keep_outputs: bool = False
) -> Path | None:
    """Return the class list in `root`, or else down to `max_depth` levels, where all its copies must be equal."""
    files = find_files(root, (".txt", ".csv", ".json"), excluded, max_depth, keep_outputs)
    ranks = {
        path: (path.parent != root, CLASS_FILE_NAMES.index(path.name.lower()))
        for path in files
        if path.name.lower() in CLASS_FILE_NAMES
    }
    if not ranks:
        return None
    first, *copies = (path for path, rank in ranks.items() if rank == min(ranks.values()))
    if different := [path for path in copies if read_class_names(path) != read_class_names(first)]:
        raise O2PError(f"{different[0]}: differs from {first}; put one class list in {root / 'classes.txt'}")
    return first
