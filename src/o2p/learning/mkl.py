"""l1 multiple kernel learning: the problem and the stopping rule of SimpleMKL (Rakotomamonjy et al., JMLR 2008)."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.linalg
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from o2p.errors import O2PError
from o2p.learning.smo import KernelSum, build_kernel_sum, compute_kernel_products, extract_submatrix, minimise_quadratic

_SUFFICIENT_DECREASE = 1e-4
_STEP_SIZES = 0.5 ** np.arange(12)


class SimpleMKL(ClassifierMixin, BaseEstimator):
    """A two-class SVM on sum(weights[r] * kernels[r]), with the weights learned on the simplex.

    Minimises over the weights J = max over 0 <= alpha <= C, alpha . y = 0, of sum(alpha) - (alpha y)' K (alpha y) / 2,
    until the duality gap is at most `tol` times J. Each step goes to the minimum over the simplex of J's quadratic
    model, with a line search, and each SVM starts from the previous solution.

    Kernels are stacked as (m, n, n), or as (n, n, m), which scikit-learn's cross-validation can split. The test
    kernels use the layout of `fit`.

    Fitted: `weights_` (m,), `dual_coef_` (n,) = alpha y, `intercept_`, `objective_`, `duality_gap_` (relative),
    `n_iter_`, `classes_` and `kernel_axis_` (0 or 2).
    """

    def __init__(self, C: float = 1.0, tol: float = 0.01, max_iter: int = 200) -> None:
        self.C = C
        self.tol = tol
        self.max_iter = max_iter

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = tags.input_tags.three_d_array = True
        tags.input_tags.two_d_array = tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: np.ndarray | None = None) -> Self:
        """Fit to the m symmetric positive semi-definite kernels `X` and the (n,) labels `y`. Return self.

        `X` is (m, n, n), in which case float32 is not copied, or (n, n, m). The (n,) `sample_weight` scales each
        sample's C, so 0 excludes the sample.
        """
        stack, y = _stack_kernels(X), np.asarray(y)
        self.kernel_axis_ = _find_kernel_axis(stack, y)
        kernels = _convert_kernels(stack, self.kernel_axis_)
        penalties = self.C * (np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float))
        if not (self.C > 0 and self.tol > 0 and penalties.shape == y.shape and (penalties >= 0).all()):
            raise O2PError("C and tol must be positive, and sample_weight (n,) and not negative")
        self.classes_ = np.unique(y[penalties > 0])
        if len(self.classes_) != 2:
            raise O2PError(f"SimpleMKL needs two classes in y, not {len(self.classes_)}; fit one model a class")
        signs, kernel_count = np.where(y == self.classes_[1], 1.0, -1.0), len(kernels)
        weights, dual, products = np.full(kernel_count, 1 / kernel_count), np.zeros(len(y)), np.zeros(kernels.shape[:2])
        self.n_iter_ = 0
        # Where the summed kernel is singular, alpha is not unique and the gap may not close. A lower bound on the
        # weights, negligible in the gap, makes it unique.
        weight_floor = min(self.tol, 1) / (4 * kernel_count)
        for min_weight, tolerance in (
            (0, min(self.tol / 20, 1e-3)),
            (weight_floor, max(weight_floor * self.tol, 1e-9)),
        ):
            problem = _Problem(kernels, signs, penalties, min_weight, tolerance)
            iterate = problem.solve_svm(min_weight + (1 - kernel_count * min_weight) * weights, dual, products)
            while (
                iterate.gap > self.tol
                and self.n_iter_ < self.max_iter
                and (next_iterate := problem.take_newton_step(iterate))
            ):
                iterate = next_iterate
                self.n_iter_ += 1
            if iterate.gap <= self.tol or self.n_iter_ >= self.max_iter:
                break
            weights, dual, products = iterate.weights, iterate.dual, iterate.products
        if iterate.gap > self.tol:
            message = f"SimpleMKL stopped at a duality gap of {iterate.gap:.2g} after {self.n_iter_} steps"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.weights_, self.dual_coef_, self.intercept_ = iterate.weights, iterate.dual, iterate.bias
        self.objective_, self.duality_gap_ = iterate.objective, iterate.gap
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the (t,) scores of test kernels `X`, (m, t, n) or (t, n, m) as in `fit`; > 0 means `classes_[1]`."""
        check_is_fitted(self, "weights_")
        stack = _stack_kernels(X)
        kernels = _convert_kernels(stack, self.kernel_axis_)
        kernel_count, sample_count = len(self.weights_), len(self.dual_coef_)
        if kernels.shape[::2] != (kernel_count, sample_count):
            axes = ["test samples", str(sample_count)]
            axes.insert(self.kernel_axis_, str(kernel_count))
            raise O2PError(f"test kernels must have the shape ({', '.join(axes)}), got {stack.shape}")
        return self.weights_ @ (kernels @ self.dual_coef_.astype(kernels.dtype)) + self.intercept_

    def predict(self, X: Any) -> np.ndarray:
        """Return the (t,) class labels of the test kernels `X`, shaped as for `decision_function`."""
        is_positive = self.decision_function(X) > 0
        return self.classes_[is_positive.astype(int)]


def _stack_kernels(kernels: Any) -> np.ndarray:
    try:
        stack = np.asarray(kernels)
    except ValueError:
        shapes = dict.fromkeys(str(np.asarray(kernel, object).shape) for kernel in kernels)
        raise O2PError(f"all kernels must be matrices of one shape, got {' and '.join(shapes)}") from None
    if stack.ndim != 3 or stack.size == 0:
        raise O2PError(f"kernels must be a stack of matrices, got {stack.shape}; for one kernel pass kernel[None]")
    return stack


