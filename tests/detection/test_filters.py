import numpy as np
import pytest
from scipy.signal import correlate

from o2p.detection.filters import FilterBank


@pytest.mark.parametrize(("seed", "size", "tile"), [(0, (6, 6), (21, 21)), (1, (3, 8), (5, 11)), (2, (1, 1), (3, 3))])
def test_filter_bank_matches_scipy(seed, size, tile):
    rng = np.random.default_rng(seed)
    maps = [rng.normal(size=(*rng.integers(1, 40, 2), 4)).astype(np.float32) for _ in range(6)]
    groups = [rng.normal(size=(count, *size, 4)) for count in (3, 5, 1)]
    for group, responses in zip(groups, FilterBank(groups, tile).correlate_maps(maps), strict=True):
        for index, features in enumerate(maps):
            expected = np.dstack([correlate(features, weights, method="fft")[..., 3] for weights in group])
            np.testing.assert_allclose(responses.get_map_responses(index), expected, atol=1e-4)
