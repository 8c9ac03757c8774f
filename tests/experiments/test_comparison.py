from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import bootstrap

import o2p
from o2p.serialization.image_counts import ImageCounts, write_image_counts


@pytest.fixture
def runs(tmp_path):
    """Two runs on 300 images whose difficulty they share, so that pairing narrows the intervals."""
    rng = np.random.default_rng(0)
    unions, quality = rng.integers(100, 1000, (300, 3)), rng.uniform(0.1, 0.8, (300, 3))
    digests, result = rng.integers(2**63, size=(300, 2)).astype(np.uint64), {}
    for name, gain in (("first", 0), ("second", 0.1)):
        counts = np.stack([unions * (quality + gain * rng.random(quality.shape)), unions], axis=1).astype(np.int64)
        result[name] = ImageCounts(list(map(str, range(300))), ("background", "a", "b"), digests, counts)
        write_image_counts(tmp_path / name / "counts.h5", result[name])
    return result


def test_compare_intervals_agree_with_scipy(runs, o2p_command, tmp_path):
    second = runs["second"]
    reversed_run = replace(
        second, image_ids=second.image_ids[::-1], digests=second.digests[::-1], counts=second.counts[::-1]
    )
    write_image_counts(tmp_path / "second/counts.h5", reversed_run)
    o2p_command("compare", "first", "second", "--out", "out")
    table = pd.read_csv(tmp_path / "out/comparison.csv")

    def compute_scores(counts):
        scores = 100 * counts[:, 0].sum(axis=0) / counts[:, 1].sum(axis=0)
        return np.append(scores, scores.mean())

    def compute_difference(first_indices, second_indices):
        return compute_scores(second.counts[second_indices]) - compute_scores(runs["first"].counts[first_indices])

    indices = np.arange(300)
    expected = bootstrap((indices, indices), compute_difference, paired=True, method="percentile", rng=0)
    np.testing.assert_allclose(table["second"], compute_scores(second.counts), atol=1e-3)
    np.testing.assert_allclose(table["second - first low"], expected.confidence_interval.low, atol=0.04)
    np.testing.assert_allclose(table["second - first high"], expected.confidence_interval.high, atol=0.04)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"image_ids": list(map(str, range(1, 301)))}, "different test images"),
        ({"digests": np.zeros((300, 2), np.uint64)}, "different test images or masks"),
        ({"class_names": ("background", "b", "a")}, "has the classes"),
    ],
)
def test_compare_rejects_runs_on_other_data(runs, tmp_path, changes, cause):
    write_image_counts(tmp_path / "second/counts.h5", replace(runs["second"], **changes))
    with pytest.raises(o2p.O2PError, match=cause):
        o2p.compare_runs([tmp_path / "first", tmp_path / "second"])


def test_compare_finds_no_difference_between_run_and_itself(toy):
    frame = o2p.compare_runs([toy.out, toy.out]).frame
    assert frame.iloc[-1, 3] == "+0.0 (0.0, 0.0)"
    assert frame.iloc[-1, 1] == pytest.approx(pd.read_csv(toy.out / "table.csv")["IoU"].iloc[-1], abs=1e-3)
