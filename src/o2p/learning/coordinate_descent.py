"""Dual coordinate descent for L2-loss support vector regression, many targets at once.

For each target it minimises |w|^2 / 2 + C sum max(0, |y - w.x| - epsilon)^2, with w = sum beta_i x_i (Ho and Lin,
JMLR 2012; LIBLINEAR's solver 12, and its stopping rule). A row is fetched from memory once for all the targets for
which it is active. Rows may be float32, float16, or int8 with a scale each.

Log-pooled rows have 98% of their energy along one direction u, which makes unmodified coordinate steps very small.
So w may differ from sum beta_i x_i by a lag along u: it receives only a fraction of each step's u component, and the
lag decays after every sweep. This is the method of multipliers on that one coordinate. It has the same optimum, and
needs a tenth of the sweeps.
"""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from o2p.errors import O2PError
from o2p.jit.float16 import convert_to_float32, get_kernel_view
from o2p.jit.options import jit_strict
from o2p.jit.simd import load_vector, make_zero_vector, reduce_sum, store_vector
from o2p.jit.threads import limit_threads

ACTIVE_MARGIN = 0.9  # a row is active if its absolute error exceeds this fraction of epsilon
_VECTOR_WIDTH = 64
_BLOCK_SIZE = 256  # rows per matrix product in the convergence check
_DOMINANT_CURVATURE_FRACTION = 0.1  # curvature along u, relative to the residual curvature


class SolverState(NamedTuple):
    """The variables that `Solver.minimise_objective` starts from and updates in place."""

    duals: np.ndarray  # (n, k) float32
    weights: np.ndarray  # (k, d) float32
    active: np.ndarray  # (n, k) bool: the active set, outside the epsilon tube or near its boundary

    @classmethod
    def create_zero_state(cls, row_count: int, target_count: int, dims: int) -> SolverState:
        """Return the state for `row_count` rows of `dims` features and `target_count` targets: zero, all active."""
        return cls(
            np.zeros((row_count, target_count), np.float32),
            np.zeros((target_count, dims), np.float32),
            np.ones((row_count, target_count), bool),
        )


class _Problem(NamedTuple):
    rows: np.ndarray
    scales: np.ndarray
    targets: np.ndarray
    projections: np.ndarray  # each row's component along u
    curvatures: np.ndarray
    lag_fraction: float  # the fraction of a step along u that is added to the lag
    ridge: float
    epsilon: float


