"""A region adjacency graph whose node statistics are additive under merging."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from o2p.jit.options import jit_fastmath

COLOUR_BIN_COUNT, TEXTURE_BIN_COUNT = 100, 24

# Columns of `RegionGraph.sums`. Positions are relative to the image centre, in units of sqrt(H W).
AREA_COLUMN = 0
POSITION_COLUMNS, POSITION_SQUARE_COLUMNS = slice(1, 3), slice(3, 6)  # y, x; yy, xx, xy
LAB_COLUMNS, LAB_SQUARE_COLUMNS = slice(6, 9), slice(9, 12)
GRADIENT_COLUMN = 12
BORDER_COLUMNS = slice(13, 17)  # pixel counts on the top, left, bottom and right image border
COLOUR_COLUMNS = slice(17, 17 + COLOUR_BIN_COUNT)
TEXTURE_COLUMNS = slice(COLOUR_COLUMNS.stop, COLOUR_COLUMNS.stop + TEXTURE_BIN_COUNT)


@dataclass(frozen=True, eq=False)
class RegionGraph:
    """A partition of an image: one node per region, and one edge per pair of adjacent regions."""

    shape: tuple[int, int]
    sums: np.ndarray  # (nodes, columns above) float32: sums over each region's pixels
    extents: np.ndarray  # (nodes, 4) float32: the maxima of -row, -column, row + 1 and column + 1
    edges: np.ndarray  # (edges, 2) int64, the smaller node first
    lengths: np.ndarray  # (edges,) float32
    edge_features: np.ndarray  # (edges, k) float32: means along each boundary; the first k of `EDGE_NAMES`

    def __len__(self) -> int:
        return len(self.sums)

    @property
    def areas(self) -> np.ndarray:
        """(nodes,) pixel counts."""
        return self.sums[:, AREA_COLUMN]

    @property
    def centroids(self) -> np.ndarray:
        """(nodes, 2) mean positions."""
        return self.sums[:, POSITION_COLUMNS] / self.areas[:, None]

    @cached_property
    def incidence(self) -> sparse.csc_array:
        """(nodes, edges) matrix: its product with edge values sums them over each region's boundary."""
        return _build_summation_matrix(self.edges, len(self))

    @cached_property
    def _arcs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Both directions of every edge in CSR order: edge indices, head nodes and row offsets."""
        tails, heads = self.edges.ravel(), self.edges[:, ::-1].ravel()
        order = np.argsort(tails * len(self) + heads)
        offsets = np.searchsorted(tails[order], np.arange(len(self) + 1))
        return order // 2, heads[order].astype(np.int32), offsets.astype(np.int32)

    def build_adjacency(self, weights: np.ndarray) -> sparse.csr_array:
        """Return the symmetric (nodes, nodes) matrix of the (edges,) `weights`."""
        edge_indices, heads, offsets = self._arcs
        return sparse.csr_array((weights[edge_indices], heads, offsets), (len(self),) * 2)

    def find_border_nodes(self, *, include_bottom: bool) -> np.ndarray:
        """Return (nodes,) bool: whether a region touches the top, left, right or (`include_bottom`) bottom border."""
        borders = self.sums[:, BORDER_COLUMNS]
        return np.any(borders if include_bottom else borders[:, [0, 1, 3]], axis=1)

    def append_edge_features(self, *columns: np.ndarray) -> Self:
        """Return a copy with the (edges,) `columns` appended to `edge_features`."""
        edge_features = np.column_stack([self.edge_features, *columns]).astype(np.float32)
        return type(self)(self.shape, self.sums, self.extents, self.edges, self.lengths, edge_features)

    def contract_nodes(self, group_ids: np.ndarray) -> Self:
        """Return the graph in which node i is merged into node `group_ids[i]`; the ids are consecutive from 0."""
        group_count = group_ids.max() + 1
        extents = np.full((group_count, 4), -np.inf, np.float32)
        np.maximum.at(extents, group_ids, self.extents)
        endpoints = group_ids[self.edges]
        kept = endpoints[:, 0] != endpoints[:, 1]
        edges = aggregate_edges(endpoints[kept, 0], endpoints[kept, 1], self.lengths[kept], self.edge_features[kept])
        return type(self)(self.shape, _build_summation_matrix(group_ids, group_count) @ self.sums, extents, *edges)


def _build_summation_matrix(group_ids: np.ndarray, group_count: int) -> sparse.csc_array:
    """Return the (group_count, n) matrix that sums rows by group. `group_ids` is (n,), or (n, k) for k groups a row."""
    offsets = np.arange(0, group_ids.size + 1, math.prod(group_ids.shape[1:]), dtype=np.int32)
    indices = group_ids.ravel().astype(np.int32)
    return sparse.csc_array((np.ones(group_ids.size, np.float32), indices, offsets), (group_count, len(group_ids)))


def aggregate_edges(
    first: np.ndarray, second: np.ndarray, lengths: np.ndarray, features: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Combine the parallel edges between the (n,) nodes `first` and `second`, with (n,) `lengths`, (n, k) `features`.

    Returns the (edges, 2) node pairs, their (edges,) total lengths and their (edges, k) length-weighted mean features.
    """
    keys, edge_ids = np.unique(
        np.minimum(first, second).astype(np.int64) << 32 | np.maximum(first, second), return_inverse=True
    )
    summation = _build_summation_matrix(edge_ids, len(keys))
    total_lengths = summation @ lengths
    mean_features = summation @ (features * lengths[:, None]) / total_lengths[:, None]
    return np.column_stack([keys >> 32, keys & 0xFFFFFFFF]), total_lengths, mean_features


