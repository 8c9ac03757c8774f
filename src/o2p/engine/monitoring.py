"""Measurement of a stage's wall time and memory."""

import threading
import time
from contextlib import suppress
from typing import Self

import psutil

_SAMPLING_INTERVAL_SECONDS = 0.2


class ResourceMonitor:
    """Measures a `with` block: wall `seconds`, and `peak_bytes` of resident memory in this process and its children."""

    seconds = 0.0
    peak_bytes = 0

    def __enter__(self) -> Self:
        self._start_time, self._stop_event = time.perf_counter(), threading.Event()
        self._thread = threading.Thread(target=self._sample_memory, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()
        self.seconds = time.perf_counter() - self._start_time

    def _sample_memory(self) -> None:
        main_process = psutil.Process()
        while True:
            with suppress(psutil.Error, MemoryError):
                processes = [main_process, *main_process.children(recursive=True)]
                self.peak_bytes = max(self.peak_bytes, sum(process.memory_info().rss for process in processes))
            if self._stop_event.wait(_SAMPLING_INTERVAL_SECONDS):
                return
