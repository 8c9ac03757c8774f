"""Files that appear complete or not at all."""

import os
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

from o2p.errors import O2PError

PARTIAL_SUFFIX = ".o2p-partial"
# Windows cannot replace a file that a reader or a virus scanner has open.
_REPLACE_RETRY_DELAYS = (0.05, 0.2, 0.5, 1.0, 3.0) if sys.platform == "win32" else ()


def write_atomically(path: Path, content: bytes | memoryview | str, sync: bool = True) -> None:
    """Write `content` (UTF-8 if a string) to a temporary file and rename it to `path`, creating parent directories.

    With `sync`, the data is fsynced before the rename, so a power failure leaves the old or the new content. Pass
    False only for a file that is verified when read and can be rebuilt.
    """
    content = content.encode() if isinstance(content, str) else content
    with suppress(OSError):  # saves a rerun one fsync per prediction
        if path.stat().st_size == len(content) and path.read_bytes() == content:
            return
    temporary_path = path.with_name(uuid.uuid4().hex + PARTIAL_SUFFIX)
    try:
        while True:
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_path.write_bytes(content)
            with suppress(FileNotFoundError):  # a concurrent run called remove_partials
                if sync:
                    with temporary_path.open("r+b", buffering=0) as file:
                        os.fsync(file.fileno())
                _replace_file(temporary_path, path)
                return
    except OSError as error:
        raise O2PError(f"{path}: cannot be written ({error.strerror}); fix that and run the same command") from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def _replace_file(source: Path, destination: Path) -> None:
    for delay in _REPLACE_RETRY_DELAYS:
        with suppress(PermissionError):
            source.replace(destination)
            return
        time.sleep(delay)
    source.replace(destination)


def remove_partial_files(directory: Path) -> None:
    """Remove the temporary files that killed runs left in `directory`. A concurrent writer repeats its write."""
    for path in directory.glob("?" * 32 + PARTIAL_SUFFIX):
        with suppress(OSError):
            path.unlink()