def merge_regions(
    graph: RegionGraph, strengths: np.ndarray, area_power: float, region_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Greedily contract the edge of least mean strength x (smaller area)^`area_power`, down to `region_count` nodes.

    `strengths` is (edges,). Returns the (nodes,) group ids, and the (merges, 2) kept and absorbed nodes in order.
    """
    merges = np.empty((max(len(graph) - region_count, 0), 2), np.int64)
    roots = np.arange(len(graph))
    lengths = graph.lengths.astype(np.float64)
    area_weights = graph.areas.astype(np.float64) ** area_power
    _contract_edges(graph.edges.ravel().copy(), lengths, strengths * lengths, area_weights, area_power, merges, roots)
    return np.unique(roots, return_inverse=True)[1], merges


@jit_fastmath
def _set_cost(costs: np.ndarray, tree: np.ndarray, edge: int, cost: float) -> None:
    """Update a tournament tree, whose root `tree[1]` is the edge of least cost."""
    costs[edge] = cost
    slot = (len(costs) + edge) >> 1
    while slot:
        left, right = tree[2 * slot], tree[2 * slot + 1]
        winner = left if costs[left] <= costs[right] else right
        if winner == tree[slot] and winner != edge:
            break
        tree[slot] = winner
        slot >>= 1


@jit_fastmath
def _contract_edges(
    endpoints: np.ndarray,
    lengths: np.ndarray,
    strength_sums: np.ndarray,
    area_weights: np.ndarray,
    area_power: float,
    merges: np.ndarray,
    roots: np.ndarray,
) -> None:
    """Fill `merges` and `roots`. Arcs 2 e and 2 e + 1 are edge e; each node's arcs form a linked list."""
    edge_count, node_count = len(lengths), len(roots)
    first_arc, edge_to = np.empty(node_count, np.int64), np.empty(node_count, np.int64)
    next_arc = np.empty(2 * edge_count, np.int64)
    costs, tree = np.empty(edge_count, np.float64), np.empty(2 * edge_count, np.int64)
    for node in range(node_count):
        first_arc[node] = edge_to[node] = -1
    for arc in range(2 * edge_count):
        next_arc[arc], first_arc[endpoints[arc]] = first_arc[endpoints[arc]], arc
    for edge in range(edge_count):
        first, second = endpoints[2 * edge], endpoints[2 * edge + 1]
        costs[edge] = strength_sums[edge] / lengths[edge] * min(area_weights[first], area_weights[second])
        tree[edge_count + edge] = edge
    for slot in range(edge_count - 1, 0, -1):
        left, right = tree[2 * slot], tree[2 * slot + 1]
        tree[slot] = left if costs[left] <= costs[right] else right
    for step in range(len(merges)):
        kept, absorbed = endpoints[2 * tree[1]], endpoints[2 * tree[1] + 1]
        _set_cost(costs, tree, tree[1], np.inf)
        merges[step, 0], merges[step, 1] = kept, absorbed
        area = area_weights[kept] ** (1 / area_power) + area_weights[absorbed] ** (1 / area_power)
        area_weights[kept] = area**area_power
        list_head = -1
        for node in (kept, absorbed):
            arc = first_arc[node]
            while arc >= 0:
                successor, edge, neighbour = next_arc[arc], arc >> 1, endpoints[arc ^ 1]
                if costs[edge] < np.inf and edge_to[neighbour] >= 0:  # a parallel edge
                    lengths[edge_to[neighbour]] += lengths[edge]
                    strength_sums[edge_to[neighbour]] += strength_sums[edge]
                    _set_cost(costs, tree, edge, np.inf)
                elif costs[edge] < np.inf:
                    edge_to[neighbour], endpoints[arc], next_arc[arc], list_head = edge, kept, list_head, arc
                arc = successor
        first_arc[kept] = arc = list_head
        while arc >= 0:
            edge, neighbour = arc >> 1, endpoints[arc ^ 1]
            cost = strength_sums[edge] / lengths[edge] * min(area_weights[kept], area_weights[neighbour])
            _set_cost(costs, tree, edge, cost)
            edge_to[neighbour], arc = -1, next_arc[arc]
    for step in range(len(merges) - 1, -1, -1):
        roots[merges[step, 1]] = roots[merges[step, 0]]
