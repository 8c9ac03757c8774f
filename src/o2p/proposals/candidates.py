"""Candidate segments, as sets of superpixels, from the sources `SOURCE_NAMES` and `DEEP_SOURCE_NAMES`."""

from itertools import pairwise

import numpy as np
from scipy.sparse.csgraph import connected_components, dijkstra

from o2p.proposals.deep_features import compute_embedding_similarities, compute_mean_probabilities, is_guided
from o2p.proposals.feature_names import EDGE_NAMES, Columns
from o2p.proposals.graph import COLOUR_COLUMNS, RegionGraph, merge_regions
from o2p.proposals.graph_cuts import find_seed_components, solve_parametric_cuts
from o2p.proposals.hierarchy import RegionHierarchy
from o2p.proposals.region_features import normalize_hellinger

_SEED_GRID_SIZE = 5
_PAIRWISE_DECAY, _MIN_PAIRWISE_WEIGHT, _UNARY_WEIGHT = 20, 0.002, 8  # tuned on VOC2007 train -> val
_PROBABILITY_THRESHOLDS = (0.1, 0.25, 0.5, 0.75, 0.9)
_HARD_UNARY = 1e6  # exceeds the cost of any cut
# The score of a segment with almost no background is unstable.
_MIN_AREA_FRACTION, _MAX_AREA_FRACTION = 0.0005, 0.9


class SuperpixelContext:
    """The superpixel graph of a fully merged `hierarchy`, with its (superpixels,) `foreground` probabilities.

    The graph's edge features are all of `EDGE_NAMES`; `strengths` is the column "combined_strength".
    """

    def __init__(self, hierarchy: RegionHierarchy, foreground: np.ndarray) -> None:
        self.hierarchy, self.foreground = hierarchy, foreground
        round_strengths = np.array(hierarchy.edge_strengths)
        self.strengths = 0.5 * round_strengths[0] + 0.5 * round_strengths.mean(axis=0)
        graph = hierarchy.superpixel_graph
        contrast = np.abs(foreground[graph.edges[:, 0]] - foreground[graph.edges[:, 1]])
        self.graph: RegionGraph = graph.append_edge_features(*round_strengths[1:], contrast, self.strengths)


def generate_candidates(context: SuperpixelContext) -> tuple[np.ndarray, Columns]:
    """Return distinct (n, superpixels) bool sets, and the (n,) columns "<source>_count" of their multiplicities."""
    sources = {
        "hierarchy": _generate_hierarchy_regions(context),
        "neighbour_union": _generate_neighbour_unions(context),
        "graph_cut": _generate_graph_cuts(context),
        "geodesic": _generate_geodesic_sets(context),
    }
    if is_guided(context.graph):
        sources |= _generate_class_sets(context.graph, np.vstack(list(sources.values())))
    members = np.vstack(list(sources.values()))
    codes = np.packbits(members, axis=1)
    _, first, inverse = np.unique(codes.view(f"V{codes.shape[1]}").ravel(), return_index=True, return_inverse=True)
    counts = np.zeros((len(first), len(sources)), np.float32)
    np.add.at(counts, (inverse, np.repeat(np.arange(len(sources)), list(map(len, sources.values())))), 1)
    members = members[first]
    area_fractions = members @ context.graph.areas / context.graph.areas.sum()
    kept = (area_fractions > _MIN_AREA_FRACTION) & (area_fractions < _MAX_AREA_FRACTION)
    if kept.any():
        members, counts = members[kept], counts[kept]
    return members, {f"{name}_count": column for name, column in zip(sources, counts.T, strict=True)}


