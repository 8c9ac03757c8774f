"""The work directory: one HDF5 shard per job, at `<stage>/<key>.o2p.h5`."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from o2p.engine.digests import DigestCache, InputFile
from o2p.errors import O2PError
from o2p.io.atomic_write import PARTIAL_SUFFIX, write_atomically
from o2p.io.hdf5 import CorruptFileError, has_expected_size, has_valid_checksum, read_own_arrays, write_arrays

Arrays = dict[str, Any]

_CACHE_FORMAT = 2
_SALT_FILE_NAME = "edition.o2p"
_CACHE_FILE_PATTERN = re.compile(
    rf"[0-9a-f]{{32}}(\.o2p\.(h5|json|mark)|{re.escape(PARTIAL_SUFFIX)})|{re.escape(_SALT_FILE_NAME)}"
)


class CorruptShardError(O2PError):
    """A shard is missing or does not match its checksum."""


@dataclass(frozen=True)
class Shard:
    """A job's output, stored at `path`.

    A shard with a `recipe` is not stored: reading it calls the recipe. `repair` recomputes a corrupt stored shard; it
    refers to the run, so it is not sent to workers.
    """

    path: Path
    recipe: Callable[[], Arrays] | None = field(default=None, compare=False, repr=False)
    repair: Callable[[Path], None] | None = field(default=None, compare=False, repr=False)

    def read(self, *names: str, mapped: bool = False) -> Arrays:
        """Return the arrays `names`, or all, after verifying the checksum. `mapped` memory-maps the large ones.

        Raises CorruptShardError if the shard is missing or corrupt and has no `repair`.
        """
        if self.recipe:
            return self.recipe()
        try:
            return read_own_arrays(self.path, names, mapped)
        except CorruptFileError, FileNotFoundError:
            with contextlib.suppress(OSError):  # `exists` does not verify the checksum
                self.path.unlink()
        if not self.repair:
            raise CorruptShardError(f"{self.path}: is missing or damaged; run the same command to compute it again")
        self.repair(self.path)
        return Shard(self.path).read(*names, mapped=mapped)

    def __getitem__(self, name: str) -> Any:
        return self.read(name)[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.path, self.recipe)

    def write(self, arrays: Arrays, compress: bool = False) -> None:
        """Store `arrays` atomically, with gzip if `compress`. No fsync is needed, since every read is verified."""
        try:
            write_arrays(self.path, arrays, "cache", _CACHE_FORMAT, compress, sync=False)
        except O2PError:
            if not self.is_valid():  # on Windows, a copy that a concurrent run has memory-mapped cannot be replaced
                raise

    def exists(self) -> bool:
        """Return whether the file exists and is not truncated. Reads only its header."""
        return has_expected_size(self.path)

    def is_valid(self) -> bool:
        """Return whether the file exists and matches its checksum."""
        return has_valid_checksum(self.path)


@dataclass(frozen=True)
class CacheKey:
    """The `path` of a job's shard, and the shards and input files that it was derived from."""

    path: Path
    dependencies: tuple[Shard, ...]
    inputs: tuple[InputFile, ...]


class Store:
    """The cache in the work directory `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()
        self._digest_cache = DigestCache(self.directory / "digests")
        self._salts: dict[str, str] = {}

    def compute_key(self, stage: str, identity: Any) -> CacheKey:
        """Return the key of the job of `stage` that `identity` (code version, settings and inputs) describes."""
        if stage not in self._salts:
            salt_path = self.directory / stage / _SALT_FILE_NAME
            self._salts[stage] = salt_path.read_text("latin-1") if salt_path.exists() else ""
        dependencies: dict[Path, Shard] = {}
        inputs: dict[Path, InputFile] = {}

        def encode_value(value: Any) -> Any:
            if isinstance(value, Shard):
                dependencies[value.path] = value
                return value.path.name
            if isinstance(value, Path):
                inputs[value] = input_file = self._digest_cache.get_input_file(value)
                return input_file.digest
            if isinstance(value, np.ndarray | np.generic):
                return value.tolist()
            if isinstance(value, Mapping):
                return dict(value)
            if dataclasses.is_dataclass(value):
                return {entry.name: getattr(value, entry.name) for entry in dataclasses.fields(value) if entry.compare}
            raise TypeError(f"a job's input cannot be a {type(value).__name__}")

        text = json.dumps([_CACHE_FORMAT, self._salts[stage], identity], default=encode_value, sort_keys=True)
        path = self.directory / f"{stage}/{hashlib.sha256(text.encode()).hexdigest()[:32]}.o2p.h5"
        return CacheKey(path, tuple(dependencies.values()), tuple(inputs.values()))

    def invalidate_stage(self, stage: str) -> None:
        """Invalidate `stage` and its dependents in this run, by adding a random salt to its keys."""
        self._salts[stage] = uuid.uuid4().hex

    def save_invalidation(self, stage: str) -> None:
        """Persist the salt of `stage` for later runs of every experiment."""
        write_atomically(self.directory / stage / _SALT_FILE_NAME, self._salts[stage])

    @contextlib.contextmanager
    def create_marker(self) -> Iterator[Path]:
        """Yield the path of a temporary file, by which a remote worker verifies that it shares this directory."""
        path = self.directory / "cluster" / f"{uuid.uuid4().hex}.o2p.mark"
        write_atomically(path, "")
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def get_digest(self, path: Path) -> str:
        """Return the SHA-256 of a file's content, or "" if it is unreadable, which the job that reads it reports."""
        return self._digest_cache.get_input_file(path).digest

    def save_digests(self) -> None:
        """Persist the digests of input files for later runs."""
        self._digest_cache.save_indexes()

    def get_file_sizes(self) -> dict[str, int]:
        """Return the size in bytes of each cache file, by path."""
        sizes = {}
        for directory in self.directory.glob("*/"):
            with contextlib.suppress(PermissionError), os.scandir(directory) as entries:
                for entry in entries:
                    with contextlib.suppress(FileNotFoundError):  # a running job's temporary file
                        if _CACHE_FILE_PATTERN.fullmatch(entry.name) and entry.is_file():
                            sizes[entry.path] = entry.stat().st_size
        return sizes

    def remove_files(self) -> tuple[int, int]:
        """Remove the cache files and the directories that become empty. Return the file count and total bytes."""
        sizes = self.get_file_sizes()
        paths = list(map(Path, sizes))
        for path in paths:
            path.unlink()
        for directory in {path.parent for path in paths}:
            with contextlib.suppress(OSError):
                directory.rmdir()
        return len(paths), sum(sizes.values())
