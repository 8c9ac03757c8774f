"""Digests of input files: cached between runs, and verified around each job that reads the file."""

import hashlib
import json
import os
import stat
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import xxhash

from o2p.errors import O2PError
from o2p.io.atomic_write import write_atomically
from o2p.io.hdf5 import get_stat_signature

# Programs can restore a file's mtime but not its ctime. On Windows, st_ctime is the creation time.
_CTIME_TRACKS_WRITES = sys.platform != "win32"
# Timestamps are coarse, so a file that was modified within this interval can change again and keep its signature.
_MIN_CACHEABLE_AGE_NS = 3 * 10**9
_KERNEL_TICK_NS = 20 * 10**6


class InputChangedError(O2PError):
    """An input file does not have the content that the job's cache key was computed from."""


@dataclass(frozen=True)
class InputFile:
    """A file at planning time: its SHA-256 `digest` (empty if unreadable) and its stat `signature`, if reliable."""

    path: Path
    digest: str
    signature: str | None = None


class DigestCache:
    """Maps input files to digests. `directory` holds one index per input directory: name -> [signature, digest]."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._input_files: dict[str, InputFile] = {}
        self._indexes: dict[str, dict[str, list[str]]] = {}
        self._dirty_directories: set[str] = set()

    def get_input_file(self, path: Path) -> InputFile:
        """Return the state of `path` when this object first read it."""
        if (name := str(path)) not in self._input_files:
            try:
                self._input_files[name] = self._load_input_file(path)
            except OSError:
                return InputFile(path, "")
        return self._input_files[name]

    def save_indexes(self) -> None:
        """Write the modified indexes. They are an optimization, so a full or read-only disk is not an error."""
        with suppress(O2PError):
            while self._dirty_directories:
                input_directory = self._dirty_directories.pop()
                content = json.dumps(self._indexes[input_directory]).encode()
                checksum = xxhash.xxh3_128_hexdigest(content).encode()
                write_atomically(self._get_index_path(input_directory), checksum + b"\n" + content, sync=False)

    def _load_input_file(self, path: Path) -> InputFile:
        if not _CTIME_TRACKS_WRITES:
            return InputFile(path, _hash_file(path))
        input_directory, name = os.path.split(path.absolute())
        now_ns, status = time.time_ns(), path.stat()
        signature, index = get_stat_signature(status), self._load_index(input_directory)
        if name not in index or index[name][0] != signature:
            digest = _hash_file(path)
            is_recent = now_ns - max(status.st_mtime_ns, status.st_ctime_ns) <= _MIN_CACHEABLE_AGE_NS
            if is_recent or get_stat_signature(path.stat()) != signature:
                return InputFile(path, digest)
            index[name] = [signature, digest]
            self._dirty_directories.add(input_directory)
        return InputFile(path, index[name][1], signature)

    def _load_index(self, input_directory: str) -> dict[str, list[str]]:
        if input_directory not in self._indexes:
            self._indexes[input_directory] = {}
            with suppress(OSError):
                checksum, _, content = self._get_index_path(input_directory).read_bytes().partition(b"\n")
                if checksum == xxhash.xxh3_128_hexdigest(content).encode():
                    self._indexes[input_directory] = json.loads(content)
        return self._indexes[input_directory]

    def _get_index_path(self, input_directory: str) -> Path:
        return self._directory / f"{hashlib.sha256(os.fsencode(input_directory)).hexdigest()[:32]}.o2p.json"


@dataclass(frozen=True)
class InputSnapshot:
    """The metadata of a job's input files, and of every component of their paths, when the job starts."""

    inputs: Sequence[InputFile]
    signatures: list[str | None]
    components: dict[Path, os.stat_result]

    @classmethod
    def capture(cls, inputs: Sequence[InputFile]) -> Self:
        """Return a snapshot of `inputs`. Raises InputChangedError if one does not have its planned digest."""
        components = {}
        paths = {file.path.absolute() for file in inputs}
        for path in paths.union(*((parent, *parent.parents) for parent in {path.parent for path in paths})):
            with suppress(OSError):
                components[path] = path.lstat()
        return cls(inputs, [_verify_input(file) for file in inputs], components)

    def is_current(self) -> bool:
        """Return whether no input was written, replaced or renamed since the capture, even if it was restored."""
        signatures = [_verify_input(file) for file in self.inputs]
        return signatures == self.signatures and not any(_was_replaced(*entry) for entry in self.components.items())


def _was_replaced(path: Path, before: os.stat_result) -> bool:
    try:
        after = path.lstat()
    except OSError:
        return True
    # Adding an entry to a directory changes both its mtime and its ctime; renaming it changes only its ctime.
    is_entry_change = stat.S_ISDIR(after.st_mode) and after.st_mtime_ns != before.st_mtime_ns
    return after.st_ino != before.st_ino or (after.st_ctime_ns != before.st_ctime_ns and not is_entry_change)


def _verify_input(file: InputFile) -> str | None:
    """Return the current stat signature of `file`, or None if it is unreadable, after checking its digest."""
    signature: str | None
    try:
        status = file.path.stat()
        if (signature := get_stat_signature(status)) == file.signature:
            return signature
        if _CTIME_TRACKS_WRITES:
            _wait_for_next_timestamp(status.st_ctime_ns)
            digest = _hash_file_version(file.path, signature)
        else:
            digest = _hash_file(file.path)
    except OSError:
        signature, digest = None, ""
    if digest != file.digest:
        raise InputChangedError(f"{file.path}: changed after the run started; run the same command again")
    return signature


def _wait_for_next_timestamp(ctime_ns: int) -> None:
    """Block until any later write gets a ctime other than `ctime_ns`."""
    resolution_ns = _KERNEL_TICK_NS if ctime_ns % 10**9 else _MIN_CACHEABLE_AGE_NS
    if 0 <= (age_ns := time.time_ns() - ctime_ns) < resolution_ns:
        time.sleep((resolution_ns - age_ns) / 1e9)


def _hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@lru_cache(4096)
def _hash_file_version(path: Path, signature: str) -> str:
    return _hash_file(path)
