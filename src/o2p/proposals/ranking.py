"""The ranker's features of a candidate, and the selection of a diverse subset of candidates."""

import numpy as np

from o2p.jit.options import jit_fastmath
from o2p.proposals.candidates import SuperpixelContext
from o2p.proposals.deep_features import compute_deep_candidate_columns, is_guided
from o2p.proposals.feature_names import (
    CONTOUR_NAMES,
    INTERIOR_NAMES,
    RING_DIFFERENCE_NAMES,
    STRENGTH_THRESHOLDS,
    SUPERPIXEL_MEAN_NAMES,
    Columns,
    get_region_columns,
    split_columns,
    stack_columns,
)
from o2p.proposals.graph import AREA_COLUMN, COLOUR_COLUMNS, TEXTURE_COLUMNS, RegionGraph
from o2p.proposals.region_features import (
    compute_appearance_columns,
    compute_row_dots,
    compute_shape_columns,
    normalize_hellinger,
)

_MIN_SHORTLIST_SIZE = 1200
# Exponents of area and novelty for each `variety`. With "high", the paper's inference selects too many small segments.
_DIVERSITY_EXPONENTS = {"low": (0.15, 0.75), "high": (0.0, 1.0)}


def _compute_means(names: tuple[str, ...], sums: np.ndarray) -> Columns:
    """Return the last `len(names)` columns of `sums`, divided by the total weight in column 0."""
    return split_columns(names, sums[:, -len(names) :] / np.maximum(sums[:, :1], 1))


def _compute_histogram_columns(graph: RegionGraph, sums: np.ndarray, ring_sums: np.ndarray) -> Columns:
    columns = {}
    for kind, bins in (("colour", COLOUR_COLUMNS), ("texture", TEXTURE_COLUMNS)):
        histograms = normalize_hellinger(sums[:, bins])
        complement = graph.sums[:, bins].sum(axis=0) - sums[:, bins]
        columns[f"ring_{kind}_similarity"] = compute_row_dots(histograms, normalize_hellinger(ring_sums[:, bins]))
        columns[f"complement_{kind}_similarity"] = compute_row_dots(histograms, normalize_hellinger(complement))
        columns[f"{kind}_diversity"] = histograms.sum(axis=1)
    return columns


def compute_candidate_features(context: SuperpixelContext, members: np.ndarray, source_counts: Columns) -> np.ndarray:
    """Return the (n, k) float32 input of the ranker, from the `members` and `source_counts` of `generate_candidates`.

    The features are shape, boundary strength on the contour and in the interior, and contrast with the ring of
    adjacent superpixels.
    """
    graph = context.graph
    by_node, indicators = np.ascontiguousarray(members.T), members.astype(np.float32)

    is_contour = by_node[graph.edges[:, 0]] != by_node[graph.edges[:, 1]]
    is_strong = context.strengths[:, None] > np.array(STRENGTH_THRESHOLDS, np.float32)
    edge_sums = np.column_stack([np.ones_like(graph.lengths), graph.edge_features, is_strong]) * graph.lengths[:, None]
    contour_sums = is_contour.T.astype(np.float32) @ edge_sums
    interior_sums = (indicators @ (graph.incidence @ edge_sums) - contour_sums) / 2
    contour, interior = _compute_means(CONTOUR_NAMES, contour_sums), _compute_means(INTERIOR_NAMES, interior_sums)
    length, strong_length = contour_sums[:, 0], contour_sums[:, 1 + CONTOUR_NAMES.index("fraction_above_0.2")]

    region_features = get_region_columns(context.hierarchy.region_features[0], SUPERPIXEL_MEAN_NAMES[1:])
    node_sums = np.hstack([graph.sums, np.column_stack([context.foreground, region_features]) * graph.areas[:, None]])
    is_ring = (graph.build_adjacency(np.ones_like(graph.lengths)) @ indicators.T > 0) & ~by_node
    sums, ring_sums = indicators @ node_sums, is_ring.T.astype(np.float32) @ node_sums
    means, ring_means = _compute_means(SUPERPIXEL_MEAN_NAMES, sums), _compute_means(SUPERPIXEL_MEAN_NAMES, ring_sums)
    appearance, ring_appearance = compute_appearance_columns(sums), compute_appearance_columns(ring_sums)
    order = np.argsort(-graph.extents, axis=0, kind="stable")
    extents = np.column_stack([graph.extents[order[:, k], k][by_node[order[:, k]].argmax(axis=0)] for k in range(4)])
    area = sums[:, AREA_COLUMN]

    columns = {
        **source_counts,
        **compute_shape_columns(graph.shape, sums, extents, length),
        **appearance,
        **{f"{name}_ring_difference": abs(appearance[name] - ring_appearance[name]) for name in RING_DIFFERENCE_NAMES},
        **{f"contour_{name}": column for name, column in contour.items()},
        **{f"interior_{name}": column for name, column in interior.items()},
        "contour_strength_margin": contour["combined_strength"] - interior["combined_strength"],
        "weak_contour_length": (length - strong_length) / np.sqrt(area),
        **means,
        **{f"{name}_ring_margin": column - ring_means[name] for name, column in means.items()},
        "ring_foreground_probability": ring_means["foreground_probability"],
        "foreground_recall": means["foreground_probability"] * area / (context.foreground @ graph.areas + 1),
        "superpixel_count": members.sum(axis=1),
        **_compute_histogram_columns(graph, sums, ring_sums),
    }
    if is_guided(graph):
        columns |= compute_deep_candidate_columns(graph, indicators, sums[:, : graph.sums.shape[1]], ring_sums)
    return stack_columns(context.hierarchy.feature_names["ranker"], columns)


@jit_fastmath
def _sum_selected_rows(rows: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
    total = np.zeros(rows.shape[1], np.float32)
    for row in range(len(rows)):
        if is_selected[row]:
            for column in range(len(total)):
                total[column] += rows[row, column]
    return total


def select_diverse_candidates(
    members: np.ndarray, areas: np.ndarray, scores: np.ndarray, count: int, variety: str
) -> np.ndarray:
    """Return up to `count` indices, greedily maximizing score x area^a x (1 - maximum IoU with those selected)^b.

    `members` is (n, superpixels) bool, `areas` is (superpixels,) and `scores` is (n,). `variety` sets (a, b).
    """
    area_power, novelty_power = _DIVERSITY_EXPONENTS[variety]
    shortlist = np.argsort(-scores, kind="stable")[: max(_MIN_SHORTLIST_SIZE, 4 * count)]
    member_areas = np.ascontiguousarray((members[shortlist].astype(np.float32) * areas).T)
    candidate_areas = member_areas.sum(axis=0)
    priorities = scores[shortlist] * candidate_areas**area_power
    novelty, selected = np.ones(len(shortlist), np.float32), []
    for _ in range(min(count, len(shortlist))):
        best = np.argmax(priorities * novelty**novelty_power)
        selected.append(best)
        intersections = _sum_selected_rows(member_areas, members[shortlist[best]])
        unions = candidate_areas + candidate_areas[best] - intersections
        novelty = np.minimum(novelty, 1 - intersections / unions).clip(0)
    return shortlist[selected]
