import numpy as np
import pytest
import sklearn.svm
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from o2p import LinearSVR, O2PError
from o2p.jit.float16 import convert_to_float32
from o2p.jit.int8 import quantize_rows
from o2p.learning.coordinate_descent import Solver
from o2p.learning.mining import mine_hard_negatives


def make_problem(seed=0, rows=600, dims=70, mean_value=0.25):
    """Like pooled descriptors: a large mean, and targets that are mostly near zero."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, dims)) / dims**0.5
    return (0.4 * x + mean_value).astype(np.float32), np.clip(x @ rng.normal(size=(dims, 3)) - 1, 0, 1).astype(
        np.float32
    )


def compute_objective(weights, x, y, C=3, epsilon=0.25):
    loss = np.maximum(np.abs(x.astype(float) @ weights.T - y) - epsilon, 0) ** 2
    return 0.5 * (weights**2).sum(axis=1) + C * loss.sum(axis=0)


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@given(
    seed=st.integers(0, 99),
    rows=st.sampled_from([3, 40, 300]),
    dims=st.sampled_from([5, 64, 130]),
    mean_value=st.sampled_from([0, 0.25]),
    C=st.sampled_from([0.1, 3, 30]),
    epsilon=st.sampled_from([0, 0.25]),
)
def test_svr_objective_matches_liblinear(seed, rows, dims, mean_value, C, epsilon):
    x, y = make_problem(seed, rows, dims, mean_value)
    oracle = sklearn.svm.LinearSVR(
        C=C, epsilon=epsilon, loss="squared_epsilon_insensitive", fit_intercept=False, dual=False, tol=1e-9
    )
    expected = compute_objective(np.array([oracle.fit(x, column).coef_ for column in y.T]), x, y, C, epsilon)
    actual = compute_objective(LinearSVR(C=C, epsilon=epsilon).fit(x, y).coef_, x, y, C, epsilon)
    np.testing.assert_allclose(actual, expected, rtol=0.01, atol=1e-6)


def test_svr_is_invariant_to_threads_and_dtype():
    x, y = make_problem()
    x_float16 = x.astype(np.float16)
    np.testing.assert_array_equal(convert_to_float32(x_float16), x_float16.astype(np.float32))
    np.testing.assert_array_equal(LinearSVR(n_jobs=2).fit(x_float16, y).coef_, LinearSVR().fit(x_float16, y).coef_)
    np.testing.assert_allclose(
        LinearSVR().fit(x_float16, y).coef_, LinearSVR().fit(convert_to_float32(x_float16), y).coef_, atol=1e-3
    )


def test_svr_follows_sklearn_conventions():
    x, y = make_problem()
    model = clone(LinearSVR(C=2)).fit(x.tolist(), y[:, 0])
    assert model.get_params()["C"] == 2 and model.coef_.shape == (70,) and model.predict(x).shape == (600,)
    np.testing.assert_allclose(model.dual_coef_ @ x, model.coef_, atol=0.02)
    with pytest.warns(ConvergenceWarning):
        LinearSVR(max_iter=1).fit(x, y)
    with pytest.raises(ValueError, match="C =="):
        LinearSVR(C=0).fit(x, y)
    x[7, 3] = np.nan
    with pytest.raises(ValueError, match="row 7"):
        LinearSVR().fit(x, y)


def test_svr_warm_start_converges_in_fewer_sweeps():
    x, y = make_problem()
    cold, warm = LinearSVR().fit(x, y), LinearSVR(warm_start=True).fit(x[:-5], y[:-5]).fit(x, y)
    assert warm.n_iter_ < cold.n_iter_
    np.testing.assert_allclose(compute_objective(warm.coef_, x, y), compute_objective(cold.coef_, x, y), rtol=0.01)


def split_blocks(x, y, block_count):
    return list(zip(*(np.split(array, block_count) for array in (*quantize_rows(x), y)), strict=True))


@pytest.mark.parametrize(("chunks", "capacity", "warm"), [(4, 4000, True), (4, 4000, False), (1, 2200, True)])
def test_mining_objective_matches_batch_training(chunks, capacity, warm):
    x, y = make_problem(rows=3000)
    blocks = split_blocks(x, y, 60)
    mined = mine_hard_negatives(blocks[:1], [blocks[1 + n :: chunks] for n in range(chunks)], Solver(), capacity, warm)
    assert len(mined.solve_seconds) > 1 and mined.support_vector_count < capacity
    np.testing.assert_allclose(
        compute_objective(mined.weights, x, y), compute_objective(LinearSVR().fit(x, y).coef_, x, y), rtol=0.02
    )


def test_mining_evicts_support_vectors_that_exceed_capacity():
    x, y = make_problem(rows=3000)
    blocks = split_blocks(x, y, 60)
    unbounded = mine_hard_negatives([], [blocks], Solver(), 6000)
    bounded = mine_hard_negatives([], [blocks], Solver(), int(0.9 * unbounded.support_vector_count))
    assert bounded.support_vector_count < unbounded.support_vector_count
    expected = compute_objective(unbounded.weights, x, y)
    np.testing.assert_allclose(compute_objective(bounded.weights, x, y), expected, rtol=0.05)


def test_mining_rejects_positives_that_exceed_capacity():
    with pytest.raises(O2PError, match=r"compute\.memory"):
        mine_hard_negatives(split_blocks(*make_problem(rows=3000), 60), [], Solver(), 200)


@pytest.mark.parametrize(("feature_count", "target_count"), [(20, 3), (70, 2), (70, 1)])
def test_svr_warm_start_refits_on_another_shape(feature_count, target_count):
    x, y = make_problem(rows=100)
    model = LinearSVR(warm_start=True).fit(X=x, y=y)
    x, y = x[:, :feature_count], y[:, :target_count]
    np.testing.assert_array_equal(model.fit(X=x, y=y).coef_, LinearSVR().fit(x, y).coef_)


def test_mining_continues_unconverged_solver_or_raises():
    x, y = make_problem()
    reference = LinearSVR().fit(x, y)
    mined = mine_hard_negatives([], [split_blocks(x, y, 1)], Solver(max_sweeps=reference.n_iter_ // 2), 700)
    expected = compute_objective(reference.coef_, x, y)
    np.testing.assert_allclose(compute_objective(mined.weights, x, y), expected, rtol=0.01)
    with pytest.raises(O2PError, match=r"did not converge in 20 sweeps.*train\.tolerance"):
        mine_hard_negatives([], [split_blocks(x, y, 1)], Solver(tolerance=1e-9, max_sweeps=2), 700)
