"""Hard-negative mining: support vector regression on more rows than memory holds."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from o2p.errors import O2PError
from o2p.learning.coordinate_descent import ACTIVE_MARGIN, Solver, SolverState

Block = tuple[np.ndarray, np.ndarray, np.ndarray]  # int8 rows (n, dims), their scales (n,) and their targets (n, k)

_MAX_RETAINED_FRACTION = 0.85  # of the capacity; with more, nearly every block would trigger a solve
_MAX_SOLVER_CALLS = 10  # per solve; each continues from the previous one


@dataclass(frozen=True)
class MiningResult:
    """The regressors and statistics that `mine_hard_negatives` returns."""

    weights: np.ndarray  # (k, dims) float32
    support_vector_count: int  # rows with a non-zero dual variable for some target
    solve_seconds: list[float]  # the duration of each solve, in seconds


def mine_hard_negatives(
    positives: Iterable[Block],
    chunks: Iterable[Iterable[Block]],
    solver: Solver,
    capacity: int,
    warm_start: bool = True,
    threads: int = 1,
) -> MiningResult:
    """Train on `positives` and the first of `chunks`, then on the support vectors and each later chunk's hard rows.

    A row is hard if its error exceeds `solver.epsilon` for some target (Felzenszwalb et al., PAMI 2010). The working
    set holds at most `capacity` rows; a chunk that overflows it is split. All targets share it, so a row is
    retained while it is a positive or a support vector of any target. If those nearly fill it, the support vectors with
    the smallest dual variables are evicted. With `warm_start`, each solve starts from the previous dual variables. The
    result does not depend on `threads`.

    Raises `O2PError` if the positives and one block exceed `capacity`, or the solver does not converge.
    """
    working_set = _WorkingSet(solver, capacity, warm_start, threads)
    for block in positives:
        working_set.append_rows(*block)
        working_set.positive_count = working_set.row_count
    for chunk in chunks:
        for rows, scales, targets in chunk:
            if working_set.row_count + len(rows) > capacity:
                working_set.solve_and_prune()
            if working_set.solve_seconds:
                errors = np.abs(rows.astype(np.float32) @ working_set.state.weights.T * scales[:, None] - targets)
                is_hard = (errors > solver.epsilon).any(axis=1)
                is_active = errors[is_hard] > ACTIVE_MARGIN * solver.epsilon
                working_set.append_rows(rows[is_hard], scales[is_hard], targets[is_hard], is_active)
            else:
                working_set.append_rows(rows, scales, targets)
        working_set.solve_and_prune()
    return MiningResult(working_set.state.weights, working_set.support_vector_count, working_set.solve_seconds)


class _WorkingSet:
    def __init__(self, solver: Solver, capacity: int, warm_start: bool, threads: int) -> None:
        self.solver, self.capacity, self.warm_start, self.threads = solver, capacity, warm_start, threads
        self.row_count = self.positive_count = self.support_vector_count = 0
        self.solve_seconds: list[float] = []

    def append_rows(
        self, rows: np.ndarray, scales: np.ndarray, targets: np.ndarray, active: np.ndarray | bool = True
    ) -> None:
        """Add a `Block` and its (n, k) `active` flags, with zero dual variables."""
        if not hasattr(self, "rows"):
            self.rows = np.empty((self.capacity, rows.shape[1]), np.int8)  # pages are allocated lazily
            self.scales = np.empty(self.capacity, np.float32)
            self.targets = np.empty((self.capacity, targets.shape[1]), np.float32)
            self.state = SolverState.create_zero_state(self.capacity, targets.shape[1], rows.shape[1])
        indices = slice(self.row_count, self.row_count + len(rows))
        if indices.stop > self.capacity:
            raise O2PError(f"compute.memory holds {self.capacity:,} rows, too few for the positive examples; raise it")
        self.rows[indices], self.scales[indices], self.targets[indices] = rows, scales, targets
        self.state.duals[indices], self.state.active[indices] = 0, active
        self.row_count = indices.stop

    def solve_and_prune(self) -> None:
        """Solve to convergence, then remove the rows that are neither positives nor support vectors."""
        start = time.perf_counter()
        duals, weights, active = self.state
        rows, scales, targets, duals, active = (
            array[: self.row_count] for array in (self.rows, self.scales, self.targets, duals, active)
        )
        if not self.warm_start:
            duals[:], weights[:], active[:] = 0, 0, True
        for _ in range(_MAX_SOLVER_CALLS):
            sweep_count = self.solver.minimise_objective(
                rows, targets, SolverState(duals, weights, active), self.threads, scales
            )
            if sweep_count < self.solver.max_sweeps:
                break
        else:
            raise O2PError(
                f"the SVR solver did not converge in {_MAX_SOLVER_CALLS * self.solver.max_sweeps:,} sweeps with "
                f"train.C={self.solver.C:g} and train.tolerance={self.solver.tolerance:g}; "
                "lower train.C or raise train.tolerance"
            )
        self.solve_seconds.append(time.perf_counter() - start)
        priorities = np.linalg.norm(duals, axis=1)
        self.support_vector_count = int(np.count_nonzero(priorities))
        priorities[: self.positive_count] = np.inf
        max_count = self.positive_count + int(_MAX_RETAINED_FRACTION * (self.capacity - self.positive_count))
        is_retained = priorities > 0
        is_retained[np.argsort(-priorities, kind="stable")[max_count:]] = False
        self.row_count = int(is_retained.sum())
        destinations = np.flatnonzero(~is_retained[: self.row_count])
        sources = self.row_count + np.flatnonzero(is_retained[self.row_count :])
        for array in (scales, targets, duals, active):
            array[destinations] = array[sources]
        for destination, source in zip(destinations, sources, strict=True):  # avoids a large temporary array
            rows[destination] = rows[source]
