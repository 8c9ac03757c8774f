"""The Numba options that all kernels share, and their checksummed disk cache."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import numba
from numba.core import caching, event

from o2p.errors import O2PError
from o2p.jit.compile_notice import signal_compiling

FASTMATH_FLAGS = ("reassoc", "contract", "nsz", "arcp")
_CHECKSUM_SIZE = 4


class _CompileListener(event.Listener):
    def on_start(self, _: Any) -> None:
        signal_compiling()

    def on_end(self, _: Any) -> None:
        pass


event.register("numba:compile", _CompileListener())  # not sent for a kernel that is loaded from the cache


def _compute_checksum(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(_CHECKSUM_SIZE)


def _has_valid_checksum(path: str) -> bool:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            content = file.read()
    except OSError:
        return False
    payload, checksum = content[:-_CHECKSUM_SIZE], content[-_CHECKSUM_SIZE:]
    return bool(payload) and _compute_checksum(payload) == checksum


class _ChecksummedCacheFile(caching.IndexDataCacheFile):
    """Appends a CRC-32 to each index and data file, and treats a mismatch as a cache miss.

    Catching unpickling errors is insufficient: corrupt machine code unpickles, and then crashes or miscomputes.
    """

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[BytesIO]:
        buffer = BytesIO()
        yield buffer
        with super()._open_for_write(filepath) as file:
            file.write(buffer.getvalue() + _compute_checksum(buffer.getvalue()))  # pickle ignores trailing bytes

    def _load_index(self) -> dict[Any, str]:
        return super()._load_index() if _has_valid_checksum(self._index_path) else {}

    def _load_data(self, name: str) -> Any:
        return super()._load_data(name) if _has_valid_checksum(self._data_path(name)) else None


class _ChecksummedCache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _ChecksummedCacheFile(self.cache_path, self._impl.filename_base, source_stamp)


def _jit_with_cache(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    try:
        dispatcher._cache = _ChecksummedCache(function)  # `cache=True` assigns a `FunctionCache` here
    except RuntimeError:
        raise O2PError(
            "compiled code cannot be cached in the installation or the home directory; "
            "set NUMBA_CACHE_DIR to a writable directory"
        ) from None
    return dispatcher


def jit_fastmath(function: Callable[..., Any]) -> Any:
    """Return `function` compiled on first call: cached on disk, without the GIL, and with `FASTMATH_FLAGS`."""
    return _jit_with_cache(function, fastmath=set(FASTMATH_FLAGS))


def jit_strict(function: Callable[..., Any]) -> Any:
    """Like `jit_fastmath`, without the flags, under which compiled and cached code can round differently."""
    return _jit_with_cache(function)
