import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from o2p.proposals.boosted_trees import BoostedTrees
from o2p.proposals.graph import BORDER_COLUMNS, COLOUR_COLUMNS, merge_regions
from o2p.proposals.graph_cuts import find_seed_components, solve_parametric_cuts
from o2p.proposals.watershed import build_watershed_graph


@given(st.integers(0, 999))
def test_parametric_cuts_match_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.random((8, 8)) * (rng.random((8, 8)) < 0.4), 1)
    weights, unaries, sizes, biases = (
        upper + upper.T,
        rng.normal(size=(2, 8)),
        rng.random(8),
        np.sort(rng.normal(size=(2, 4))),
    )
    subsets = np.array(list(itertools.product([False, True], repeat=8)))
    cuts = ((subsets @ weights) * ~subsets).sum(axis=1)
    for unary, problem_biases, actual in zip(
        unaries, biases, solve_parametric_cuts(sparse.csr_array(weights), unaries, sizes, biases), strict=True
    ):
        np.testing.assert_array_equal(
            actual, [subsets[np.argmin(cuts - subsets @ (unary + bias * sizes))] for bias in problem_biases]
        )


def test_seed_components_drop_disconnected_nodes():
    chain = sparse.csr_array(np.eye(5, k=1) + np.eye(5, k=-1))
    assert find_seed_components(chain, np.array([[1, 1, 0, 1, 1]], bool), np.array([4])).tolist() == [[0, 0, 0, 1, 1]]


@given(st.integers(0, 999))
def test_merge_regions_matches_single_edge_contractions(seed):
    rng = np.random.default_rng(seed)
    _, graph = build_watershed_graph(rng.integers(0, 256, (30, 40, 3), np.uint8))
    graph = graph.append_edge_features(rng.random(len(graph.edges)))
    group_ids, _ = merge_regions(graph, graph.edge_features[:, -1], 0.5, 5)
    expected = np.arange(len(graph))
    while len(graph) > 5:
        kept, absorbed = graph.edges[
            np.argmin(graph.edge_features[:, -1] * graph.areas[graph.edges].min(axis=1) ** 0.5)
        ]
        step_ids = np.unique(
            np.where(np.arange(len(graph)) == absorbed, kept, np.arange(len(graph))), return_inverse=True
        )[1]
        graph, expected = graph.contract_nodes(step_ids), step_ids[expected]
    np.testing.assert_array_equal(group_ids[:, None] == group_ids, expected[:, None] == expected)


def test_region_graph_statistics_match_pixels(photo):
    labels, graph = build_watershed_graph(photo)
    group_ids, _ = merge_regions(graph, graph.edge_features[:, 0], 0.5, 20)
    labels, graph = group_ids[labels], graph.contract_nodes(group_ids)
    np.testing.assert_array_equal(graph.areas, np.bincount(labels.ravel()))
    np.testing.assert_array_equal(graph.sums[:, COLOUR_COLUMNS].sum(axis=1), graph.areas)
    np.testing.assert_array_equal(graph.sums[:, BORDER_COLUMNS][:, 1], np.bincount(labels[:, 0], minlength=20))
    assert graph.lengths.sum() == sum(np.count_nonzero(np.diff(labels, axis=axis)) for axis in (0, 1))
    rows, columns = np.nonzero(labels == 7)
    assert graph.extents[7].tolist() == [-rows.min(), -columns.min(), rows.max() + 1, columns.max() + 1]


@pytest.mark.parametrize("estimator_class", [HistGradientBoostingClassifier, HistGradientBoostingRegressor])
def test_boosted_trees_match_scikit_learn(estimator_class, monkeypatch):
    fitted, fit = [], estimator_class.fit
    monkeypatch.setattr(estimator_class, "fit", lambda *args: fitted.append(fit(*args)))
    rng = np.random.default_rng(0)
    x, x_test = rng.normal(size=(2, 900, 6)).astype(np.float32)
    y, is_classifier = x[:, 0] * x[:, 1] + x[:, 2], estimator_class is HistGradientBoostingClassifier
    model = BoostedTrees.fit(x, y > 0 if is_classifier else y**2, np.ones(900), 15, 0)
    expected = fitted[0].decision_function(x_test) if is_classifier else np.log(fitted[0].predict(x_test))
    np.testing.assert_allclose(model.predict(x_test), expected, atol=1e-5)
    np.testing.assert_allclose(BoostedTrees.average_models([model, model]).predict(x_test), expected, atol=1e-5)
