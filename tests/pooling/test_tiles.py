import os
import subprocess
import sys

import numpy as np
import pytest

from o2p.pooling.logarithm import compute_packed_logarithms
from o2p.pooling.moments import compute_outer_mean
from o2p.pooling.tiles import TILE_SIDE


@pytest.mark.parametrize("shape", [(1, 1), (3, 16), (64, 17), (65, 73), (300, 128), (300, 143)])
def test_tiled_products_handle_partial_tiles(shape):
    x = np.random.default_rng(0).normal(size=shape) / 8
    mean = x.T @ x / len(x)
    np.testing.assert_allclose(compute_outer_mean(x), mean, atol=1e-7)
    values, vectors = np.linalg.eigh(mean)
    expected = (vectors * np.log(values + 0.001)) @ vectors.T
    np.testing.assert_allclose(
        compute_packed_logarithms(mean[None])[0], expected[np.triu_indices(len(mean))], atol=5e-3
    )


def check_generic_tiles():
    assert TILE_SIDE == 8
    test_tiled_products_handle_partial_tiles((70, 143))


def test_tiled_products_support_generic_cpu():
    code = f"import runpy; runpy.run_path({__file__!r})['check_generic_tiles']()"
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True)
