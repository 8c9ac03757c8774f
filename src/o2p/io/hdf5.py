"""Atomic file writes, and checksummed HDF5 files of named arrays.

An array file starts with a 512-byte HDF5 user block. Its first 32 bytes are the header: `o2p-xxh3`, the file size
(uint64, little-endian) and the XXH3-128 digest of every byte after the header. The checksum covers HDF5's metadata too,
so libhdf5, which can crash or hang on corrupt metadata, only parses verified bytes.
"""

import hashlib
import io
import os
import struct
from collections.abc import Iterable, Mapping
from contextlib import closing
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xxhash

from o2p.errors import O2PError
from o2p.io.atomic_write import write_atomically

_LARGE_ARRAY_BYTES = 1 << 20
_USER_BLOCK_BYTES = 512
_WRITE_FLAG_OFFSET = _USER_BLOCK_BYTES + 20  # libhdf5 sets this superblock byte while a file is open for writing
_HEADER = struct.Struct("<8sQ16s")
_MAGIC = b"o2p-xxh3"
_KIND_DESCRIPTIONS = {
    "model": "a segmentation model, for `o2p segment`",
    "classifier": "an image classifier, for `o2p classify`",
}
_HDF5_ERRORS = (OSError, RuntimeError, KeyError, ValueError, TypeError, OverflowError)


class CorruptFileError(O2PError):
    """An array file differs from what o2p wrote."""


def write_arrays(
    path: Path, arrays: Mapping[str, Any], kind: str, version: int, compress: bool = False, sync: bool = True
) -> None:
    """Write arrays, numbers and strings, whose names may contain slashes, to a checksummed HDF5 file.

    `kind` and `version` identify the format, `compress` selects gzip, and `sync` is as in `write_atomically`.
    """
    # libhdf5 does not recover from a full disk, so the file is built in memory.
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", userblock_size=_USER_BLOCK_BYTES) as file:
        file.attrs.update(o2p_kind=kind, o2p_format=version, o2p_checksum="xxh3_128")
        for name, value in arrays.items():
            use_gzip = compress and np.ndim(value) > 0 and np.size(value) > 0
            file.create_dataset(name, data=value, compression="gzip" if use_gzip else None, shuffle=use_gzip)
    content = buffer.getbuffer()
    content[: _HEADER.size] = _compute_header(content)
    write_atomically(path, content, sync)


def _compute_header(content: bytes | bytearray | memoryview) -> bytes:
    return _HEADER.pack(_MAGIC, len(content), xxhash.xxh3_128_digest(memoryview(content)[_HEADER.size :]))


def _build_corruption_error(path: Path, cause: str) -> CorruptFileError:
    return CorruptFileError(f"{path}: is damaged or was modified ({cause}); restore it from a copy or create it again")


def open_arrays(path: Path, kind: str, version: int) -> h5py.File:
    """Open a verified in-memory copy of an array file of this `kind` and of a format from 1 to `version`.

    The copy is independent of HDF5's file locks and of other open handles. A file written without a checksum opens
    unverified. Raises O2PError for a missing, foreign, newer or corrupt file.
    """
    try:
        content = bytearray(path.read_bytes())
    except OSError as error:
        cause = "missing" if isinstance(error, FileNotFoundError) else f"unreadable ({error.strerror})"
        raise O2PError(f"{path}: is {cause}; an o2p {kind} file was expected") from None
    has_header = content.startswith(_MAGIC)
    if has_header and len(content) > _WRITE_FLAG_OFFSET:
        content[_WRITE_FLAG_OFFSET] = 0
    if has_header and content[: _HEADER.size] != _compute_header(content):
        raise _build_corruption_error(path, "checksum mismatch" if has_expected_size(path) else "truncated or extended")
    try:
        file = h5py.File(io.BytesIO(content), "r")
        actual_kind, actual_version = str(file.attrs.get("o2p_kind")), int(file.attrs.get("o2p_format", 0))
        requires_header = "o2p_checksum" in file.attrs
    except _HDF5_ERRORS:
        raise O2PError(f"{path}: is truncated or not an HDF5 file; an o2p {kind} file was expected") from None
    if actual_kind != kind:
        actual = f"; it is {_KIND_DESCRIPTIONS[actual_kind]}" if actual_kind in _KIND_DESCRIPTIONS else ""
        raise O2PError(f"{path}: is not an o2p {kind} file{actual}")
    if not 1 <= actual_version <= version:
        raise O2PError(
            f"{path}: has format {actual_version}, and this release reads up to format {version}; upgrade o2p"
        )
    if requires_header and not has_header:
        raise _build_corruption_error(path, "checksum missing")
    return file