def _find_kernel_axis(stack: np.ndarray, y: np.ndarray) -> int:
    """Return 0 for the layout (m, n, n) and 2 for (n, n, m). If m = n, symmetry distinguishes them."""
    axes = [axis for axis, shape in ((0, stack.shape[1:]), (2, stack.shape[:2])) if shape == y.shape * 2]
    if not axes:
        raise O2PError(f"kernels must be (m, n, n) or (n, n, m) and y (n,), got {stack.shape} and {y.shape}")
    if len(axes) == 1:
        return axes[0]
    return 2 if _measure_asymmetry(np.moveaxis(stack, 2, 0)) < _measure_asymmetry(stack) else 0


def _measure_asymmetry(kernels: np.ndarray) -> float:
    return max(float(np.abs(np.subtract(kernel, kernel.T, dtype=float)).max()) for kernel in kernels)


def _convert_kernels(stack: np.ndarray, kernel_axis: int) -> np.ndarray:
    """Return `stack` as a finite C-contiguous floating-point array with the kernel axis first."""
    dtype = np.float32 if stack.dtype == np.float32 else np.float64
    kernels = np.ascontiguousarray(np.moveaxis(stack, kernel_axis, 0), dtype)
    # A product detects NaN and infinity in one pass, with no temporary array.
    if not np.isfinite(kernels @ np.ones(kernels.shape[2], kernels.dtype)).all():
        raise O2PError("the kernels contain NaN or infinity")
    return kernels


def _build_indefinite_error(kernels: np.ndarray, indices: np.ndarray) -> O2PError:
    """Return an error that names the kernel with the lowest eigenvalue on the samples at `indices`."""
    eigenvalues = [np.linalg.eigvalsh(kernel[np.ix_(indices, indices)])[0] for kernel in kernels]
    return O2PError(
        f"kernel {np.argmin(eigenvalues)} is not positive semi-definite (eigenvalue {min(eigenvalues):.2g}), as is "
        "usual for a sigmoid kernel; remove it or set its negative eigenvalues to 0"
    )


@dataclass(frozen=True)
class _Iterate:
    """The SVM solution for one vector of kernel weights."""

    weights: np.ndarray
    matrix: KernelSum
    dual: np.ndarray
    bias: float
    products: np.ndarray  # (m, n): each kernel times `dual`

    @property
    def gradient(self) -> np.ndarray:
        return -0.5 * self.products @ self.dual

    @property
    def objective(self) -> float:
        return float(abs(self.dual).sum() + self.weights @ self.gradient)

    @property
    def gap(self) -> float:
        return float(self.weights @ self.gradient - self.gradient.min()) / self.objective


class _Problem:
    def __init__(
        self, kernels: np.ndarray, signs: np.ndarray, penalties: np.ndarray, weight_floor: float, tolerance: float
    ) -> None:
        self.kernels, self.signs, self.weight_floor, self.tolerance = kernels, signs, weight_floor, tolerance
        self.lower_bounds, self.upper_bounds = np.minimum(signs * penalties, 0), np.maximum(signs * penalties, 0)

    def solve_svm(self, weights: np.ndarray, start: np.ndarray, products: np.ndarray) -> _Iterate:
        """Return the iterate at `weights`, from the (n,) duals `start` and their (m, n) kernel `products`."""
        matrix, dual = build_kernel_sum(self.kernels, weights), start.copy()
        bias = minimise_quadratic(
            matrix, dual, weights @ products - self.signs, self.lower_bounds, self.upper_bounds, self.tolerance
        )
        return _Iterate(weights, matrix, dual, bias, compute_kernel_products(self.kernels, dual))

    def take_newton_step(self, iterate: _Iterate) -> _Iterate | None:
        """Return an iterate with a lower objective than `iterate`, or None if the line search fails."""
        target, gradient = iterate.weights.copy(), iterate.gradient
        hessian = build_kernel_sum(self._compute_hessian(iterate)[None], np.ones(1))
        lower_bounds, upper_bounds = np.full_like(target, self.weight_floor), np.ones_like(target)
        minimise_quadratic(hessian, target, gradient.copy(), lower_bounds, upper_bounds, 1e-9 * iterate.objective)
        slope = gradient @ (target - iterate.weights)
        min_decrease = 1e-3 * self.tolerance * iterate.objective
        for step in _STEP_SIZES:
            trial = self.solve_svm((1 - step) * iterate.weights + step * target, iterate.dual, iterate.products)
            if iterate.objective - trial.objective > max(-_SUFFICIENT_DECREASE * step * slope, min_decrease):
                return trial
        return None

    def _compute_hessian(self, iterate: _Iterate) -> np.ndarray:
        """Return the (m, m) Hessian of J, by differentiating the margin conditions of the free support vectors."""
        free_indices = np.flatnonzero((iterate.dual > self.lower_bounds) & (iterate.dual < self.upper_bounds))
        if len(free_indices) < 2:
            return np.zeros((len(self.kernels),) * 2)
        matrix = extract_submatrix(iterate.matrix, free_indices)
        # Repeated samples make the matrix singular, and float32 kernels slightly indefinite.
        matrix[np.diag_indices(len(free_indices))] += 1e-6 * matrix.trace() + 1e-12
        try:
            factor = scipy.linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
        except np.linalg.LinAlgError:
            raise _build_indefinite_error(self.kernels, free_indices) from None
        right_hand_sides = np.column_stack([np.ones(len(free_indices)), iterate.products[:, free_indices].T])
        solved = scipy.linalg.solve_triangular(factor, right_hand_sides, lower=True, check_finite=False)
        gram = solved.T @ solved
        # The first column is the bias, which moves so that alpha . y stays 0.
        return gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:]) / gram[0, 0]
