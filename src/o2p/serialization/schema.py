"""Validation of a stored file's arrays and JSON entries against key tables."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from o2p.errors import O2PError
from o2p.io.hdf5 import open_arrays, read_arrays

type Entries = Mapping[str, Any]
type KeyTable = Mapping[str, tuple[type, ...]]  # JSON key -> its allowed types


class InvalidEntryError(O2PError):
    """An entry that does not match its format."""

    def __init__(self, name: str, actual: str, expected: object) -> None:
        super().__init__(f"{name} is {actual}, expected {expected}; restore the file from a copy, or train again")


@contextmanager
def load_entries(path: Path, kind: str, max_format: int) -> Iterator[tuple[dict[str, Any], int]]:
    """Yield the entries and the format number of the file `path`, and prefix `path` to an `O2PError` in the block."""
    entries = read_arrays(path, kind, max_format)
    with open_arrays(path, kind, max_format) as file:
        format_number = int(file.attrs["o2p_format"])
    try:
        yield entries, format_number
    except O2PError as error:
        raise O2PError(f"{path}: {error}") from None


def get_array(entries: Entries, name: str, shape: tuple[int | None, ...], dtype: type = np.floating) -> np.ndarray:
    """Return the entry `name`, which must have `shape` (None matches any length) and a subtype of `dtype`."""
    array = entries.get(name)
    expected = f"{dtype.__name__} of shape {shape}".replace("None", "any")
    if not isinstance(array, np.ndarray):
        raise InvalidEntryError(name, "missing" if array is None else "not an array", expected)
    if (
        not np.issubdtype(array.dtype, dtype)
        or array.ndim != len(shape)
        or any(length not in (None, actual_length) for length, actual_length in zip(shape, array.shape, strict=True))
    ):
        raise InvalidEntryError(name, f"{array.dtype} of shape {array.shape}", expected)
    return array


def get_json_object(entries: Entries, name: str) -> dict[str, Any]:
    """Return the JSON object in the entry `name`."""
    try:
        value = json.loads(entries[name])
    except KeyError:
        raise InvalidEntryError(name, "missing", "a JSON object") from None
    except TypeError, ValueError:
        raise InvalidEntryError(name, "invalid JSON", "a JSON object") from None
    check_value(name, value, isinstance(value, dict), "a JSON object")
    return value


def check_value(name: str, value: Any, is_valid: bool, expected: str) -> None:
    """Raise `InvalidEntryError` for the JSON `value` of `name` unless `is_valid`."""
    if not is_valid:
        raise InvalidEntryError(name, json.dumps(value), expected)


def check_keys(name: str, values: Mapping[str, Any], key_table: KeyTable) -> None:
    """Check that the JSON object `values`, called `name`, has exactly the keys and types of `key_table`."""
    for key, types in key_table.items():
        expected = " or ".join(allowed_type.__name__ for allowed_type in types)
        if key not in values:
            raise InvalidEntryError(f"{name}.{key}", "missing", expected)
        check_value(f"{name}.{key}", values[key], type(values[key]) in types, expected)
    for key in values:
        check_value(f"a key of {name}", key, key in key_table, f"one of {', '.join(key_table)}")


def check_columns(entries: Entries, expected_columns: Mapping[str, list[Any]]) -> None:
    """Check that the entry `columns` equals `expected_columns`, the feature columns that this release computes."""
    columns = get_json_object(entries, "columns")
    check_keys("columns", columns, dict.fromkeys(expected_columns, (list,)))
    for group in expected_columns:
        for index, (actual, expected) in enumerate(zip_longest(columns[group], expected_columns[group])):
            check_value(f"columns.{group}[{index}]", actual, actual == expected, json.dumps(expected))
