"""Progress bars and messages on stderr. A missing or closed stderr never fails a run."""

import logging
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

from o2p.io.output_directory import encode_text

_STREAM_ERRORS = (AttributeError, OSError, ValueError)  # sys.stderr is None, a broken pipe, or closed
_logger = logging.getLogger(__name__)
_is_silenced = ContextVar("is_silenced", default=False)


class _SafeStderr:
    def write(self, text: str) -> None:
        if not _is_silenced.get():
            with suppress(*_STREAM_ERRORS):
                sys.stderr.write(text)

    def flush(self) -> None:
        with suppress(*_STREAM_ERRORS):
            sys.stderr.flush()

    def isatty(self) -> bool:
        with suppress(*_STREAM_ERRORS):
            return sys.stderr.isatty()
        return False

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


class _ProgressBar(tqdm):
    monitor_interval = 0  # no monitor thread; with miniters=1 it has nothing to adjust


# tqdm's default lock starts multiprocessing's resource tracker, which imports modules from the current directory.
_ProgressBar.set_lock(threading.RLock())
_stderr: Any = _SafeStderr()


@contextmanager
def silence_console() -> Iterator[None]:
    """Discard this thread's messages and progress bars within the context."""
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


def print_message(text: str) -> None:
    """Write the line `text` to stderr, if it is writable, and to the log."""
    _logger.info("%s", encode_text(text).decode())  # handlers fail on the surrogates of a non-UTF-8 file name
    _stderr.write(f"{text}\n")


def create_progress_bar(name: str, total: int, items: Iterable[Any] | None = None) -> tqdm:
    """Return a progress bar labelled `name` over `total` jobs, which iterates over `items` if given.

    It is updated rarely in a log file, and a nested bar is cleared when it completes.
    """
    _logger.info("%s: starting %d jobs", name, total)
    is_terminal = _stderr.isatty()
    return _ProgressBar(
        items,
        name,
        total,
        leave=None,
        file=_stderr,
        unit="job",
        dynamic_ncols=is_terminal,
        miniters=1,
        mininterval=0.2 if is_terminal else 30,
    )
