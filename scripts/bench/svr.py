"""`o2p.LinearSVR` against scikit-learn's LIBLINEAR, on real descriptors."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import sklearn.svm
from bench.common import load_training_rows, time_call

import o2p
from o2p.reporting.tables import Table

ROW_COUNT, DIMS, THREAD_COUNT, TARGET = 20_000, 9_500, 2, 20.0


def _fit_liblinear(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    def fit_column(column: np.ndarray) -> np.ndarray:
        model = sklearn.svm.LinearSVR(
            C=3, epsilon=0.25, loss="squared_epsilon_insensitive", fit_intercept=False, dual=True, tol=0.01
        )
        return model.fit(x, column).coef_

    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        return np.array(list(pool.map(fit_column, y.T)))


def run_benchmark(overrides: list[str]) -> Table:
    x, y = load_training_rows(overrides, ROW_COUNT)
    x = x[:, :DIMS].copy()
    x_float64 = x.astype(np.float64)  # LIBLINEAR's type, converted outside its time

    def compute_objective(weights: np.ndarray) -> np.ndarray:
        return 0.5 * (weights**2).sum(axis=1) + 3 * (np.maximum(np.abs(x_float64 @ weights.T - y) - 0.25, 0) ** 2).sum(
            axis=0
        )

    o2p.LinearSVR().fit(x[:50], y[:50])  # compiles
    ours, model = time_call(o2p.LinearSVR(n_jobs=THREAD_COUNT).fit, x, y)
    theirs, weights = time_call(_fit_liblinear, x_float64, y)
    excess = (compute_objective(model.coef_) / np.maximum(compute_objective(weights), 1e-12) - 1).max()
    frame = pd.DataFrame(
        [[f"{y.shape[1]} classes, {len(x):,} x {x.shape[1]:,}", ours, theirs, theirs / ours, TARGET]],
        columns=["problem", "o2p, s", "LIBLINEAR, s", "ratio", "target"],
    )
    note = (
        f"The eSIFT-F rows of proposals, with {THREAD_COUNT} threads and a tolerance of 0.01 on both sides. In the "
        f"worst class, our objective differs from LIBLINEAR's by {excess:+.2%}; the target is within 1%."
    )
    return Table("Support vector regression", frame, [note], digits=2)
