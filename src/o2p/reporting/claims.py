"""Scores with their uncertainty, and the claim records that are built from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from o2p.evaluation.bootstrap import bootstrap_metric, compute_confidence_interval
from o2p.learning.metrics import compute_macro_average
from o2p.reporting.tables import Interval, format_interval
from o2p.reporting.verdicts import Claim, ClaimKind, Evidence

INTERVAL_NOTE = "Intervals are 95% bootstrap intervals over the test images; those of differences are paired."


@dataclass(frozen=True)
class BootstrapEstimate:
    """A score with its (resamples,) bootstrap samples. Differences are paired if both have the same resamples."""

    value: float
    samples: np.ndarray

    @classmethod
    def from_counts(cls, counts: np.ndarray, score: Callable[[np.ndarray], np.ndarray] = compute_macro_average) -> Self:
        """Return the estimate of `score` from the (images, 2, classes) `counts`."""
        return cls(float(score(counts.sum(axis=0))), bootstrap_metric(counts, score))

    @classmethod
    def average(cls, estimates: Sequence[Self]) -> Self:
        """Return the mean of `estimates` on separate test sets."""
        return cls(
            float(np.mean([one.value for one in estimates])), np.mean([one.samples for one in estimates], axis=0)
        )

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.value - other.value, self.samples - other.samples)

    def format_interval(self, digits: int = 1) -> Interval:
        """Return the 95% interval as a table cell, with `digits` decimals."""
        return format_interval(compute_confidence_interval(self.samples), digits)

    def format_difference(self) -> Interval:
        """Return the signed value followed by its 95% interval."""
        return format_interval(compute_confidence_interval(self.samples), estimate=self.value)


def build_difference_claim(
    text: str, published: float, gain: BootstrapEstimate, evidence: Evidence = Evidence.DIRECT, note: str = ""
) -> dict[str, Any]:
    """Return the record of the claim `text` that one method beats another by `published` points, measured as `gain`."""
    return Claim(text, ClaimKind.DIFFERENCE, (published, published), *_get_figures(gain), evidence, note).to_record()


def build_speedup_claim(
    text: str,
    published: float | tuple[float, float],
    measured: float,
    evidence: Evidence = Evidence.DIRECT,
    note: str = "",
) -> dict[str, Any]:
    """Return the record of the claim `text` of a speed-up. `published` is a ratio of times, or a range of them."""
    bounds = published if isinstance(published, tuple) else (published, published)
    return Claim(text, ClaimKind.SPEEDUP, bounds, *_get_figures(measured), evidence, note).to_record()


def build_bound_claim(
    text: str,
    bounds: tuple[float | None, float | None],
    measured: BootstrapEstimate | float | None,
    evidence: Evidence = Evidence.DIRECT,
    note: str = "",
    unit: str = "",
) -> dict[str, Any]:
    """Return the record of the claim `text` that `measured`, in `unit`, is within the inclusive (min, max) `bounds`.

    A bound of None is open, and a measurement of None is missing.
    """
    return Claim(text, ClaimKind.BOUND, bounds, *_get_figures(measured), evidence, note, unit).to_record()


def _get_figures(measured: BootstrapEstimate | float | None) -> tuple[float | None, tuple[float, float] | None]:
    """The value and its interval as Python floats, with None for what is undefined, since JSON has no NaN."""
    value = measured.value if isinstance(measured, BootstrapEstimate) else measured
    if value is None or not np.isfinite(value):
        return None, None
    interval = compute_confidence_interval(measured.samples) if isinstance(measured, BootstrapEstimate) else None
    return float(value), interval
