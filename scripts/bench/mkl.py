"""`o2p.SimpleMKL` against the textbook loop over scikit-learn's SVC, stopped at the same duality gap.

The kernels are those of `make semantic_mkl` if its caches are there, and generated ones of the same size if not.
"""

import numpy as np
import pandas as pd
from bench.common import time_call
from sklearn.svm import SVC

from o2p.config.loading import load_config
from o2p.errors import O2PError
from o2p.jit.threads import limit_threads
from o2p.learning.mkl import SimpleMKL
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.semantic_pooling.classifiers import SignatureScaler, compute_linear_kernels, read_signatures
from o2p.pipelines.semantic_pooling.plan import plan_semantic_pooling
from o2p.pipelines.semantic_pooling.splits import load_semantic_pooling_data
from o2p.reporting.tables import Table

C, GAP, CLASS = 1.0, 0.01, "horse"


def solve_textbook_mkl(kernels: np.ndarray, y: np.ndarray) -> tuple[float, float, int]:
    """Algorithm 1 of Rakotomamonjy et al., with Armijo's rule. Returns the objective, the gap and the SVMs solved."""
    solved = 0

    def solve_svm(weights: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal solved
        solved += 1
        combined = np.tensordot(weights.astype(kernels.dtype), kernels, 1)
        model, dual = SVC(C=C, kernel="precomputed").fit(combined, y), np.zeros(len(y), kernels.dtype)
        dual[model.support_] = model.dual_coef_[0]
        return float(abs(dual).sum() - 0.5 * dual @ combined @ dual), dual

    weights = np.full(len(kernels), 1 / len(kernels))
    objective, dual = solve_svm(weights)
    while True:
        gradient = -0.5 * (kernels @ dual @ dual).astype(float)
        if (gap := (weights @ gradient - gradient.min()) / objective) <= GAP:
            return objective, gap, solved
        largest = weights.argmax()
        direction = gradient[largest] - gradient
        # Go from one face of the simplex to the next for as long as the objective falls.
        while True:
            direction[largest] = direction[(weights == 0) & (direction < 0)] = 0
            direction[largest] = -direction.sum()
            step = min(-weights[direction < 0] / direction[direction < 0], default=0)
            edge = weights + step * direction
            edge[edge < 1e-12] = 0
            if not step or (trial := solve_svm(edge))[0] >= objective:
                break
            weights, (objective, dual) = edge, trial
            largest = weights.argmax()
        for _ in range(10 if step else 0):
            step /= 2
            if (trial := solve_svm(weights + step * direction))[0] < objective + 1e-4 * step * gradient @ direction:
                weights, (objective, dual) = weights + step * direction, trial
                break


def generate_problem(samples: int = 5011, count: int = 28) -> tuple[np.ndarray, np.ndarray]:
    """Linear kernels of unit rows, each saying less about a rare class than the one before."""
    random = np.random.default_rng(0)
    y = np.where(random.random(samples) < 0.07, 1, -1)
    rows = random.standard_normal((count, samples, 2048), np.float32)
    rows[..., 0] += np.linspace(0.8, 0.2, count)[:, None] * y
    rows[..., :16] *= 4
    return compute_linear_kernels(rows, SignatureScaler.fit(rows, 0)), y


def load_cached_problem(overrides: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """All the training images, the difficult ones as negatives."""
    config = load_config(["experiment=semantic_mkl", *overrides])
    loader = DataLoader.from_config(config, dry_run=True)
    data = load_semantic_pooling_data(loader, config)
    signatures = read_signatures(plan_semantic_pooling(loader.create_graph(), config, data).train_signatures)
    kernels = compute_linear_kernels(signatures, SignatureScaler.fit(signatures, config.mkl.whitening))
    return kernels, np.where(data.train.labels[:, data.class_names.index(CLASS)] > 0, 1, -1)


@limit_threads()
def run_benchmark(overrides: list[str]) -> Table:
    try:
        source, (kernels, y) = f"the class {CLASS}", load_cached_problem(overrides)
    except O2PError:
        source, (kernels, y) = "generated", generate_problem()
    SimpleMKL().fit(kernels[:, :100, :100], np.arange(100) % 2)  # compiles
    ours, model = time_call(SimpleMKL(C, GAP).fit, kernels, y)
    theirs, (objective, gap, solved) = time_call(solve_textbook_mkl, kernels, y)
    rows = [
        ["textbook, over SVC", theirs, objective, gap],
        ["o2p.SimpleMKL", ours, model.objective_, model.duality_gap_],
    ]
    note = (
        f"{theirs / ours:.1f} times faster; the objectives differ by {abs(model.objective_ / objective - 1):.3%}. "
        "The targets are 5 times, within 1%. "
        f"{len(kernels)} kernels of {len(y):,} samples ({source}), C = {C:g}, one thread. The textbook solves "
        f"{solved} SVMs; o2p takes {model.n_iter_} steps."
    )
    frame = pd.DataFrame(rows, columns=["solver", "seconds", "objective", "duality gap"])
    return Table("Multiple kernel learning", frame, [note], "mkl", digits=4)
