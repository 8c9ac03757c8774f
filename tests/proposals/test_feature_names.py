import numpy as np
import pytest
from feature_map_fixtures import make_random_maps

from o2p.proposals.candidates import SuperpixelContext, generate_candidates
from o2p.proposals.feature_names import (
    BOUNDARY_MODEL_NAMES,
    GUIDED_PROPOSAL_FEATURE_NAMES,
    PROPOSAL_FEATURE_NAMES,
    stack_columns,
)
from o2p.proposals.hierarchy import RegionHierarchy
from o2p.proposals.ranking import compute_candidate_features


@pytest.mark.parametrize("guided", [False, True])
def test_feature_names_match_matrix_columns(photo, guided):
    rng, names = np.random.default_rng(0), GUIDED_PROPOSAL_FEATURE_NAMES if guided else PROPOSAL_FEATURE_NAMES
    assert all(len(set(model_names)) == len(model_names) for model_names in names.values())
    hierarchy = RegionHierarchy(photo, make_random_maps(rng) if guided else None)
    for index, name in enumerate(BOUNDARY_MODEL_NAMES):
        columns = dict(zip(names[name], hierarchy.compute_boundary_features().T, strict=True))
        np.testing.assert_array_equal(columns["length"], hierarchy.graph.lengths)
        if index:
            np.testing.assert_allclose(columns[f"round_{index - 1}_strength"], index / 10, rtol=1e-5)
        hierarchy.run_merge_round(np.full(len(hierarchy.graph.edges), (index + 1) / 10, np.float32))

    columns = dict(zip(names["foreground"], hierarchy.compute_superpixel_features().T, strict=True))
    area_fractions = np.bincount(hierarchy.superpixels.ravel()) / hierarchy.superpixels.size
    np.testing.assert_allclose(columns["round_2_area_fraction"], area_fractions, rtol=1e-5)

    context = SuperpixelContext(hierarchy, np.full(len(area_fractions), 0.25, np.float32))
    members, source_counts = generate_candidates(context)
    columns = dict(zip(names["ranker"], compute_candidate_features(context, members, source_counts).T, strict=True))
    np.testing.assert_array_equal(columns["superpixel_count"], members.sum(axis=1))
    np.testing.assert_allclose(columns["area_fraction"], members @ area_fractions, rtol=1e-5)
    np.testing.assert_allclose(columns["foreground_probability"], 0.25, rtol=1e-5)


def test_stack_columns_orders_by_name_and_rejects_unlisted_column():
    columns = {"b": np.array([2]), "a": np.array([1])}
    assert stack_columns(("a", "b"), columns).tolist() == [[1, 2]]
    with pytest.raises(KeyError, match="'b'"):
        stack_columns(("a",), columns)
