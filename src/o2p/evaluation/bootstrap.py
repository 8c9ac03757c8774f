"""Bootstrap intervals over test images."""

from collections.abc import Callable

import numpy as np

from o2p.learning.metrics import compute_macro_average

_RESAMPLE_COUNT = 2000


def bootstrap_metric(
    counts: np.ndarray, metric: Callable[[np.ndarray], np.ndarray] = compute_macro_average
) -> np.ndarray:
    """Return `metric` on 2,000 bootstrap resamples of the images of (images, 2, classes) `counts`, along axis 0.

    The resamples depend only on the image count, so the difference of two results on the same images is paired.
    """
    multiplicities = np.random.default_rng(0).multinomial(
        len(counts), np.full(len(counts), 1 / len(counts)), _RESAMPLE_COUNT
    )
    return metric(np.tensordot(multiplicities.astype(np.float64), counts, 1))


def compute_confidence_interval(samples: np.ndarray) -> tuple[float, float]:
    """Return the 2.5th and 97.5th percentiles of the finite (n,) bootstrap `samples`; NaN if there are none."""
    defined = samples[np.isfinite(samples)]
    low, high = np.percentile(defined, [2.5, 97.5]) if len(defined) else (np.nan, np.nan)
    return float(low), float(high)