@dataclass(frozen=True)
class Solver:
    """The hyperparameters of the objective and of its stopping rule; `seed` determines the row order."""

    C: float = 3.0
    epsilon: float = 0.25
    tolerance: float = 0.01
    max_sweeps: int = 2000
    seed: int = 0

    def minimise_objective(
        self,
        rows: np.ndarray,
        targets: np.ndarray,
        state: SolverState,
        threads: int = 1,
        scales: np.ndarray | None = None,
    ) -> int:
        """Minimise the module's objective, updating `state` in place. Return the maximum sweep count of any target.

        `rows` (n, d) and `targets` (n, k) float32 are C-contiguous. Each row is multiplied by its entry of the (n,)
        float32 `scales`, if given. A count below `max_sweeps` means convergence. The result does not depend on
        `threads`.
        """
        duals, weights, active = state
        scales = np.ones(len(rows), np.float32) if scales is None else scales
        problem, direction = self._build_problem(rows, scales, targets)
        # Relative to the violation at w = 0, so that warm and cold starts have the same stopping criterion.
        thresholds = self.tolerance * np.maximum(np.abs(targets) - self.epsilon, 0).sum(axis=0, dtype=np.float64)
        duals[:, thresholds == 0], weights[thresholds == 0] = 0, 0
        initial_projections, weights[:] = weights @ direction, 0
        _add_rows(problem.rows, scales, duals, weights)
        lags, stop_event = (weights @ direction - initial_projections).astype(np.float64), threading.Event()

        def run_sweeps(pending: np.ndarray, first_sweep: int) -> int:
            """Sweep the active rows until the `pending` targets converge on them; return the sweep count."""
            rng, sweep_active = np.random.default_rng([self.seed, first_sweep]), active & pending
            for sweep in range(first_sweep, self.max_sweeps):
                if not pending.any() or stop_event.is_set():
                    return sweep
                violations = np.zeros(len(thresholds))
                _run_sweep(problem, duals, weights, lags, sweep_active, rng.permutation(len(rows)), violations)
                # With no support vector, no gradient corrects an overshoot along u.
                lags[pending] *= problem.lag_fraction * (np.count_nonzero(duals, axis=0)[pending] > 0)
                pending &= (violations > 0.5 * thresholds) | (
                    np.abs(lags) > self.tolerance * np.linalg.norm(weights, axis=1)
                )
                sweep_active &= pending
            return self.max_sweeps

        def compute_violations(start: int) -> np.ndarray:
            """Return the (k,) optimality violations of the block at row `start`, and update its active set."""
            block = slice(start, start + _BLOCK_SIZE)
            errors = (
                convert_to_float32(rows[block]) @ weights.T * scales[block, None]
                - np.outer(problem.projections[block], lags)
                - targets[block]
            )
            signs = np.sign(duals[block])
            active[block] = (signs != 0) | (np.abs(errors) > ACTIVE_MARGIN * self.epsilon)
            gradients = np.abs(errors + problem.ridge * duals[block] + signs * self.epsilon)
            return np.maximum(gradients - (signs == 0) * self.epsilon, 0).sum(axis=0)

        sweep_count, unconverged, thread_indices = 0, thresholds > 0, np.arange(len(thresholds)) % threads
        with limit_threads(), ThreadPoolExecutor(threads) as pool, ExitStack() as exit_stack:
            exit_stack.callback(stop_event.set)  # otherwise KeyboardInterrupt would wait for the threads to converge
            while unconverged.any() and sweep_count < self.max_sweeps:
                sweep_count = max(
                    pool.map(
                        run_sweeps,
                        [unconverged & (thread_indices == n) for n in range(threads)],
                        [sweep_count] * threads,
                    )
                )
                unconverged &= sum(pool.map(compute_violations, range(0, len(rows), _BLOCK_SIZE))) > thresholds
        weights -= np.outer(lags, direction).astype(np.float32)
        return sweep_count

    def _build_problem(self, rows: np.ndarray, scales: np.ndarray, targets: np.ndarray) -> tuple[_Problem, np.ndarray]:
        sample = slice(None, None, len(rows) // 256 + 1)
        direction = np.nan_to_num(convert_to_float32(rows[sample]) * scales[sample, None]).mean(axis=0, keepdims=True)
        direction /= max(np.linalg.norm(direction), 1e-20)
        row_view, ridge = get_kernel_view(rows), 0.5 / self.C
        norms, projections = np.empty((2, len(rows)))
        _compute_row_statistics(row_view, direction, norms, projections)
        norms, projections = norms * scales**2, projections * scales
        if not np.isfinite(norms).all():
            raise O2PError(f"row {np.argmin(np.isfinite(norms))} of X holds NaN or infinity")
        residual_curvatures = np.maximum(norms - projections**2, 1e-5 * norms) + ridge  # float32 rounding
        # With few rows the lag decays slowly, so the fraction is larger.
        curvature_fraction = max(_DOMINANT_CURVATURE_FRACTION, 10 / max(len(rows), 1))
        step_fraction = min(1.0, curvature_fraction * residual_curvatures.mean() / max((projections**2).mean(), 1e-20))
        curvatures = residual_curvatures + step_fraction * projections**2
        problem = _Problem(
            row_view, scales, targets, projections, curvatures, 1 - step_fraction, ridge, float(self.epsilon)
        )
        return problem, direction[0]


@jit_strict
def _compute_dot(rows: np.ndarray, i: int, weights: np.ndarray, j: int) -> float:
    dims = rows.shape[1]
    vectorized_dims, row_offset, weight_offset = dims - dims % _VECTOR_WIDTH, i * dims, j * dims
    sums, tail_sum = make_zero_vector(_VECTOR_WIDTH), np.float32(0)
    for k in range(0, vectorized_dims, _VECTOR_WIDTH):
        sums = sums + load_vector(rows, row_offset + k, _VECTOR_WIDTH) * load_vector(
            weights, weight_offset + k, _VECTOR_WIDTH
        )
    for k in range(vectorized_dims, dims):
        tail_sum += reduce_sum(load_vector(rows, row_offset + k, 1) * load_vector(weights, weight_offset + k, 1))
    return reduce_sum(sums) + tail_sum


@jit_strict
def _add_row(rows: np.ndarray, i: int, factor: float, weights: np.ndarray, j: int) -> None:
    dims = rows.shape[1]
    vectorized_dims, row_offset, weight_offset = dims - dims % _VECTOR_WIDTH, i * dims, j * dims
    for k in range(0, vectorized_dims, _VECTOR_WIDTH):
        store_vector(
            weights,
            weight_offset + k,
            load_vector(weights, weight_offset + k, _VECTOR_WIDTH)
            + load_vector(rows, row_offset + k, _VECTOR_WIDTH) * factor,
        )
    for k in range(vectorized_dims, dims):
        store_vector(
            weights,
            weight_offset + k,
            load_vector(weights, weight_offset + k, 1) + load_vector(rows, row_offset + k, 1) * factor,
        )


@jit_strict
def _add_rows(rows: np.ndarray, scales: np.ndarray, duals: np.ndarray, weights: np.ndarray) -> None:
    for i in range(len(rows)):
        for target in range(len(weights)):
            if duals[i, target] != 0:
                _add_row(rows, i, duals[i, target] * scales[i], weights, target)


@jit_strict
def _compute_row_statistics(
    rows: np.ndarray, direction: np.ndarray, norms: np.ndarray, projections: np.ndarray
) -> None:
    for i in range(len(rows)):
        norms[i], projections[i] = _compute_dot(rows, i, rows, i), _compute_dot(rows, i, direction, np.int64(0))


@jit_strict
def _run_sweep(
    problem: _Problem,
    duals: np.ndarray,
    weights: np.ndarray,
    lags: np.ndarray,
    active: np.ndarray,
    order: np.ndarray,
    violations: np.ndarray,
) -> None:
    rows, scales, targets, projections, curvatures, lag_fraction, ridge, epsilon = problem
    for i in order:
        for target in range(len(weights)):
            if not active[i, target]:
                continue
            dual, curvature = duals[i, target], curvatures[i]
            gradient = (
                _compute_dot(rows, i, weights, target) * scales[i]
                - lags[target] * projections[i]
                - targets[i, target]
                + ridge * dual
            )
            if dual == 0 and abs(gradient) <= epsilon:
                # A row far inside the tube is inactive until the next convergence check.
                active[i, target] = abs(gradient) > ACTIVE_MARGIN * epsilon
                continue
            violations[target] += (
                abs(gradient) - epsilon if dual == 0 else abs(gradient + (epsilon if dual > 0 else -epsilon))
            )
            unconstrained = dual - gradient / curvature
            duals[i, target] = max(unconstrained - epsilon / curvature, 0) + min(unconstrained + epsilon / curvature, 0)
            change = duals[i, target] - dual
            lags[target] += lag_fraction * change * projections[i]
            _add_row(rows, i, change * scales[i], weights, target)
