"""One thread in BLAS, OpenMP and OpenCV: the matrices here are small, and parallelism is across images."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import cv2
import scipy.linalg  # noqa: F401  (Numba multiplies with SciPy's BLAS, which must be loaded to be limited)
from threadpoolctl import ThreadpoolController

_get_controller = cache(ThreadpoolController)

if sys.platform == "darwin":
    # threadpoolctl cannot limit Accelerate, which reads this variable on first use. Workers inherit it.
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")


@contextmanager
def limit_threads() -> Iterator[None]:
    """Limit BLAS, OpenMP and OpenCV to one thread in this block."""
    previous_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with _get_controller().limit(limits=1):
            yield
    finally:
        cv2.setNumThreads(previous_thread_count)
