"""Datasets whose reader is registered by an extension."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from o2p.datasets.image_ids import normalize_file_name
from o2p.datasets.records import ImageRecord
from o2p.errors import O2PError
from o2p.io.images import ArraySource, ImageSource
from o2p.registry import Extension


@contextmanager
def _report_reader_errors(reader: Extension, subject: object) -> Iterator[None]:
    try:
        yield
    except O2PError:
        raise
    except Exception as error:
        raise O2PError(
            f"{subject}: the dataset reader {reader.name!r} raised {type(error).__name__}: {error}"
        ) from error


def _validate_mask(values: Any, subject: object) -> np.ndarray:
    mask = np.asarray(values)
    if mask.ndim != 2 or not mask.size or mask.dtype.kind not in "biu":
        raise O2PError(f"{subject}: gives a {mask.dtype} mask of shape {mask.shape}, expected (H, W) integers")
    return mask.astype(np.uint8) if mask.dtype == bool else mask


def decode_registered_mask(reader: Extension, source: ImageSource) -> ImageSource:
    """Return `source` decoded by the `read_mask` of `reader` if it has one and `source` is a file, else unchanged."""
    if not isinstance(source, Path) or not hasattr(reader.function, "read_mask"):
        return source
    with _report_reader_errors(reader, source):
        return ArraySource(str(source), _validate_mask(reader.function.read_mask(source), source), digest="")


@dataclass(frozen=True)
class RegisteredRecord(ImageRecord):
    """A record with its `reader`, which is thereby part of its cache key and reaches the workers."""

    reader: Extension = field(kw_only=True)

    def _read_maps(self) -> tuple[np.ndarray, np.ndarray | None]:
        labels, instances = (one and decode_registered_mask(self.reader, one) for one in (self.labels, self.instances))
        return ImageRecord(self.id, self.image, labels, instances, self.class_count, self.encoding)._read_maps()


class RegisteredDataset:
    """The `Dataset` that `reader` returns for the directory `root`, with validated records."""

    def __init__(self, reader: Extension, root: Path) -> None:
        self._reader, self._root = reader, root
        with _report_reader_errors(reader, root):
            self._dataset = reader.function(root)
            names = getattr(self._dataset, "class_names", None)
        if isinstance(names, str):
            raise O2PError(f"dataset {reader.name!r}: class_names is {names!r}, expected a list of names")
        self.class_names: Sequence[str] | None = None if names is None else list(map(str, names))

    def read_split(self, name: str) -> list[ImageRecord]:
        """Return the records of the split `name`. Raises `O2PError` if the reader fails or a record is invalid."""
        with _report_reader_errors(self._reader, self._root):
            records = [self._convert_record(record) for record in self._dataset.read_split(name)]
        if duplicates := [image_id for image_id, count in Counter(one.id for one in records).items() if count > 1]:
            raise O2PError(f"dataset {self._reader.name!r}: the split {name} has the id {duplicates[0]!r} twice")
        return records

    def _convert_record(self, record: Any) -> ImageRecord:
        subject = f"dataset {self._reader.name!r}"
        if not isinstance(record, ImageRecord):
            raise O2PError(f"{subject}: read_split gave a {type(record).__name__}, expected o2p.ImageRecord")
        image_id = normalize_file_name(str(record.id))
        path = PurePosixPath(image_id.replace("\\", "/"))
        if path.is_absolute() or ".." in path.parts or not path.parts:  # an id becomes an output's path
            raise O2PError(f"{subject}: has the id {image_id!r}, expected a relative path without `..`")

        def convert_source(value: Any, field_name: str) -> Any:
            if value is None or isinstance(value, str | os.PathLike):
                return value and self._root / value
            name = f"{subject}, {field_name} of {image_id}"
            # A copy, since the reader may reuse its buffer.
            return ArraySource.from_array(
                name, np.array(value if field_name == "image" else _validate_mask(value, name))
            )

        sources = (convert_source(getattr(record, name), name) for name in ("image", "labels", "instances"))
        return RegisteredRecord(image_id, *sources, reader=self._reader)
