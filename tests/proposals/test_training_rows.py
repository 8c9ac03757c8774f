import tracemalloc

import numpy as np
from scipy.sparse import csr_array

from o2p.proposals.training import TrainingImageState, compute_best_overlaps, find_majority_columns
from o2p.structures.ground_truth import GroundTruth


def measure_peak_bytes(function, *args):
    tracemalloc.start()
    try:
        return function(*args), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_sparse_targets_match_dense_formulas():
    rng = np.random.default_rng(0)
    counts, members = rng.integers(0, 3, (20, 600)) * (rng.random((20, 600)) < 0.02), rng.random((30, 20)) < 0.3
    counts[3] = 0
    intersections = members @ counts
    overlaps = intersections / np.maximum(intersections.sum(axis=1)[:, None] + counts.sum(axis=0) - intersections, 1)
    np.testing.assert_array_equal(find_majority_columns(csr_array(counts)), counts.argmax(axis=1))
    np.testing.assert_array_equal(compute_best_overlaps(members, csr_array(counts)), overlaps[:, 1:].max(axis=1))


def test_best_overlaps_memory_is_independent_of_object_count():
    object_ids = np.arange(1, 100_001)
    counts = csr_array((np.ones_like(object_ids), (object_ids % 100, object_ids)))
    overlaps, peak_bytes = measure_peak_bytes(compute_best_overlaps, np.eye(100, dtype=bool), counts)
    np.testing.assert_array_equal(overlaps, 1 / 1000)
    assert peak_bytes < 10e6  # a dense float32 (candidates, objects) matrix takes 40e6


def test_training_state_keeps_100000_instances_in_linear_memory():
    instances = np.arange(1, 100_001, dtype=np.int32).reshape(250, 400)
    image = np.random.default_rng(0).integers(0, 256, (250, 400, 3), np.uint8)
    truth = GroundTruth.from_maps(np.ones(instances.shape, np.uint8), instances)
    state = TrainingImageState(lambda: (image, truth, None), (0, 0))
    assert len(np.unique(state.instances)) == instances.size
    (_, targets, _), peak_bytes = measure_peak_bytes(state.sample_training_rows, "boundaries_0", None, 500)
    assert len(targets) > 400 and targets.all()
    assert peak_bytes < 50e6  # a dense int64 (regions, objects) matrix takes 1.4e9
