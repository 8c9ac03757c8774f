"""Output directories: which files o2p wrote there, and their replacement as one transaction.

A manifest maps the relative path of each file that o2p wrote to its SHA-256. A file that is not listed, or whose
digest differs, is the user's and is never replaced or deleted.
"""

import hashlib
import itertools
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath

from o2p.errors import O2PError
from o2p.io.legacy_outputs import list_legacy_outputs

MANIFEST_NAME = ".o2p-manifest.json"
STAGING_NAME = ".o2p-staging"
_MANIFEST_FORMAT = 1


def encode_text(text: str) -> bytes:
    """Return `text` as UTF-8. The surrogates of a file name that is not UTF-8 become escapes, valid in JSON too."""
    return text.encode(errors="backslashreplace")


def compute_short_digest(value: object) -> str:
    """Return 8 hexadecimal digits that identify the JSON-serialisable `value`, for use in a file name."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def sanitize_name(text: str) -> str:
    """Return `text` as one path component of at most 50 word characters and hyphens."""
    return re.sub(r"[^\w-]+", "_", text)[-50:]


def write_named_files(directory: Path, contents: Mapping[str, bytes], suffix: str) -> dict[str, Path]:
    """Write each of `contents` to a new file `directory/<id><suffix>`, and return the paths by id.

    An id that would leave `directory`, that the file system rejects, or that names another id's file (as on a
    case-insensitive file system) is written to `<sanitized id>-<digest><suffix>`.
    """
    paths = {}
    for identifier, content in contents.items():
        if _is_contained(identifier):
            with suppress(OSError):  # an error unrelated to the name recurs below
                paths[identifier] = _create_file(directory / f"{identifier}{suffix}", content)
    for identifier in contents.keys() - paths.keys():
        name = f"{sanitize_name(identifier)}-{compute_short_digest(identifier)}{suffix}"
        paths[identifier] = _create_file(directory / name, contents[identifier])
    return paths


def list_outputs(directory: Path) -> set[str]:
    """Return the relative POSIX paths that o2p wrote in `directory`, whether or not they were edited since."""
    return {*_read_manifest(directory), *_read_manifest(directory / STAGING_NAME), *list_legacy_outputs(directory)}


def check_output_directory(directory: Path, patterns: Collection[str]) -> None:
    """Raise `O2PError` unless files that match the glob `patterns` can be published in `directory`. Creates nothing."""
    check_writable(directory)
    if (directory / STAGING_NAME).is_dir():
        with lock_directory(directory):
            _recover_transaction(directory)
    _check_conflict(directory, _find_pattern_conflict(directory, patterns))


def select_output_directory(preferred: Path, patterns: Collection[str]) -> Path:
    """Return the first of `preferred`, `preferred-2`, ... where no file of the user's matches the glob `patterns`."""
    directory = preferred
    for number in itertools.count(2):
        check_writable(directory.parent)
        if not (conflict := _find_pattern_conflict(directory, patterns)):
            break
        directory = preferred.with_name(f"{preferred.name}-{number}")
        print(f"note: {conflict} was edited or not written by o2p, so results go to {directory}", file=sys.stderr)
    check_output_directory(directory, patterns)
    return directory


@contextmanager
def stage_outputs(directory: Path, keep_others: bool = False) -> Iterator[Path]:
    """Yield an empty directory whose files replace all of o2p's files in `directory` when the block succeeds.

    Writing the staged manifest is the commit point. A failure or kill before it leaves the earlier outputs intact;
    after it, the next use of `directory` completes the renames. Old and new files are never present together.
    With `keep_others`, o2p's files under other names are kept.
    """
    staging = directory / STAGING_NAME
    directory.mkdir(parents=True, exist_ok=True)
    with lock_directory(directory):
        _recover_transaction(directory)
        try:
            staging.mkdir()
            yield staging
            _commit_transaction(directory, keep_others)
        finally:
            try:
                _recover_transaction(directory)
            except KeyboardInterrupt:
                _recover_transaction(directory)
                raise


def adopt_outputs(directory: Path, names: Iterable[str]) -> None:
    """Add the files `names` to the manifest of `directory`. The caller has verified that o2p generated them."""
    with lock_directory(directory):
        _write_manifest(directory, _read_manifest(directory) | {name: _hash_file(directory / name) for name in names})


def _commit_transaction(directory: Path, keep_others: bool) -> None:
    staging = directory / STAGING_NAME
    staged = {path.relative_to(staging).as_posix(): _hash_file(path) for path in staging.rglob("*") if path.is_file()}
    owned = _find_owned_files(directory)
    _check_conflict(directory, _find_conflict(directory, staged, owned))
    for name, digest in staged.items():
        if owned.get(name) != digest:
            _sync_file(staging / name)
    _write_manifest(directory, owned)  # legacy outputs stay recognisable once their run.json is deleted
    _write_manifest(staging, owned | staged if keep_others else staged)


