import numpy as np
import pytest
from feature_map_fixtures import make_random_maps

from o2p import Regions
from o2p.inference.voting import VOTING_FEATURE_NAMES, assign_labels, extract_voting_features, train_voting_mlp
from o2p.proposals.proposal_set import ProposalSet


def make_example(seed, class_count=3):
    """Return 12 superpixels, 6 of them objects, each with two exact segments and one that includes a neighbour."""
    rng = np.random.default_rng(seed)
    labels = np.where(np.arange(12) % 2, 1 + rng.integers(class_count, size=12), 0)
    members = np.vstack([np.eye(12, dtype=bool)] * 2 + [np.eye(12, dtype=bool) | np.eye(12, k=1, dtype=bool)])
    truth = np.eye(class_count + 1)[labels]
    scores = (members @ truth[:, 1:]) / members.sum(axis=1, keepdims=True) * 0.6 + rng.normal(
        0, 0.05, (36, class_count)
    )
    return ProposalSet.from_ranks(Regions(np.arange(12)[None], members)), scores.astype(np.float32), 100 * truth


@pytest.mark.parametrize("class_count", [1, 3])
def test_voting_mlp_labels_any_object_count(class_count):
    images = [
        (extract_voting_features(*example[:2], None), example[2])
        for example in (make_example(seed, class_count) for seed in range(30))
    ]
    network, threshold = train_voting_mlp(lambda: images, len(images), 0)
    for proposals, scores, truth in (make_example(seed, class_count) for seed in range(100, 105)):
        labels = assign_labels(network.compute_logits(extract_voting_features(proposals, scores, None)), threshold)
        np.testing.assert_array_equal(labels, truth.argmax(axis=1))


def test_voting_features_are_equivariant_to_class_order():
    proposals, scores, _ = make_example(0)
    order = [2, 0, 1]
    np.testing.assert_allclose(
        extract_voting_features(proposals, scores[:, order], None),
        extract_voting_features(proposals, scores, None)[:, order],
        atol=1e-6,
    )


@pytest.mark.parametrize("has_maps", [False, True])
def test_voting_feature_names_match_columns(has_maps):
    proposals, scores, _ = make_example(0, 2)
    maps = make_random_maps(np.random.default_rng(0)) if has_maps else None
    names = VOTING_FEATURE_NAMES["probe"] * has_maps + VOTING_FEATURE_NAMES["segment"]
    columns = dict(zip(names, extract_voting_features(proposals, scores, maps).T, strict=True))
    assert len(columns) == len(names)
    np.testing.assert_array_equal(columns["image_max_score"][:, 0], scores.max(axis=0))
    if has_maps:
        np.testing.assert_allclose(columns["log_area_fraction"], np.log(1 / 12), rtol=1e-6)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("segment_count", [0, 1, 36])
def test_voting_features_are_finite_with_few_segments_and_untrained_class(segment_count):
    proposals, scores, _ = make_example(0, 2)
    scores[:, 1] = -np.inf
    features = extract_voting_features(
        proposals.select_top(segment_count), scores[:segment_count], make_random_maps(np.random.default_rng(0))
    )
    assert features.shape[:2] == (12, 2) and np.isfinite(features).all()
