"""Directory traversal for datasets: each directory is visited once, and an unreadable one is an error."""

import os
from collections import deque
from collections.abc import Collection, Sequence
from pathlib import Path

from o2p.errors import O2PError
from o2p.io.output_filter import exclude_outputs

_SYSTEM_DIRECTORIES = ("__MACOSX", "lost+found")
# Python represents each byte of a file name that is not valid UTF-8 as a lone surrogate.
_SURROGATE_TO_LATIN1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


def decode_file_name(name: str) -> str:
    """Return `name` as encodable text, reading bytes that are not valid UTF-8 as Latin-1."""
    return name.translate(_SURROGATE_TO_LATIN1)


def scan_directory(directory: Path) -> list[os.DirEntry[str]]:
    """Return the entries of `directory` that are not hidden, sorted by name."""
    try:
        with os.scandir(directory) as entries:
            visible = [entry for entry in entries if entry.name[0] != "." and entry.name not in _SYSTEM_DIRECTORIES]
    except OSError as error:
        raise O2PError(f"{directory}: cannot be listed ({error.strerror}); make it a readable directory") from None
    return sorted(visible, key=lambda entry: entry.name)


def walk_directories(
    root: Path, excluded: Collection[Path] = (), max_depth: int | None = None, keep_outputs: bool = False
) -> dict[Path, list[Path]]:
    """Return the files of `root` and of each subdirectory down to `max_depth` levels, by directory.

    Subdirectories in `excluded`, symbolic links to an ancestor and, unless `keep_outputs`, o2p's outputs are skipped.
    A directory with several paths is listed once, under a path without links if there is one.
    """
    real_root = root.resolve()
    visited = {path.resolve() for path in excluded} - {real_root} | {*real_root.parents}
    visited |= {parent.resolve() for parent in Path(os.path.normpath(root.absolute())).parents} - {real_root}
    files: dict[Path, list[Path]] = {}
    pending = deque([(root, 0)])
    while pending:
        directory, depth = pending.popleft()
        real_directory = directory.resolve()
        if real_directory in visited:
            continue
        visited.add(real_directory)
        paths = [directory / entry.name for entry in scan_directory(directory)]
        files[directory] = []
        for path in paths if keep_outputs else exclude_outputs(paths):
            if not path.is_dir():
                files[directory].append(path)
            elif depth == max_depth:
                continue
            elif not path.is_symlink():
                pending.appendleft((path, depth + 1))
            elif not real_directory.is_relative_to(path.resolve()):
                pending.append((path, depth + 1))
    return files


def find_files(
    root: Path,
    suffixes: Sequence[str],
    excluded: Collection[Path] = (),
    max_depth: int | None = None,
    keep_outputs: bool = False,
) -> list[Path]:
    """Return the sorted files of `walk_directories` whose lowercase extension is in `suffixes`."""
    directories = walk_directories(root, excluded, max_depth, keep_outputs)
    return sorted(path for paths in directories.values() for path in paths if path.suffix.lower() in suffixes)
