"""Region merging in rounds, with every boundary rescored after each round."""

import numpy as np

from o2p.descriptors.feature_maps import FeatureMaps
from o2p.proposals.deep_features import append_deep_sums
from o2p.proposals.feature_names import (
    BOUNDARY_MODEL_NAMES,
    CONTEXT_ROUNDS,
    GUIDED_PROPOSAL_FEATURE_NAMES,
    PROPOSAL_FEATURE_NAMES,
    stack_columns,
)
from o2p.proposals.graph import RegionGraph, merge_regions
from o2p.proposals.region_features import compute_boundary_columns, compute_region_features
from o2p.proposals.watershed import build_watershed_graph

SUPERPIXEL_COUNT = 500
_INITIAL_REGION_COUNT = 1800  # reached by merging on the image gradient alone
# For each of `BOUNDARY_MODEL_NAMES`: the region count after its round, and the round's `area_power`.
_ROUNDS = ((900, 0.5), (SUPERPIXEL_COUNT, 0.5), (220, 0.3), (100, 0.3), (45, 0.3), (18, 0.3), (1, 0.3))
_SUPERPIXEL_ROUND = 2  # the first round that starts from the superpixels


class RegionHierarchy:
    """The merge state of one (H, W, 3) uint8 RGB `image`, optionally guided by its deep feature `maps`.

    For each of `BOUNDARY_MODEL_NAMES`, score `compute_boundary_features()` and pass the result to `run_merge_round`.
    """

    def __init__(self, image: np.ndarray, maps: FeatureMaps | None = None) -> None:
        basins, graph = build_watershed_graph(image)
        group_ids, _ = merge_regions(graph, graph.edge_features[:, 0] + 0.3, 0.5, _INITIAL_REGION_COUNT)
        self.feature_names = GUIDED_PROPOSAL_FEATURE_NAMES if maps else PROPOSAL_FEATURE_NAMES
        self.superpixels = group_ids.astype(np.uint16)[basins]  # (H, W); finer regions before `_SUPERPIXEL_ROUND`
        self.round_index = 0
        # One entry per round, from `_SUPERPIXEL_ROUND`:
        self.levels: list[np.ndarray] = []  # each superpixel's region id at the start of the round
        self.region_features: list[np.ndarray] = []  # the features of that region
        self.edge_strengths: list[np.ndarray] = []  # each superpixel edge's strength; 0 inside a region
        self.merges: list[np.ndarray] = []  # (kept, absorbed) superpixels
        graph = graph.contract_nodes(group_ids)
        if maps:
            graph = append_deep_sums(graph, self.superpixels, maps)
        gradients = graph.edge_features[:, 0]
        self._set_graph(graph, gradients / (gradients + 10))

    def _set_graph(self, graph: RegionGraph, strengths: np.ndarray) -> None:
        self.graph, self._strengths = graph, strengths
        self._current_features = compute_region_features(graph, strengths)

    def compute_boundary_features(self) -> np.ndarray:
        """Return the (edges, k) float32 input of the current round's boundary model."""
        columns = compute_boundary_columns(self.graph, self._strengths, self._current_features)
        return stack_columns(self.feature_names[BOUNDARY_MODEL_NAMES[self.round_index]], columns)

    def get_region_map(self) -> np.ndarray:
        """Return the (H, W) node indices of the current graph."""
        return self._region_ids[self.superpixels] if self.round_index > _SUPERPIXEL_ROUND else self.superpixels

    def run_merge_round(self, strengths: np.ndarray) -> None:
        """Merge regions, given the (edges,) probabilities `strengths` that each edge is an object boundary."""
        region_count, area_power = _ROUNDS[self.round_index]
        graph = self.graph.append_edge_features(strengths)
        group_ids, merges = merge_regions(graph, strengths, area_power, region_count)
        if self.round_index == _SUPERPIXEL_ROUND:
            self.superpixel_graph, self._region_ids = graph, np.arange(len(graph))
        if self.round_index < _SUPERPIXEL_ROUND:
            self.superpixels = group_ids.astype(np.uint16)[self.superpixels]
        else:
            endpoints = self._region_ids[self.superpixel_graph.edges]
            strength_matrix = graph.build_adjacency(strengths).toarray()
            self.levels.append(self._region_ids)
            self.edge_strengths.append(strength_matrix[endpoints[:, 0], endpoints[:, 1]])
            self.region_features.append(self._current_features[self._region_ids])
            self.merges.append(np.unique(self._region_ids, return_index=True)[1][merges])
            self._region_ids = group_ids[self._region_ids]
        self.round_index += 1
        graph = graph.contract_nodes(group_ids)
        self._set_graph(graph, graph.edge_features[:, -1])

    def compute_superpixel_features(self) -> np.ndarray:
        """Return the (superpixels, k) float32 input of the foreground model. Call it after the last round."""
        return np.hstack([self.region_features[index - _SUPERPIXEL_ROUND] for index in CONTEXT_ROUNDS])
