"""Training of the proposal generator: each model is fitted on the out-of-fold output of the preceding ones."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from o2p.descriptors.feature_maps import FeatureMaps
from o2p.proposals.boosted_trees import BoostedTrees
from o2p.proposals.candidates import SuperpixelContext, generate_candidates
from o2p.proposals.feature_names import BOUNDARY_MODEL_NAMES
from o2p.proposals.generator import GENERATOR_FOLD_COUNT, ProposalGenerator
from o2p.proposals.hierarchy import RegionHierarchy
from o2p.proposals.ranking import compute_candidate_features
from o2p.structures.ground_truth import GroundTruth
from o2p.structures.regions import compute_sparse_contingency_matrix, iterate_column_blocks

_TREE_COUNTS = {**dict.fromkeys(BOUNDARY_MODEL_NAMES, 60), "foreground": 60, "ranker": 200}
_ROWS_PER_IMAGE = {**dict.fromkeys(BOUNDARY_MODEL_NAMES, 500), "foreground": 250, "ranker": 800}

Starmap = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], Iterator[Any]]
GeneratorExample = tuple[
    np.ndarray, GroundTruth, FeatureMaps | None
]  # an image, its ground truth and optional deep feature maps


def count_training_calls(image_count: int) -> int:
    """Return the number of calls that `train_generator` makes through `starmap` for `image_count` images."""
    return len(_TREE_COUNTS) * (image_count + GENERATOR_FOLD_COUNT)


def train_generator(
    loaders: Sequence[Callable[[], GeneratorExample]], seed: int, starmap: Starmap = itertools.starmap
) -> ProposalGenerator:
    """Return a generator whose models are fitted in order, each on the out-of-fold output of the preceding ones.

    Each of at least two `loaders` returns one example. `seed` sets row sampling and tree fitting. `starmap` may be
    parallel, and must preserve order.
    """
    states: list[Any] = [(load_example, (seed, index)) for index, load_example in enumerate(loaders)]
    models: dict[str, list[BoostedTrees]] = {}
    previous_models: Sequence[BoostedTrees | None] = [None] * GENERATOR_FOLD_COUNT
    for name, tree_count in _TREE_COUNTS.items():
        samples = []
        calls = (
            (state, name, previous_models[index % GENERATOR_FOLD_COUNT], _ROWS_PER_IMAGE[name])
            for index, state in enumerate(states)
        )
        for index, (state, rows) in enumerate(starmap(advance_image_state, calls)):
            states[index] = state
            samples.append(rows)
        training_sets = (
            [rows for index, rows in enumerate(samples) if index % GENERATOR_FOLD_COUNT != fold]
            for fold in range(GENERATOR_FOLD_COUNT)
        )
        fits = ((*map(np.concatenate, zip(*rows, strict=True)), tree_count, seed) for rows in training_sets)
        previous_models = models[name] = list(starmap(BoostedTrees.fit, fits))
    return ProposalGenerator(models)


type TrainingRows = tuple[np.ndarray, np.ndarray, np.ndarray]  # features, targets and sample weights
type _CandidateRows = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]  # the same, and sampling importances


def find_majority_columns(counts: csr_array) -> np.ndarray:
    """Return `argmax(axis=1)` of the non-negative `counts`, without SciPy's Python loop over rows."""
    entries = counts.tocoo()
    order = np.lexsort((entries.col, -entries.data, entries.row))
    rows, first = np.unique(entries.row[order], return_index=True)
    columns = np.zeros(counts.shape[0], np.int64)
    columns[rows] = entries.col[order[first]]
    return columns


def compute_best_overlaps(members: np.ndarray, counts: csr_array) -> np.ndarray:
    """Return each candidate's (n,) maximum IoU with an object, without an (n, objects) array.

    `members` is (n, superpixels) bool. `counts` is the (superpixels, 1 + objects) pixel counts, background first.
    """
    indicators = members.astype(np.float32)
    areas = indicators @ counts.sum(axis=1).astype(np.float32)
    best = np.zeros(len(members))
    for _, block in iterate_column_blocks(counts[:, 1:]):
        intersections = indicators @ block.astype(np.float32)
        overlaps = intersections / np.maximum(areas[:, None] + block.sum(axis=0) - intersections, 1)
        best = np.maximum(best, overlaps.max(axis=1))
    return best


