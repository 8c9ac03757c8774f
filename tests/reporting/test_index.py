"""The results index. tests/stored/results-0.2 holds the claims and index that o2p 0.2 wrote; never regenerate it."""

import json
from pathlib import Path

import pytest

from o2p.io.legacy_outputs import read_run_record
from o2p.reporting.claims import build_speedup_claim
from o2p.reporting.index import read_claims, render_index, update_index
from o2p.reporting.verdicts import RULE, Verdict

REPOSITORY = Path(__file__).parents[2]
LEGACY_RESULTS = REPOSITORY / "tests/stored/results-0.2"


def read_claim_cells(directory):
    return [claim.format_cells() for claim in read_claims(read_run_record(directory), directory)]


@pytest.mark.parametrize(
    ("experiment", "prefix", "published", "measured", "verdict"),
    [
        ("table1", "Enrichment helps", "+9.7", "+11.3 (7.0, 16.0)", Verdict.SIZE),
        ("table1", "Average beats max, first", "+17.3", "+11.7 (6.3, 17.5)", Verdict.DIRECTION),
        ("table1", "Power normalisation", "+1.5", "+1.8 (-1.4, 5.0)", Verdict.NOT_REPRODUCED),
        ("table1", "Colour and geometry", "-2.0 to 2.0", "6.0", Verdict.NOT_REPRODUCED),
        ("table1", "Superpixel masks", "+7.8", "+0.3", Verdict.NOT_REPRODUCED),
        ("table2", "O2P beats SVR-SEGM, exp-chi2", "+7.0", "+11.4 (6.5, 17.1)", Verdict.NOT_TESTED),
        ("table3", "O2P is faster than exp-chi2 in features", "1.8x", "1.1x", Verdict.DIRECTION),
        ("table3", "O2P is faster than exp-chi2 in prediction", "21,750x", "2,569x", Verdict.DIRECTION),
        ("table3", "O2P is faster than exp-chi2 in learning", "136x", "", Verdict.NOT_TESTED),
        ("table4-checks", "Mean IoU", "at least 47.6", "", Verdict.NOT_TESTED),
        ("table4-checks", "The run fits", "at most 460.0 GB", "52.0 GB", Verdict.NOT_TESTED),
        ("table5", "SIFT-O2P reaches its accuracy, per image", "at least 79.2", "79.4 (78.3, 80.4)", Verdict.SIZE),
        ("table5", "SIFT-O2P reaches its accuracy, per class", "at least 79.2", "78.3", Verdict.NOT_REPRODUCED),
        ("table5", "An RBF kernel", "at most 0.0", "-0.6 (-0.9, -0.3)", Verdict.SIZE),
        ("ablations", "A warm start", "1.5x to 4.0x", "2.0x", Verdict.SIZE),
        ("ablations", "Weights mapped back", "at most 0.005", "0.0003", Verdict.SIZE),
    ],
)
def test_migration_judges_stored_figures_by_the_rule(experiment, prefix, published, measured, verdict):
    (cells,) = [cells for cells in read_claim_cells(LEGACY_RESULTS / experiment) if cells["claim"].startswith(prefix)]
    assert (cells["published"], cells["measured"], cells["verdict"]) == (published, measured, verdict)


@pytest.mark.parametrize("table", [None, b"", b"method\nSIFT-O2P\n", b"\xff"])
def test_migration_keeps_stored_claims_without_a_readable_table(tmp_path, table):
    (LEGACY_RESULTS / "table5/run.json").copy_into(tmp_path)
    if table is not None:
        (tmp_path / "table.csv").write_bytes(table)
    assert read_claim_cells(tmp_path) == read_claim_cells(LEGACY_RESULTS / "table5")[:4]


def test_update_index_replaces_a_legacy_index_and_keeps_every_claim(tmp_path):
    results = LEGACY_RESULTS.copy_into(tmp_path)
    with update_index(results):
        pass
    index = (results / "README.md").read_text()
    assert index.count(RULE) == 1 and "| yes " not in index
    for path in LEGACY_RESULTS.glob("*/run.json"):
        assert all(claim["claim"] in index for claim in json.loads(path.read_bytes())["claims"])
        assert (results / path.relative_to(LEGACY_RESULTS)).read_bytes() == path.read_bytes()


def test_read_claims_recomputes_a_stored_verdict(tmp_path):
    record = {"claims": [build_speedup_claim("text", 1.8, 1.1) | {"verdict": Verdict.SIZE}]}
    assert [claim.compute_verdict() for claim in read_claims(record, tmp_path)] == [Verdict.DIRECTION]


def test_committed_index_matches_the_committed_runs():
    expected = render_index(REPOSITORY / "results").decode()
    assert (REPOSITORY / "results/README.md").read_text("utf-8") == expected, "run scripts/update_results_index.py"
