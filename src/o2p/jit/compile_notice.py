"""Prints one notice per command when Numba compiles, in the command's process or in any worker's.

The process that first creates a named shared memory block prints it: that creation is atomic on every platform.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_FLAG_VARIABLE = "O2P_COMPILE_FLAG"  # the block's name, which workers inherit
_NOTICE = "o2p: compiling for this machine, which can take a minute; later runs reuse the result"
_open_flags: list[object] = []  # Windows deletes a block with its last handle


def signal_compiling() -> None:
    """Print the notice, unless it is disabled or one of the command's processes has printed it."""
    if name := os.environ.get(_FLAG_VARIABLE):
        from multiprocessing.shared_memory import SharedMemory

        with suppress(OSError):  # the block exists, or stderr is closed
            _open_flags.append(SharedMemory(name, create=True, size=1, track=False))
            print("\n" * sys.stderr.isatty() + _NOTICE, file=sys.stderr, flush=True)  # below a progress bar


@contextmanager
def enable_compile_notice() -> Iterator[None]:
    """Enable the notice within the block, for this process and those that it starts."""
    name = os.environ[_FLAG_VARIABLE] = f"o2p-{os.urandom(8).hex()}"
    try:
        yield
    finally:
        from multiprocessing.shared_memory import SharedMemory

        os.environ.pop(_FLAG_VARIABLE, None)
        _open_flags.clear()
        with suppress(OSError, ValueError):  # nothing was compiled
            SharedMemory(name, track=False).unlink()
