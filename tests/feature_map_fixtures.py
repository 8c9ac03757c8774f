"""Random substitutes for DINOv2's feature maps."""

import numpy as np

from o2p.descriptors.feature_maps import FeatureMaps


def make_random_maps(rng, grid=(5, 7)):
    planes = (rng.normal(0, 0.1, (*grid, depth)).astype(np.float32) for depth in (384, 128, 3))
    return FeatureMaps(*planes, rng.normal(size=384).astype(np.float32))
