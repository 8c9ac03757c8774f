"""L2 and power normalization."""

import numpy as np

from o2p.jit.options import jit_strict


def normalize_l2(vectors: np.ndarray) -> np.ndarray:
    """Return (..., d) `vectors` divided by their L2 norms along the last axis. A zero vector stays zero."""
    norms = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None]
    return vectors / np.maximum(norms, np.float32(1e-20))


def normalize_power(vectors: np.ndarray, power: float) -> np.ndarray:
    """Return sign(x) |x|^`power` for each element x of `vectors`, with the same shape and dtype."""
    if power == 0.75:  # two square roots are several times faster than pow
        return _apply_three_quarters_power(vectors.ravel()).reshape(vectors.shape)
    magnitude = np.abs(vectors)
    magnitude **= power
    return np.copysign(magnitude, vectors, out=magnitude)


@jit_strict
def _apply_three_quarters_power(values: np.ndarray) -> np.ndarray:
    out = np.empty_like(values)
    for k in range(len(values)):
        magnitude = abs(values[k])
        out[k] = np.copysign(np.sqrt(magnitude * np.sqrt(magnitude)), values[k])
    return out
