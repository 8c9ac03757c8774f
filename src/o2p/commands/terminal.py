"""Keeps a command running when its terminal or pipe closes, and handles SIGTERM like Ctrl-C."""

import errno
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from types import FrameType
from typing import Any, TextIO, cast

_DISCONNECTED_ERRNOS = (errno.EPIPE, errno.EIO, errno.EBADF, errno.EINVAL)  # EINVAL is a broken pipe on Windows


class _TolerantStream:
    """A text stream that discards its output once the reader is gone."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._call_or_discard(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._call_or_discard(self._stream.flush)

    def _call_or_discard(self, method: Callable[..., Any], *args: str) -> None:
        try:
            method(*args)
        except OSError as error:
            if error.errno not in _DISCONNECTED_ERRNOS:
                raise
            with open(os.devnull, "wb") as null:  # noqa: PTH123
                os.dup2(null.fileno(), self._stream.fileno())  # also covers later workers and the flush at exit


@contextmanager
def tolerate_closed_streams() -> Iterator[None]:
    """Within the block, output to a closed or disconnected stdout or stderr is discarded without an error."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:  # otherwise the next file opened would receive this descriptor, and the stream's output
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
    streams = []
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # for names that the terminal cannot encode
        streams.append(cast("TextIO", _TolerantStream(stream)))
    with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
        try:
            yield
        finally:
            for stream in streams:
                stream.flush()


@contextmanager
def handle_signals() -> Iterator[list[int]]:
    """Within the block, ignore SIGHUP and treat SIGTERM as SIGINT. Yields the list of the SIGTERMs received."""
    received: list[int] = []

    def interrupt(number: int, frame: FrameType | None) -> None:
        received.append(number)
        handler = signal.getsignal(signal.SIGINT)  # deferred while a worker pool starts; ignored in a background job
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, interrupt))
            if hasattr(signal, "SIGHUP"):  # workers inherit SIG_IGN
                stack.callback(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, signal.SIG_IGN))
        yield received