def _replay_merges(merges: np.ndarray, node_count: int) -> np.ndarray:
    """Return the (merges, node_count) bool region that each merge creates."""
    regions = np.vstack([np.eye(node_count, dtype=bool), np.empty((len(merges), node_count), bool)])
    region_indices = list(range(node_count))
    parents = list(range(node_count))
    for index, pair in enumerate(merges.tolist(), start=node_count):
        for side, node in enumerate(pair):
            while parents[node] != node:
                node = parents[node]
            pair[side] = node
        np.logical_or(regions[region_indices[pair[0]]], regions[region_indices[pair[1]]], out=regions[index])
        region_indices[pair[0]], parents[pair[1]] = index, pair[0]
    return regions[node_count:]


def _generate_hierarchy_regions(context: SuperpixelContext) -> np.ndarray:
    """Return the superpixels, and every region of the learned hierarchy and of two single-round hierarchies."""
    graph = context.graph
    contrast = graph.edge_features[:, EDGE_NAMES.index("foreground_contrast")]
    trees = [
        np.vstack(context.hierarchy.merges),
        merge_regions(graph, context.strengths, 0.05, 1)[1],
        merge_regions(graph, context.strengths + 0.5 * contrast, 0.5, 1)[1],
    ]
    return np.vstack([np.eye(len(graph), dtype=bool), *(_replay_merges(merges, len(graph)) for merges in trees)])


def _encode_one_hot(region_ids: np.ndarray) -> np.ndarray:
    return region_ids == np.arange(region_ids.max() + 1)[:, None]


def _generate_neighbour_unions(context: SuperpixelContext) -> np.ndarray:
    """Return all adjacent pairs of coarse regions, and the triples with the least total boundary strength."""
    unions = []
    for region_ids in context.hierarchy.levels[2:]:
        graph, regions = context.graph.contract_nodes(region_ids), _encode_one_hot(region_ids)
        pairs, strengths = (
            regions[graph.edges].any(axis=1),
            graph.edge_features[:, EDGE_NAMES.index("combined_strength")],
        )
        first, second = np.nonzero(np.triu((graph.incidence.T @ graph.incidence).toarray(), 1))
        weakest = np.argsort(strengths[first] + strengths[second], kind="stable")[:150]
        unions += [pairs, pairs[first[weakest]] | pairs[second[weakest]]]
    return np.vstack(unions)


def _select_seeds(context: SuperpixelContext) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, superpixels) seed regions and a superpixel in each: a grid, then the likeliest foreground regions."""
    graph, superpixels = context.graph, context.hierarchy.superpixels
    rows, columns = (
        ((np.arange(_SEED_GRID_SIZE) + 0.5) * side / _SEED_GRID_SIZE).astype(int) for side in superpixels.shape
    )
    grid_nodes = np.unique(superpixels[np.ix_(rows, columns)])
    regions = _encode_one_hot(context.hierarchy.levels[2])
    foreground_areas = context.foreground * graph.areas
    objectness = regions @ foreground_areas / (regions @ graph.areas) ** 0.8
    top_regions = regions[np.argsort(-objectness, kind="stable")[:30]]
    region_ids = context.hierarchy.levels[1]
    seed_nodes = np.concatenate([grid_nodes, (top_regions * (foreground_areas + 1e-6)).argmax(axis=1)])
    return np.vstack([region_ids == region_ids[grid_nodes, None], top_regions]), seed_nodes


def _compute_seed_similarities(graph: RegionGraph, seeds: np.ndarray) -> np.ndarray:
    """Return (seeds, nodes) similarities: of embeddings if `graph` is guided, else of colour relative to the border."""
    if is_guided(graph):
        return 1.5 * compute_embedding_similarities(seeds @ graph.sums, graph.sums) - 1
    histograms = graph.sums[:, COLOUR_COLUMNS]
    colours = normalize_hellinger(histograms)
    border_colours = normalize_hellinger(graph.find_border_nodes(include_bottom=True) @ histograms)
    return normalize_hellinger(seeds @ histograms) @ colours.T - colours @ border_colours


def _generate_graph_cuts(context: SuperpixelContext) -> np.ndarray:
    """Return CPMC's parametric cuts from each seed, with uniform, similarity and learned unaries."""
    graph, centroids = context.graph, context.graph.centroids
    seeds, seed_nodes = _select_seeds(context)
    area_fractions = graph.areas / graph.areas.sum()
    affinities = np.exp(-_PAIRWISE_DECAY * context.strengths) + _MIN_PAIRWISE_WEIGHT
    weights = graph.build_adjacency(graph.lengths / np.sqrt(graph.areas.sum()) * affinities)
    background_seeds = graph.find_border_nodes(include_bottom=False)  # objects often touch the bottom border
    similarities = _compute_seed_similarities(graph, seeds)
    distances = np.linalg.norm(centroids - centroids[seed_nodes, None], axis=2)
    unary_weights = _UNARY_WEIGHT * area_fractions
    problems = [
        (-_HARD_UNARY * background_seeds, np.geomspace(0.005, 2, 8)),
        (unary_weights * (similarities - 3 * distances), _UNARY_WEIGHT * np.linspace(-0.3, 1.6, 8)),
        (unary_weights * (context.foreground - 1.5 * distances), _UNARY_WEIGHT * np.linspace(-0.5, 0.6, 8)),
    ]
    unaries = np.vstack([np.where(seeds, _HARD_UNARY, unary) for unary, _ in problems])
    biases = np.repeat([row for _, row in problems], len(seeds), axis=0)
    sets = solve_parametric_cuts(weights, unaries, area_fractions, biases).reshape(-1, len(graph))
    return find_seed_components(weights, sets, np.repeat(np.tile(seed_nodes, len(problems)), biases.shape[1]))


