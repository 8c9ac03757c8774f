"""Gradient-boosted trees: fitted by scikit-learn, stored and evaluated as arrays."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.special import expit, logit
from threadpoolctl import threadpool_limits

from o2p.jit.options import jit_fastmath

_DEPTH = 6
_SPLIT_COUNT = 2**_DEPTH - 1
_BATCH_SIZE = 64


@dataclass(frozen=True, eq=False)
class BoostedTrees:
    """Complete binary trees in breadth-first order. The output is the sum of one leaf from each."""

    features: np.ndarray  # (trees, 63) uint8
    thresholds: np.ndarray  # (trees, 63) float32; a larger value goes right
    leaves: np.ndarray  # (trees, 64) float32

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, weights: np.ndarray, tree_count: int, seed: int) -> Self:
        """Fit `tree_count` trees to (n, k) `x`, (n,) `y` and (n,) sample `weights`; `seed` sets feature subsampling.

        The output is the logit of a boolean `y`, or the log of the mean of a non-negative `y` (Poisson loss).
        """
        from sklearn import ensemble  # a slow import that prediction does not need

        model = cls(
            np.zeros((tree_count, _SPLIT_COUNT), np.uint8),
            np.full((tree_count, _SPLIT_COUNT), np.inf, np.float32),
            np.zeros((tree_count, _SPLIT_COUNT + 1), np.float32),
        )
        if len(np.unique(y)) < 2:
            model.leaves[0] = logit((y.sum() + 1) / (len(y) + 2))
            return model
        if y.dtype == bool:
            make_estimator = partial(ensemble.HistGradientBoostingClassifier, max_features=0.3)
        else:
            make_estimator = partial(
                ensemble.HistGradientBoostingRegressor, "poisson", learning_rate=0.05, max_features=0.15
            )
        estimator = make_estimator(
            max_iter=tree_count,
            max_depth=_DEPTH,
            min_samples_leaf=int(np.clip(len(y) // 500, 5, 100)),
            l2_regularization=10,
            max_bins=63,
            early_stopping=False,
            random_state=seed,
        )
        with threadpool_limits(1):  # makes sums independent of the core count
            estimator.fit(x, y, weights / weights.mean())
        for tree_index, (predictor,) in enumerate(estimator._predictors):  # scikit-learn has no public API for these
            model._copy_tree(tree_index, predictor.nodes)
        model.leaves[0] += estimator._baseline_prediction.item()
        return model

    def _copy_tree(self, tree_index: int, nodes: np.ndarray) -> None:
        level = nodes[:1]
        for depth in range(_DEPTH):
            slots, is_leaf = slice(2**depth - 1, 2 ** (depth + 1) - 1), level["is_leaf"] > 0
            self.features[tree_index, slots] = level["feature_idx"]
            self.thresholds[tree_index, slots] = np.where(is_leaf, np.inf, level["num_threshold"])
            children = nodes[np.column_stack([level["left"], level["right"]])]
            children[is_leaf] = level[is_leaf, None]  # a shallow leaf is replicated down to `_DEPTH`
            level = children.ravel()
        self.leaves[tree_index] = level["value"]

    @classmethod
    def average_models(cls, models: list[Self]) -> Self:
        """Return one ensemble whose output is the mean output of `models`."""
        return cls(
            np.vstack([model.features for model in models]),
            np.vstack([model.thresholds for model in models]),
            np.vstack([model.leaves for model in models]) / np.float32(len(models)),
        )

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Return the (n,) float32 sums of leaves for (n, k) `x`."""
        out = np.zeros(len(x), np.float32)
        _accumulate_leaves(np.ascontiguousarray(x, np.float32), self.features, self.thresholds, self.leaves, out)
        return out

    def predict_probability(self, x: np.ndarray) -> np.ndarray:
        """Return the (n,) sigmoid of `predict(x)`."""
        return expit(self.predict(x))


@jit_fastmath
def _accumulate_leaves(
    x: np.ndarray, features: np.ndarray, thresholds: np.ndarray, leaves: np.ndarray, out: np.ndarray
) -> None:
    # A batch of rows stays in the cache while all trees are evaluated.
    for start in range(0, len(x), _BATCH_SIZE):
        rows, sums = x[start : start + _BATCH_SIZE], out[start : start + _BATCH_SIZE]
        for tree in range(len(leaves)):
            feature, threshold, leaf = features[tree], thresholds[tree], leaves[tree]
            for row in range(len(rows)):
                node = np.uint64(0)
                for _ in range(_DEPTH):
                    node = node + node + np.uint64(1) + np.uint64(rows[row, feature[node]] > threshold[node])
                sums[row] += leaf[node - np.uint64(_SPLIT_COUNT)]
