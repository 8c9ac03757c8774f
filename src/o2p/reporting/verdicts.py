"""A published claim as numbers, and the one rule that gives its verdict."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

SIZE_TOLERANCE = 0.25  # relative to the published effect

RULE = f"""\
A claim is a difference in points, a speed-up or a bound. The effect of a difference is its value, and that of a
speed-up is its ratio less 1. The direction of a difference holds if its whole interval is above 0, and that of a
speed-up if its ratio is above 1. The first line that applies gives the verdict.

1. **Not tested:** there is no measurement, or it is an estimate, is on data that is not comparable, or is known to be
   faulty.
2. **Not reproduced:** the direction does not hold, or the measured value is outside the bound. If the interval also
   includes the published value or bound, the note says that the result is inconclusive.
3. **Reproduced in direction only:** the effect is more than {SIZE_TOLERANCE:.0%} above or below the published effect,
   or the evidence is indirect: it is extrapolated, covers only part of what was published, or rests on our
   approximation of a baseline.
4. **Reproduced in size:** otherwise.
"""


class Verdict(StrEnum):
    SIZE = "reproduced in size"
    DIRECTION = "reproduced in direction only"
    NOT_REPRODUCED = "not reproduced"
    NOT_TESTED = "not tested"


class ClaimKind(StrEnum):
    """The values are stored in run.json."""

    DIFFERENCE = "difference"
    SPEEDUP = "speedup"
    BOUND = "bound"


class Evidence(StrEnum):
    """How a measurement bears on its claim, as `RULE` defines. The values are stored in run.json."""

    DIRECT = "direct"
    INDIRECT = "indirect"
    INVALID = "invalid"


@dataclass(frozen=True)
class Claim:
    """A published statement with our measurement of it."""

    text: str
    kind: ClaimKind
    published: tuple[float | None, float | None]  # an inclusive range, unbounded where None
    measured: float | None
    interval: tuple[float, float] | None = None  # the 95% interval of `measured`
    evidence: Evidence = Evidence.DIRECT
    note: str = ""
    unit: str = ""

    def compute_verdict(self) -> Verdict:
        """Return the verdict by `RULE`."""
        if self.measured is None or self.evidence == Evidence.INVALID:
            return Verdict.NOT_TESTED
        if self.kind == ClaimKind.BOUND:
            holds = has_size = self._overlaps_published(self.measured, self.measured)
        else:
            is_speedup = self.kind == ClaimKind.SPEEDUP
            origin = float(is_speedup)
            holds = self.measured > 1 if is_speedup else self.interval is not None and self.interval[0] > 0
            effect = self.measured - origin
            has_size = self._overlaps_published(
                origin + effect / (1 + SIZE_TOLERANCE), origin + effect / (1 - SIZE_TOLERANCE)
            )
        if not holds:
            return Verdict.NOT_REPRODUCED
        return Verdict.SIZE if has_size and self.evidence == Evidence.DIRECT else Verdict.DIRECTION

    def format_cells(self) -> dict[str, str]:
        """Return the texts `claim`, `published`, `measured`, `verdict` and `note` of a row in the results index."""
        verdict, note = self.compute_verdict(), self.note
        measured = "" if self.measured is None else self._format_value(self.measured)
        if self.interval:
            measured += f" ({self.interval[0]:.1f}, {self.interval[1]:.1f})"
            if verdict == Verdict.NOT_REPRODUCED and self._overlaps_published(*self.interval):
                note = f"Inconclusive. {note}".strip()
        published = self._format_published()
        return {"claim": self.text, "published": published, "measured": measured, "verdict": str(verdict), "note": note}

    def to_record(self) -> dict[str, Any]:
        """Return an entry of run.json's `claims`: `format_cells`, and the `figures` that they are computed from."""
        figures = {
            "kind": str(self.kind),
            "published": list(self.published),
            "measured": self.measured,
            "interval": self.interval and list(self.interval),
            "evidence": str(self.evidence),
            "note": self.note,
            "unit": self.unit,
        }
        return {**self.format_cells(), "figures": figures}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Return the claim of a `record` from `to_record`. Its stored verdict is ignored."""
        figures = record["figures"]
        return cls(
            record["claim"],
            ClaimKind(figures["kind"]),
            tuple(figures["published"]),
            figures["measured"],
            figures["interval"] and tuple(figures["interval"]),
            Evidence(figures["evidence"]),
            figures["note"],
            figures["unit"],
        )

    def _overlaps_published(self, low: float, high: float) -> bool:
        minimum, maximum = self.published
        return (minimum is None or high >= minimum) and (maximum is None or low <= maximum)

    def _format_published(self) -> str:
        bounds = [self._format_value(bound) for bound in dict.fromkeys(self.published) if bound is not None]
        prefix = "at most " if self.published[0] is None else "at least " if self.published[1] is None else ""
        return prefix + " to ".join(bounds)

    def _format_value(self, value: float) -> str:
        if self.kind == ClaimKind.DIFFERENCE:
            return f"{value:+.1f}"
        if self.kind == ClaimKind.SPEEDUP:
            return f"{value:,.0f}x" if value >= 100 else f"{value:.1f}x"
        return f"{value:{'.1g' if 0 < abs(value) < 0.05 else '.1f'}} {self.unit}".strip()
