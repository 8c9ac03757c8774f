from functools import partial

import numpy as np
import pytest

import o2p
from o2p.datasets.synthetic import generate_scene
from o2p.datasets.voc import read_segmentation_split
from o2p.proposals.superpixels import compute_intersection_superpixels
from o2p.proposals.training import train_generator
from o2p.serialization.generator import decode_generator, encode_generator
from o2p.structures.ground_truth import GroundTruth


def load_example(seed):
    image, labels, instances = generate_scene(seed)
    return image, GroundTruth.from_maps(labels, instances), None


def measure_best_overlaps(propose, examples):
    return np.concatenate([truth.compute_overlaps(propose(image)).max(axis=0) for image, truth, *_ in examples])


def test_trained_generator_covers_test_objects():
    trained = train_generator([partial(load_example, seed) for seed in range(8)], 0)
    restored = decode_generator(encode_generator(trained))
    assert (
        measure_best_overlaps(
            lambda image: restored.generate_proposals(image, 10, "low").regions, map(load_example, range(100, 106))
        ).mean()
        > 0.8
    )


def test_fold_model_is_independent_of_held_out_images():
    first, second = (
        train_generator([partial(load_example, seed), partial(load_example, 1)], 0).forests["boundaries_0"]
        for seed in (0, 2)
    )
    assert np.array_equal(first[0].leaves, second[0].leaves) and not np.array_equal(first[1].leaves, second[1].leaves)


def test_bundled_generator_covers_voc_objects(shared):
    examples = read_segmentation_split(shared / "VOCdevkit/VOC2007", "test", 21)[::4]
    assert measure_best_overlaps(o2p.propose, (example.read_working_pair() for example in examples)).mean() > 0.55


def test_propose_returns_distinct_ranked_regions_at_image_size(photo):
    large = np.repeat(np.repeat(photo, 6, axis=0), 6, axis=1)
    regions = o2p.propose(large, n=40)
    assert regions.masks().shape == (40, 600, 768) and regions.members.shape[1] <= 500
    assert len(np.unique(regions.members, axis=0)) == 40 and regions.compute_areas().min() > 0
    np.testing.assert_array_equal(o2p.propose(large, n=5).members, regions.members[:5])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (8, 8), (2000, 3), (3, 2000), (50, 60)])
@pytest.mark.parametrize("is_constant", [False, True])
def test_propose_handles_extreme_shapes(shape, is_constant):
    regions = o2p.propose(np.random.default_rng(0).integers(0, 1 if is_constant else 256, (*shape, 3), np.uint8))
    assert len(regions) >= 1 and regions.shape == shape


def test_intersection_superpixels_preserve_masks(photo):
    rng, (rows, columns) = np.random.default_rng(0), np.indices(photo.shape[:2])
    masks = o2p.Regions.from_masks([np.hypot(rows - y, columns - x) < 30 for y, x in rng.uniform(0, 100, (40, 2))])
    superpixels = compute_intersection_superpixels(photo, masks, 200)
    assert superpixels.max() == 199
    assert masks.snap_to_superpixels(superpixels).compute_overlaps(masks).diagonal().mean() > 0.88
