"""Resumable, checksum-verified downloads of public datasets."""

import hashlib
import logging
import shutil
import tarfile
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from o2p.errors import O2PError

_PARTIAL_SUFFIX = ".o2p-download"


class _TransferError(Exception):
    """The server did not deliver the expected bytes."""


def download_file(
    url: str, checksum: str, directory: Path, alternative: str = "set DATA= or data.root= to a local copy"
) -> Path:
    """Download `url` into `directory`, unless the file is there, and return the file's path.

    `checksum` is `md5:HEX` or `sha256:HEX`. An interrupted transfer resumes, in this call or in a later one. The file
    gets its name only after it is verified, and an existing file is never replaced. A network error suggests
    `alternative`.
    """
    from filelock import FileLock  # imported here to keep start-up fast

    path = directory / url.rsplit("/", 1)[1]
    if path.exists():
        if not _has_checksum(path, checksum):
            raise O2PError(f"{path}: does not have the checksum {checksum}; move or delete it to download it again")
        return path
    partial_path = path.with_name(path.name + _PARTIAL_SUFFIX)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{partial_path}.lock"):  # concurrent runs would append to the same partial file
            if not path.exists():
                _download_verified(url, checksum, partial_path)
                partial_path.replace(path)
    except _TransferError as error:
        raise O2PError(f"{error}, or {alternative}") from None
    except OSError as error:
        raise O2PError(f"{path}: cannot be written ({error.strerror}); fix that and run the same command") from None
    return path


def _has_checksum(path: Path, checksum: str) -> bool:
    algorithm, _, expected_digest = checksum.lower().rpartition(":")
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm or "sha256").hexdigest() == expected_digest


def _download_verified(url: str, checksum: str, partial_path: Path) -> None:
    """Complete `partial_path`. If resumed content fails the checksum, download once more from byte 0."""
    if partial_path.exists():
        if not _has_checksum(partial_path, checksum):
            _append_remaining_bytes(url, partial_path)
        if _has_checksum(partial_path, checksum):
            return
        partial_path.unlink()
    _append_remaining_bytes(url, partial_path)
    if not _has_checksum(partial_path, checksum):
        partial_path.unlink()
        raise _TransferError(f"{url}: does not have the checksum {checksum}; retry")


def _append_remaining_bytes(url: str, partial_path: Path) -> None:
    # `http_get` is a plain HTTP client with retries and range requests. It sends no credentials.
    import httpx2
    from huggingface_hub import errors, file_download

    logger = logging.getLogger(file_download.__name__)
    log_level = logger.level
    logger.setLevel(logging.ERROR)  # it logs two lines per retry
    try:
        with partial_path.open("ab") as file:
            file_download.http_get(url, file, resume_size=file.tell(), displayed_filename=partial_path.stem)
    except (httpx2.HTTPError, httpx2.InvalidURL, errors.OfflineModeIsEnabled) as error:
        response = getattr(error, "response", None)
        if response is not None and response.status_code == httpx2.codes.RANGE_NOT_SATISFIABLE:
            return  # no bytes remain
        cause = type(error).__name__ if response is None else f"HTTP {response.status_code}"
        raise _TransferError(f"{url}: cannot be downloaded ({cause}); run the same command to resume") from None
    finally:
        logger.setLevel(log_level)


def install_archives(archives: Iterable[Mapping[str, Any]], inner: str, root: Path, downloads: Path) -> None:
    """Download `archives` into `downloads`, extract them into one tree, and rename its directory `inner` to `root`.

    Each archive has the keys `url`, `checksum` and optionally `nested`, the path of an archive inside it.
    """
    files = [
        (download_file(archive["url"], archive["checksum"], downloads), archive.get("nested")) for archive in archives
    ]
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as staging_directory:  # `root` appears atomically
        for archive_path, nested_path in files:
            _extract_archive(archive_path, staging_directory)
            if nested_path:
                _extract_archive(Path(staging_directory, nested_path), staging_directory)
        if not root.exists():
            Path(staging_directory, inner).rename(root)


def _extract_archive(archive_path: Path, output_directory: str) -> None:
    if archive_path.suffix == ".zip":
        shutil.unpack_archive(archive_path, output_directory)
    else:
        with tarfile.open(archive_path) as tar:
            tar.extractall(output_directory, filter="data")
