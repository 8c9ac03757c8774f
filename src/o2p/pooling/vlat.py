"""Vectors of locally aggregated tensors (Picard and Gosselin, ICIP 2011) over arbitrary regions."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from o2p.pooling.moments import compute_region_outer_sums
from o2p.pooling.normalisation import normalize_l2, normalize_power

# The weight of first-order sums relative to the second-order ones, in standard deviations of the word.
_FIRST_ORDER_WEIGHT = 3.0


@dataclass(frozen=True)
class VLATCodebook:
    """Word k maps a descriptor to z = (x - means[k]) @ axes[k], whose training covariance is diag(variances[k])."""

    means: np.ndarray  # (words, d)
    axes: np.ndarray  # (words, d, r)
    variances: np.ndarray  # (words, r)

    def assign_words(self, descriptors: np.ndarray) -> np.ndarray:
        """Return the (n,) index of the nearest mean, in Euclidean distance, of each of the (n, d) `descriptors`."""
        scores = descriptors @ self.means.T
        scores -= 0.5 * (self.means**2).sum(axis=1)
        return scores.argmax(axis=1)


def compute_vlat_blocks(
    codebook: VLATCodebook, descriptors: np.ndarray, superpixel_ids: np.ndarray, members: np.ndarray
) -> np.ndarray:
    """Return each word's block of each region's VLAT, as (words, regions, r (r + 3) / 2) float32.

    A block is the upper triangle of the sum of v v^T - E[v v^T] over the word's descriptors in the region, without its
    last entry, where v is z (see `codebook`) followed by a constant. It contains the sums of z z^T - T and of z, after
    signed-square-root and L2 normalization. `descriptors` is (n, d) float32, `superpixel_ids` is (n,) and `members` is
    (regions, superpixels) bool.
    """
    word_count, _, direction_count = codebook.axes.shape
    word_ids = codebook.assign_words(descriptors)
    order = np.argsort(word_ids.astype(np.min_scalar_type(word_count)), kind="stable")
    bounds = np.searchsorted(word_ids[order], np.arange(word_count + 1))
    rows, columns = (index[:-1] for index in np.triu_indices(direction_count + 1))
    diagonal, first_order = np.flatnonzero(rows == columns), np.flatnonzero(columns == direction_count)
    blocks = np.zeros((word_count, len(members), len(rows)), np.float32)
    for word, (start, stop) in enumerate(pairwise(bounds)):
        if start == stop:
            continue
        indices, variances = order[start:stop], codebook.variances[word]
        centred = descriptors.take(indices, axis=0)
        centred -= codebook.means[word]
        values = np.ones((len(indices), direction_count + 1), np.float32)
        np.matmul(centred, codebook.axes[word], out=values[:, :-1])
        sums = compute_region_outer_sums(values, superpixel_ids[indices], members)
        block, counts = sums[:, :-1], sums[:, -1:]
        block[:, diagonal] -= counts * variances
        block[:, first_order] *= _FIRST_ORDER_WEIGHT * np.sqrt(variances.mean())
        blocks[word] = normalize_l2(normalize_power(block, 0.5))
    return blocks


def compress_vlat_blocks(blocks: np.ndarray, bases: np.ndarray) -> np.ndarray:
    """Return (regions, words * dims) L2-normalized signatures, which are zero for empty regions.

    Each word's (regions, size) `blocks` are projected on its (size, dims) `bases`.
    """
    return normalize_l2(np.hstack(list(blocks @ bases)))