def _generate_geodesic_sets(context: SuperpixelContext) -> np.ndarray:
    """Return level sets of the geodesic distance from each seed, with and without subtracting the border distance."""
    graph = context.graph
    _, seed_nodes = _select_seeds(context)
    costs = graph.build_adjacency(context.strengths.astype(np.float64) + 1e-4)
    border_nodes = np.flatnonzero(graph.find_border_nodes(include_bottom=False))
    border_distances = dijkstra(costs, indices=border_nodes, min_only=True)
    seed_distances = dijkstra(costs, indices=seed_nodes)
    sets = []
    for distances in (seed_distances, seed_distances - border_distances):
        # In each range of set sizes, the threshold is at the largest gap between sorted distances.
        levels = np.sort(distances, axis=1)
        gaps = np.diff(levels, append=levels[:, -1:])
        size_bounds = np.unique(np.geomspace(min(3, len(graph)), len(graph), 8).astype(int))
        for start, stop in pairwise(size_bounds):
            thresholds = np.take_along_axis(levels, start + gaps[:, start:stop].argmax(axis=1, keepdims=True), axis=1)
            sets.append(distances <= thresholds)
    return np.vstack([np.empty((0, len(graph)), bool), *sets])


def _generate_class_sets(graph: RegionGraph, candidates: np.ndarray) -> dict[str, np.ndarray]:
    """Return thresholded class probabilities, their connected components, and their intersections with `candidates`."""
    probabilities = compute_mean_probabilities(graph.sums)[:, 1:]
    adjacency = graph.build_adjacency(np.ones_like(graph.lengths))
    masks = np.vstack([(probabilities > threshold).T for threshold in _PROBABILITY_THRESHOLDS])
    masks = masks[masks.any(axis=1)]
    components = [np.empty((0, len(graph)), bool)]
    for mask in masks:
        component_count, component_ids = connected_components(adjacency[mask][:, mask], directed=False)
        components.append(np.zeros((component_count, len(graph)), bool))
        components[-1][component_ids, mask] = True
    class_masks = (probabilities > 0.4).T
    intersections = candidates @ (class_masks * graph.areas).T
    kept = intersections.max(axis=1) > 0.4 * (candidates @ graph.areas)
    return {
        "class_mask": masks,
        "class_component": np.vstack(components),
        "class_intersection": candidates[kept] & class_masks[intersections[kept].argmax(axis=1)],
    }
