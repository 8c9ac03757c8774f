import json

import numpy as np
import pytest

from o2p.reporting.claims import BootstrapEstimate, build_bound_claim, build_difference_claim, build_speedup_claim
from o2p.reporting.verdicts import Claim, Evidence, Verdict


def make_estimate(value, half_width):
    return BootstrapEstimate(value, np.repeat([value - half_width, value + half_width], 50))


@pytest.mark.parametrize(
    ("measured", "half_width", "expected", "is_inconclusive"),
    [
        (8.0, 1, Verdict.SIZE, False),
        (6.0, 1, Verdict.SIZE, False),
        (10.0, 1, Verdict.SIZE, False),
        (5.9, 3, Verdict.DIRECTION, False),
        (10.1, 3, Verdict.DIRECTION, False),
        (8.0, 8, Verdict.NOT_REPRODUCED, True),
        (0.3, 3, Verdict.NOT_REPRODUCED, False),
        (-8.0, 1, Verdict.NOT_REPRODUCED, False),
        (np.nan, 1, Verdict.NOT_TESTED, False),
    ],
)
def test_difference_claim_needs_a_positive_interval_and_the_published_size(
    measured, half_width, expected, is_inconclusive
):
    claim = build_difference_claim("text", 8.0, make_estimate(measured, half_width))
    assert (claim["verdict"], claim["note"]) == (expected, "Inconclusive." * is_inconclusive)


@pytest.mark.parametrize(
    ("published", "measured", "expected"),
    [
        (1.8, 1.9, Verdict.SIZE),
        (1.8, 1.1, Verdict.DIRECTION),
        (1.25, 1.01, Verdict.DIRECTION),  # the ratios are within 25%, but the effects are not
        (21750.0, 2569.0, Verdict.DIRECTION),
        (1.8, 1.0, Verdict.NOT_REPRODUCED),
        ((1.5, 4.0), 2.0, Verdict.SIZE),
        ((1.5, 4.0), 5.0, Verdict.DIRECTION),
    ],
)
def test_speedup_claim_compares_ratios_less_one(published, measured, expected):
    assert build_speedup_claim("text", published, measured)["verdict"] == expected


@pytest.mark.parametrize(
    ("bounds", "measured", "expected"),
    [
        ((79.2, None), 79.2, ("at least 79.2", Verdict.SIZE)),
        ((79.2, None), make_estimate(78.3, 2), ("at least 79.2", Verdict.NOT_REPRODUCED)),
        ((None, 0), -0.6, ("at most 0.0", Verdict.SIZE)),
        ((-2, 2), 6.0, ("-2.0 to 2.0", Verdict.NOT_REPRODUCED)),
        ((47.6, None), None, ("at least 47.6", Verdict.NOT_TESTED)),
    ],
)
def test_bound_claim_needs_the_value_within_its_bounds(bounds, measured, expected):
    claim = build_bound_claim("text", bounds, measured)
    assert (claim["published"], claim["verdict"]) == expected


@pytest.mark.parametrize(
    ("evidence", "measured", "expected"),
    [
        (Evidence.INDIRECT, 136.0, Verdict.DIRECTION),
        (Evidence.INDIRECT, 0.5, Verdict.NOT_REPRODUCED),
        (Evidence.INVALID, 136.0, Verdict.NOT_TESTED),
    ],
)
def test_claim_without_direct_evidence_is_never_reproduced_in_size(evidence, measured, expected):
    assert build_speedup_claim("text", 136.0, measured, evidence)["verdict"] == expected


def test_claim_record_round_trips_through_strict_json():
    record = build_bound_claim("text", (None, 460.0), make_estimate(np.float32(52), 1), Evidence.INDIRECT, "note", "GB")
    assert Claim.from_record(json.loads(json.dumps(record, allow_nan=False))).to_record() == record
    assert record["measured"] == "52.0 GB (51.0, 53.0)"
