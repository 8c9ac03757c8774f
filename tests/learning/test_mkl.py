import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel, sigmoid_kernel
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.svm import SVC

from o2p.errors import O2PError
from o2p.learning.mkl import SimpleMKL


def make_problem(seed, sample_count=30, kernel_count=4, linear=False):
    """One kernel per view. The first view is the most informative, and the last is noise."""
    rng = np.random.default_rng(seed)
    y = np.where(np.arange(sample_count) % 3 == 0, 1, -1)
    views = (
        rng.normal(size=(kernel_count, sample_count, 5)) + np.linspace(0.7, 0, kernel_count)[:, None, None] * y[:, None]
    )
    return np.stack([view @ view.T / 5 if linear else rbf_kernel(view) for view in views]), y


def compute_convex_optimum(kernels, y, C):
    """The dual of l1-MKL, by a general solver: max sum(alpha) - t, with t >= (alpha y)' K (alpha y) / 2 for every K."""
    signed = kernels * np.outer(y, y)
    constraint = {
        "type": "ineq",
        "fun": lambda v: v[-1] - 0.5 * signed @ v[:-1] @ v[:-1],
        "jac": lambda v: np.column_stack([-signed @ v[:-1], np.ones(len(kernels))]),
    }
    solution = minimize(
        lambda v: v[-1] - v[:-1].sum(),
        np.zeros(len(y) + 1),
        jac=lambda v: np.append(-np.ones(len(y)), 1),
        bounds=[(0, C)] * len(y) + [(None, None)],
        constraints=[constraint, {"type": "eq", "fun": lambda v: v[:-1] @ y}],
        method="SLSQP",
        options={"maxiter": 500, "ftol": 1e-8},
    )
    assert solution.success
    return -solution.fun


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("C", [0.1, 1, 30])
@pytest.mark.parametrize("linear", [False, True])
@pytest.mark.filterwarnings("error")
def test_mkl_objective_matches_slsqp(seed, C, linear):
    kernels, y = make_problem(seed, linear=linear)
    model = SimpleMKL(C=C, tol=1e-3).fit(kernels, y)
    assert model.objective_ == pytest.approx(compute_convex_optimum(kernels, y, C), rel=1e-3)
    assert model.duality_gap_ <= 1e-3
    assert model.weights_.min() >= 0
    assert model.weights_.sum() == pytest.approx(1)


@pytest.mark.parametrize("kernel_count", [1, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_mkl_scores_match_libsvm(kernel_count, dtype):
    kernels, y = make_problem(0, sample_count=120, kernel_count=kernel_count)
    train, test = kernels[:, :80, :80].astype(dtype), kernels[:, 80:, :80].astype(dtype)
    model = SimpleMKL(C=2).fit(train, y[:80])
    reference = SVC(C=2, kernel="precomputed", tol=1e-6).fit(np.tensordot(model.weights_, train, 1), y[:80])
    expected = reference.decision_function(np.tensordot(model.weights_, test, 1))
    np.testing.assert_allclose(model.decision_function(test), expected, atol=2e-3)


def test_mkl_selects_informative_kernel_with_string_labels():
    kernels, y = make_problem(1, sample_count=150, kernel_count=2, linear=True)
    names = np.where(y > 0, "dog", "cat")
    model = clone(SimpleMKL(C=0.1)).fit(kernels, names)
    assert model.weights_[0] > 0.8
    assert model.score(kernels, names) > 0.85


def test_mkl_zero_weight_excludes_sample():
    kernels, y = make_problem(2, sample_count=50)
    weighted = SimpleMKL().fit(kernels, np.where(np.arange(50) < 40, y, 0), sample_weight=np.arange(50) < 40)
    subset_model = SimpleMKL().fit(kernels[:, :40, :40], y[:40])
    np.testing.assert_allclose(
        weighted.decision_function(kernels), subset_model.decision_function(kernels[..., :40]), atol=1e-6
    )


@pytest.mark.filterwarnings("error")
def test_mkl_objective_is_invariant_to_duplicates_and_zero_kernel():
    kernels, y = make_problem(3)
    repeated = np.tile(np.concatenate([kernels, kernels[:1], 0 * kernels[:1]]), (1, 2, 2))
    reference = SimpleMKL(C=2, tol=1e-3).fit(kernels, y)
    assert SimpleMKL(tol=1e-3).fit(repeated, np.tile(y, 2)).objective_ == pytest.approx(reference.objective_, rel=1e-3)


def test_mkl_objective_matches_reduced_gradient():
    from bench.mkl import (
        generate_problem,
        solve_textbook_mkl,
    )  # the benchmark imports the experiments, which are slow to load

    kernels, y = generate_problem(samples=200, count=6)
    objective, gap, _ = solve_textbook_mkl(kernels, y)
    assert gap <= 0.01
    assert SimpleMKL().fit(kernels, y).objective_ == pytest.approx(objective, rel=0.01)


def test_mkl_warns_at_max_iter():
    with pytest.warns(ConvergenceWarning, match="duality gap"):
        SimpleMKL(max_iter=0).fit(*make_problem(0))


def test_mkl_rejects_invalid_arguments():
    kernels, y = make_problem(0)
    for call, cause in [
        (lambda: SimpleMKL().fit(kernels[0], y), "stack of matrices"),
        (lambda: SimpleMKL().fit(kernels, y[1:]), r"\(m, n, n\)"),
        (lambda: SimpleMKL().fit(kernels, np.ones(30)), "two classes"),
        (lambda: SimpleMKL().fit(kernels * np.nan, y), "NaN"),
        (lambda: SimpleMKL(C=0).fit(kernels, y), "positive"),
        (lambda: SimpleMKL().fit(kernels, y).decision_function(kernels[1:]), "test kernels"),
        (lambda: SimpleMKL().fit([np.eye(30), np.eye(12)], y), r"\(30, 30\) and \(12, 12\)"),
    ]:
        with pytest.raises(O2PError, match=cause):
            call()


@pytest.mark.parametrize("kernel_count", [3, 20, 30])  # also equal to the size of a training fold, and of the data
def test_mkl_cross_validation_matches_manual_folds(kernel_count):
    kernels, y = make_problem(0, kernel_count=kernel_count)
    stack = np.moveaxis(kernels, 0, -1)
    expected = [
        SimpleMKL().fit(X=kernels[:, train][..., train], y=y[train]).score(X=kernels[:, test][..., train], y=y[test])
        for train, test in StratifiedKFold(3).split(y, y)
    ]
    assert cross_val_score(SimpleMKL(), stack, y, cv=3, error_score="raise").tolist() == expected
    search = GridSearchCV(SimpleMKL(), {"C": [0.1, 10]}, cv=3, scoring="roc_auc", error_score="raise").fit(stack, y)
    reference = SimpleMKL(**search.best_params_).fit(kernels, y)
    np.testing.assert_array_equal(search.decision_function(stack[:7]), reference.decision_function(kernels[:, :7]))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_mkl_fits_or_names_indefinite_kernel():
    messages = []
    for seed in range(20):
        features, y = np.random.default_rng(seed).normal(size=(60, 5)), np.arange(60) % 2
        kernels = np.stack([rbf_kernel(features), sigmoid_kernel(features, gamma=0.1 + seed / 10)])
        try:
            model = SimpleMKL(C=10).fit(kernels, y)
        except O2PError as error:
            messages.append(str(error))
        else:
            assert model.objective_ > 0 and np.isfinite(model.decision_function(kernels)).all()
    assert messages and all("kernel 1 is not positive semi-definite" in message for message in messages)