def _recover_transaction(directory: Path) -> None:
    """Complete a committed transaction, or discard an uncommitted one. Idempotent."""
    staging = directory / STAGING_NAME
    if (staging / MANIFEST_NAME).exists():
        staged, owned = _read_manifest(staging), _find_owned_files(directory)
        for name, digest in owned.items():
            if staged.get(name) != digest:
                (directory / name).unlink()
        for parent in sorted({parent for name in owned for parent in Path(name).parents[:-1]}, reverse=True):
            with suppress(OSError):  # not empty
                (directory / parent).rmdir()
        for name in sorted(staged, key=lambda name: name == "run.json"):  # last: it marks a complete run
            if (staging / name).exists() and not _find_conflict(directory, [name], {}):
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                (staging / name).rename(directory / name)
        (staging / MANIFEST_NAME).replace(directory / MANIFEST_NAME)
    shutil.rmtree(staging, ignore_errors=True)


def _find_owned_files(directory: Path) -> dict[str, str]:
    """The digests, by relative path, of the regular files that o2p wrote and nobody has edited."""
    manifests = _read_manifest(directory), _read_manifest(directory / STAGING_NAME)
    legacy, owned = list_legacy_outputs(directory), {}
    for name in legacy.union(*manifests):
        path = directory / name
        if path.is_file() and not path.is_symlink() and not _find_invalid_parent(directory, name):
            digest = _hash_file(path)
            if name in legacy or any(manifest.get(name) == digest for manifest in manifests):
                owned[name] = digest
    return owned


def _find_pattern_conflict(directory: Path, patterns: Collection[str]) -> Path | None:
    if not directory.is_dir():
        return directory if directory.exists(follow_symlinks=False) else None
    names = [path.relative_to(directory).as_posix() for pattern in patterns for path in directory.glob(pattern)]
    return _find_conflict(directory, [*names, *patterns], _find_owned_files(directory))


def _find_conflict(directory: Path, names: Iterable[str], owned: Collection[str]) -> Path | None:
    """The first path of the user's that writing `names` would replace or write through."""
    for name in names:
        if parent := _find_invalid_parent(directory, name):
            return parent
        if name not in owned and (directory / name).exists(follow_symlinks=False):
            return directory / name
    return None


def _find_invalid_parent(directory: Path, name: str) -> Path | None:
    """A file in the position of one of the parents of `name`, or a symbolic link, which may leave `directory`."""
    parents = (directory / parent for parent in Path(name).parents[:-1])
    return next((parent for parent in parents if parent.is_symlink() or parent.is_file()), None)


def _check_conflict(directory: Path, conflict: Path | None) -> None:
    if conflict:
        raise O2PError(
            f"{conflict}: was edited or not written by o2p, and conflicts with the outputs in {directory}; "
            "move it, or set out to another directory"
        )


def check_writable(directory: Path) -> None:
    """Raise `O2PError` unless `directory` is writable or can be created. Creates nothing."""
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists(follow_symlinks=False))
    if not existing.is_dir():
        raise O2PError(f"{directory}: is a file, or lies under one; set out to a directory")
    for path in (existing, directory / "predictions"):
        try:
            if path.is_dir():
                tempfile.TemporaryFile(dir=path).close()
        except OSError as error:
            raise O2PError(f"{path}: is not writable ({error.strerror}); set out to a writable directory") from None


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory` against other o2p processes, on POSIX file systems that have locks."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _read_manifest(directory: Path) -> dict[str, str]:
    """Empty if the manifest is missing or corrupt, so that every file counts as the user's."""
    path = directory / MANIFEST_NAME
    try:
        manifest = json.loads(path.read_bytes())
        if manifest["format"] <= _MANIFEST_FORMAT:
            return {name: digest for name, digest in manifest["files"].items() if _is_contained(name)}
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        return {}
    raise O2PError(f"{path}: has format {manifest['format']}, expected at most {_MANIFEST_FORMAT}; upgrade o2p")


def _write_manifest(directory: Path, digests: Mapping[str, str]) -> None:
    temporary = directory / f"{MANIFEST_NAME}.tmp"  # one writer at a time holds the directory's lock
    temporary.write_text(json.dumps({"format": _MANIFEST_FORMAT, "files": digests}, indent=1, sort_keys=True) + "\n")
    _sync_file(temporary)
    temporary.replace(directory / MANIFEST_NAME)


def _is_contained(name: str) -> bool:
    """Whether `name` is a normalised relative POSIX path, which cannot leave the directory that it is joined to."""
    path = PurePath(name)
    return bool(path.parts) and path.as_posix() == name and not (path.anchor or ".." in path.parts or "\0" in name)


def _create_file(path: Path, content: bytes) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(content)
    return path


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())
