"""Migrates the claims of o2p 0.2, which stored its figures as text and had another rule for verdicts.

The texts in this module are a frozen description of what that release wrote.
"""

import csv
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from o2p.reporting.verdicts import Claim, ClaimKind, Evidence

_APPROXIMATION = "The baseline is our approximation of SVR-SEGM."
_PARTIAL_TIMING = "We time the sums of outer products, and the paper times whole descriptors."
_OVERRIDES: dict[str, dict[str, Any]] = {  # by claim text: what the stored figures do not show
    "O2P beats SVR-SEGM, linear": {"evidence": Evidence.INDIRECT, "note": _APPROXIMATION},
    "O2P beats SVR-SEGM, exp-chi2": {
        "evidence": Evidence.INVALID,
        "note": "This run's baseline had one kernel width for all of its seven histograms.",
    },
    "O2P is faster than exp-chi2 in features": {"evidence": Evidence.INDIRECT, "note": _APPROXIMATION},
    "O2P is faster than exp-chi2 in prediction": {"evidence": Evidence.INDIRECT, "note": "Extrapolated."},
    "O2P is faster than exp-chi2 in learning": {
        "measured": None,
        "note": "This run's time for O2P omits PCA and projection.",
    },
    "Caching speeds pooling up": {"evidence": Evidence.INDIRECT, "note": _PARTIAL_TIMING},
    "Favourable complements speed it up further": {"evidence": Evidence.INDIRECT, "note": _PARTIAL_TIMING},
    "Weights mapped back score alike, with no projection": {
        "published": (None, 0.005),
        "note": "The largest difference in score. The bound is ours, and allows for float16 rows.",
    },
    "An RBF kernel is no better": {"published": (None, 0.0)},
    "Mean IoU on VOC2011 test": {"note": "The test labels are private."},
    "The run fits on one machine's disk": {
        "published": (None, 460.0),
        "unit": "GB",
        "evidence": Evidence.INVALID,
        "note": "Ours is the planner's estimate. The bound is from the README of the authors' software, not the paper.",
    },
}
_ACCURACY_SUFFIX = " reaches its accuracy"


def migrate_claims(record: Mapping[str, Any], directory: Path) -> list[Claim]:
    """Return the claims of a run `record` that has no `figures`, followed by those that its table implies.

    `directory` holds the run's table.csv. If that is missing or edited, only the stored claims are returned.
    """
    claims = list(map(_parse_claim, record["claims"]))
    derive_claims = {"table1": _derive_table1_claims, "table5": _derive_table5_claims}.get(
        record["settings"].get("kind")
    )
    if derive_claims:
        with suppress(OSError, ValueError, LookupError, TypeError, csv.Error):
            rows = list(csv.DictReader((directory / "table.csv").read_text("utf-8").splitlines()))
            claims += list(derive_claims(rows, record["settings"]["published"]))
    return claims


def _parse_numbers(text: str) -> list[float]:
    return [float(match.replace(",", "")) for match in re.findall(r"[+-]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]\d+)?", text)]


def _parse_claim(record: Mapping[str, str]) -> Claim:
    text, published, measured = record["claim"], _parse_numbers(record["published"]), _parse_numbers(record["measured"])
    if record["published"].startswith(("+", "-")):
        kind = ClaimKind.DIFFERENCE
    else:
        kind = ClaimKind.SPEEDUP if record["published"].endswith("x") else ClaimKind.BOUND
    bounds = min(published, default=None), None if kind == ClaimKind.BOUND else max(published)
    interval = (measured[1], measured[2]) if len(measured) == 3 else None
    claim = Claim(text, kind, bounds, measured[0] if measured else None, interval)
    if text.endswith(_ACCURACY_SUFFIX):
        note = "The authors' software reports this measure, so the paper probably does too."
        return replace(claim, text=f"{text}, per image", note=note)
    return replace(claim, **_OVERRIDES.get(text, {}))


def _derive_table1_claims(rows: list[dict[str, str]], published: Mapping[str, Any]) -> Iterator[Claim]:
    accuracies = {(row["method"], row["masks"]): float(row["accuracy"]) for row in rows}
    best = "eSIFT log(2AvgP)"
    yield Claim(
        "Colour and geometry add about the same: geometry only over colour only",
        ClaimKind.BOUND,
        (-2.0, 2.0),
        accuracies[f"{best}, geometry only", "exact"] - accuracies[f"{best}, colour only", "exact"],
        note="The paper gives no figure, so the bound is ours. The cause is not known.",
    )
    exact, snapped = published["accuracy"][best]
    yield Claim(
        f"Superpixel masks cost accuracy: {best}",
        ClaimKind.DIFFERENCE,
        (exact - snapped, exact - snapped),
        accuracies[best, "exact"] - accuracies[best, "superpixels"],
        note="This run stored no interval. Our superpixels are not the paper's: they are learned from VOC's masks.",
    )


def _derive_table5_claims(rows: list[dict[str, str]], published: Mapping[str, Any]) -> Iterator[Claim]:
    accuracies = {row["method"]: row["per class"] for row in rows}
    note = "The usual measure on Caltech101, which applies if the paper follows it and not its software."
    for name, expected in published["o2p"].items():
        text = f"{name}{_ACCURACY_SUFFIX}, per class"
        yield Claim(text, ClaimKind.BOUND, (expected, None), float(accuracies[name]), note=note)