def read_arrays(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Return every entry of an array file by name. The parameters and errors are those of `open_arrays`."""
    with open_arrays(path, kind, version) as file:
        try:
            return _read_entries(path, file.id, (), mapped=False)
        except _HDF5_ERRORS:
            raise _build_corruption_error(path, "invalid HDF5 data") from None


def read_own_arrays(path: Path, names: Iterable[str] = (), mapped: bool = False) -> dict[str, Any]:
    """Return the entries `names`, or all, of a file whose kind is known, through h5py's faster low-level API.

    With `mapped`, large arrays are read-only memory maps, which processes share. Raises CorruptFileError unless the
    whole file matches its checksum.
    """
    if not has_valid_checksum(path):
        raise _build_corruption_error(path, "checksum mismatch")
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_file_locking(False, False)
    with closing(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY, access)) as file:
        return _read_entries(path, file, names, mapped)


def has_expected_size(path: Path) -> bool:
    """Return whether an array file exists with the size that its header records. Reads only the header."""
    try:
        with path.open("rb", buffering=0) as file:
            return _HEADER.unpack(file.read(_HEADER.size))[:2] == (_MAGIC, file.seek(0, os.SEEK_END))
    except OSError, struct.error:
        return False


def has_valid_checksum(path: Path) -> bool:
    """Return whether an array file exists and matches its checksum. A process hashes an unchanged large file once."""
    try:
        status = path.stat()
        if status.st_size >= _LARGE_ARRAY_BYTES:
            return _verify_large_file(path, get_stat_signature(status))
        content = path.read_bytes()
    except FileNotFoundError, NotADirectoryError:
        return False
    return content[: _HEADER.size] == _compute_header(content)


def get_stat_signature(status: os.stat_result) -> str:
    """Return the device, inode, size, mtime and ctime in `status`: the fields that a write to the file changes."""
    return f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@lru_cache(1 << 17)
def _verify_large_file(path: Path, stat_signature: str) -> bool:
    with path.open("rb", buffering=0) as file:
        header = file.read(_HEADER.size)
        digest = hashlib.file_digest(file, xxhash.xxh3_128).digest()  # type: ignore[arg-type]
        return header == _HEADER.pack(_MAGIC, file.tell(), digest)


def _read_entries(path: Path, file: h5py.h5f.FileID, names: Iterable[str], mapped: bool) -> dict[str, Any]:
    if not (encoded_names := [name.encode() for name in names]):
        h5py.h5o.visit(file, encoded_names.append)
    entries = ((name.decode(), h5py.h5o.open(file, name)) for name in encoded_names)
    return {name: _read_value(path, entry, mapped) for name, entry in entries if isinstance(entry, h5py.h5d.DatasetID)}


def _read_value(path: Path, entry: h5py.h5d.DatasetID, mapped: bool) -> Any:
    dtype, shape = entry.dtype, entry.shape
    if dtype.kind == "O":
        return h5py.Dataset(entry).asstr()[()]
    # A compressed dataset has no offset.
    if mapped and entry.get_storage_size() >= _LARGE_ARRAY_BYTES and (offset := entry.get_offset()):
        return np.asarray(np.memmap(path, dtype, "r", offset, shape))
    value = np.empty(shape, dtype)
    entry.read(h5py.h5s.ALL, h5py.h5s.ALL, value)
    return value if shape else value[()]