class TrainingImageState:
    """One training image's hierarchy, ground truth and random stream, from `load_example()` and `seed`."""

    def __init__(
        self, load_example: Callable[[], tuple[np.ndarray, GroundTruth, FeatureMaps | None]], seed: tuple[int, int]
    ) -> None:
        image, truth, maps = load_example()
        self.hierarchy, self.rng = RegionHierarchy(image, maps), np.random.default_rng(seed)
        instances = np.where(truth.valid_mask, truth.instances + 1, 0)  # 0 is void, 1 is background
        self.instances = instances.astype(np.min_scalar_type(instances.max()))

    def _count_pixels(self, region_map: np.ndarray) -> csr_array:
        """Return the (regions, 1 + objects) pixel counts of the background and of each object."""
        shape = int(region_map.max()) + 1, max(2, int(self.instances.max()) + 1)
        return compute_sparse_contingency_matrix(region_map, self.instances, *shape)[:, 1:]

    def _compute_boundary_rows(self) -> _CandidateRows:
        graph, counts = self.hierarchy.graph, self._count_pixels(self.hierarchy.get_region_map())
        instance_ids, is_labelled = find_majority_columns(counts)[graph.edges], counts.sum(axis=1)[graph.edges] > 0
        targets = instance_ids[:, 0] != instance_ids[:, 1]
        weights = np.sqrt(graph.lengths) * is_labelled.all(axis=1)
        return self.hierarchy.compute_boundary_features(), targets, weights, 1 + 4 * targets

    def _compute_foreground_rows(self) -> _CandidateRows:
        counts = self._count_pixels(self.hierarchy.superpixels)
        targets, weights = find_majority_columns(counts) > 0, counts.sum(axis=1) ** 0.25
        return self.hierarchy.compute_superpixel_features(), targets, weights, np.ones(len(targets))

    def _compute_ranker_rows(self, foreground_model: BoostedTrees) -> _CandidateRows:
        foreground = foreground_model.predict_probability(self.hierarchy.compute_superpixel_features())
        context = SuperpixelContext(self.hierarchy, foreground)
        members, source_counts = generate_candidates(context)
        # The fourth power ranks a possible close match above a certain rough one.
        targets = compute_best_overlaps(members, self._count_pixels(self.hierarchy.superpixels)) ** 4
        features = compute_candidate_features(context, members, source_counts)
        return features, targets, np.ones(len(members)), 1 + 10 * np.sqrt(targets)

    def sample_training_rows(
        self, model_name: str, previous_model: BoostedTrees | None, row_count: int
    ) -> TrainingRows:
        """Apply `previous_model`, and return about `row_count` importance-sampled rows for the model `model_name`."""
        if model_name == "ranker":
            assert previous_model
            features, targets, weights, importance = self._compute_ranker_rows(previous_model)
        else:
            if previous_model:
                strengths = previous_model.predict_probability(self.hierarchy.compute_boundary_features())
                self.hierarchy.run_merge_round(strengths)
            features, targets, weights, importance = (
                self._compute_boundary_rows() if model_name in BOUNDARY_MODEL_NAMES else self._compute_foreground_rows()
            )
        probabilities = np.minimum(1, row_count * importance / max(importance.sum(), 1))
        sampled = (self.rng.random(len(features)) < probabilities) & (weights > 0)
        return features[sampled], targets[sampled], (weights / probabilities)[sampled]


def advance_image_state(
    state: TrainingImageState | tuple[Any, ...], model_name: str, previous_model: BoostedTrees | None, row_count: int
) -> tuple[TrainingImageState, TrainingRows]:
    """Return `state` and its `sample_training_rows`. A tuple is constructor arguments, so workers load the images."""
    state = state if isinstance(state, TrainingImageState) else TrainingImageState(*state)
    return state, state.sample_training_rows(model_name, previous_model, row_count)
