"""A linear probe: multinomial logistic regression on samples that each contain several classes' pixels."""

import itertools

import numpy as np
from scipy.optimize import minimize

from o2p.learning.metrics import compute_macro_average, compute_overlap_counts

_PENALTIES, _BALANCES = (0.1, 0.03, 0.01, 0.003), (0.0, 0.25, 0.5)
_BLOCK_SIZE = 1024  # rows that stay in the cache between the two products


def fit_probe(
    features: np.ndarray,
    counts: np.ndarray,
    penalty: float,
    initial_weights: np.ndarray | None = None,
    max_iterations: int = 200,
) -> np.ndarray:
    """Return (classes, d) float32 weights that minimise the mean cross-entropy + `penalty` |weights|^2 / 2.

    `features` is (n, d) float32 and `counts` (n, classes) float32, each sample's weight for each class. L-BFGS runs
    from `initial_weights`, or zero, for at most `max_iterations`. It converges fast if the columns of `features` are
    uncorrelated; a constant column acts as a bias.
    """
    counts = counts / counts.sum()
    totals = counts.sum(axis=1)
    # The variables are scaled by an estimate of the curvature: class fraction times column mean square.
    curvatures = (
        0.1 * np.outer(counts.sum(axis=0) + 1e-3, np.mean(features[:: len(features) // 5000 + 1] ** 2, axis=0))
        + penalty
    )
    scales = curvatures**-0.5

    def compute_loss(variables: np.ndarray) -> tuple[float, np.ndarray]:
        weights = variables.reshape(scales.shape) * scales
        value, gradient, float32_weights = (
            penalty * (weights**2).sum() / 2,
            penalty * weights,
            weights.astype(np.float32),
        )
        for offset in range(0, len(features), _BLOCK_SIZE):
            block = slice(offset, offset + _BLOCK_SIZE)
            logits, block_targets = float32_weights @ features[block].T, counts[block].T
            logits -= logits.max(axis=0)
            exp_logits = np.exp(np.maximum(logits, -40))
            normalisers = exp_logits.sum(axis=0)
            value += float(totals[block] @ np.log(normalisers) - np.vdot(block_targets, logits))
            gradient += (exp_logits * (totals[block] / normalisers) - block_targets) @ features[block]
        return value, (gradient * scales).ravel()

    initial_variables = np.zeros(scales.size) if initial_weights is None else (initial_weights / scales).ravel()
    solution = minimize(
        compute_loss, initial_variables, jac=True, method="L-BFGS-B", options={"maxiter": max_iterations, "ftol": 1e-5}
    )
    return (solution.x.reshape(scales.shape) * scales).astype(np.float32)


def fit_tuned_probes(
    features: np.ndarray, counts: np.ndarray, image_indices: np.ndarray, fold_count: int
) -> tuple[np.ndarray, float, float]:
    """Return (fold_count + 1, classes, d) weights, and the penalty and balance with the best two-fold mean IoU.

    `features` and `counts` are as in `fit_probe`, and `image_indices` (n,) gives each sample's image. Probe k is
    trained without the images whose index is k modulo `fold_count`, and the last probe on all of them. A class's weight
    is its pixel count to the power of -balance.
    """

    def fit_subset(
        train_mask: np.ndarray, penalty: float, balance: float, initial_weights: np.ndarray | None
    ) -> np.ndarray:
        return fit_probe(
            features[train_mask],
            counts[train_mask] * np.maximum(counts[train_mask].sum(axis=0), 1) ** -balance,
            penalty,
            initial_weights,
        )

    confusions: dict[tuple[float, float], np.ndarray] = {}
    for train_mask in (image_indices % 2 == 0, image_indices % 2 == 1):
        weights = None
        for hyperparameters in itertools.product(_PENALTIES, _BALANCES):
            weights = fit_subset(train_mask, *hyperparameters, weights)
            predictions = np.eye(counts.shape[1])[(features @ weights.T).argmax(axis=1)[~train_mask]]
            confusions[hyperparameters] = confusions.get(hyperparameters, 0) + counts[~train_mask].T @ predictions
    best = max(
        confusions,
        key=lambda hyperparameters: float(compute_macro_average(compute_overlap_counts(confusions[hyperparameters]))),
    )
    # No warm start: initial weights fitted on other folds would leak the held-out images.
    return np.stack(
        [fit_subset(image_indices % fold_count != fold, *best, None) for fold in range(fold_count + 1)]
    ), *best
