"""The dual solver as a scikit-learn estimator."""

import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, check_scalar, validate_data

from o2p.learning.coordinate_descent import Solver, SolverState


class LinearSVR(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Minimise |w|^2 / 2 + C sum max(0, |y - w.x| - epsilon)^2 for each column y of Y. There is no bias.

    X is dense (rows, dims), converted to float32 unless it is float16. Y is (rows, targets) or (rows,).
    After `fit`, `coef_` is (targets, dims) and `dual_coef_` is (targets, rows), without the first axis for a 1-D Y.
    With `warm_start`, a later `fit` starts from those dual variables, and from zero for rows added at the end.
    If the number of features or targets differs, it starts from zero.
    """

    coef_: np.ndarray
    dual_coef_: np.ndarray

    def __init__(
        self,
        C: float = 3.0,
        epsilon: float = 0.25,
        tol: float = 0.01,
        max_iter: int = 2000,
        warm_start: bool = False,
        random_state: int | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.epsilon = epsilon
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to `X` (rows, dims) and `y` (rows,) or (rows, targets), as in Ho and Lin, JMLR 2012. Return self."""
        for name in ("C", "tol"):
            check_scalar(getattr(self, name), name, Real, min_val=0, include_boundaries="neither")
        check_scalar(self.epsilon, "epsilon", Real, min_val=0)
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        # The solver finds NaN from the row norms, which saves a pass over X.
        X, y = validate_data(
            self, X, y, dtype=[np.float32, np.float16], order="C", multi_output=True, ensure_all_finite=False
        )
        targets = np.array(y.reshape(len(y), -1), np.float32, order="C")
        duals, weights, _ = state = SolverState.create_zero_state(len(X), targets.shape[1], X.shape[1])
        if self.warm_start and hasattr(self, "coef_") and np.atleast_2d(self.coef_).shape == weights.shape:
            previous_duals = np.atleast_2d(self.dual_coef_).T[: len(X)]
            duals[: len(previous_duals)] = previous_duals
            weights[:] = self.coef_
        seed = int(np.random.default_rng(self.random_state).integers(2**31))
        solver = Solver(self.C, self.epsilon, self.tol, self.max_iter, seed)
        self.n_iter_ = max(1, solver.minimise_objective(X, targets, state, effective_n_jobs(self.n_jobs)))
        if self.n_iter_ == self.max_iter:
            warnings.warn("LinearSVR did not converge; scale X or raise max_iter", ConvergenceWarning, stacklevel=2)
        self.coef_, self.dual_coef_ = (weights, duals.T) if y.ndim == 2 else (weights[0], duals[:, 0])
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return `X @ coef_.T` for `X` (rows, dims): (rows,) or (rows, targets), like the `y` of `fit`."""
        check_is_fitted(self)
        return validate_data(self, X, dtype=[np.float64, np.float32], reset=False) @ self.coef_.T
