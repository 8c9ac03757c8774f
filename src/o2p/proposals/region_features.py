"""Features of the regions and boundaries of a `RegionGraph`, as named columns."""

import numpy as np
from scipy.sparse.csgraph import dijkstra

from o2p.proposals.deep_features import compute_deep_boundary_columns, compute_deep_region_columns, is_guided
from o2p.proposals.feature_names import (
    APPEARANCE_NAMES,
    DEEP_REGION_NAMES,
    DIFFERENCE_NAMES,
    EDGE_NAMES,
    MIN_MAX_NAMES,
    REGION_NAMES,
    Columns,
    format_names,
    get_region_columns,
    split_columns,
    stack_columns,
)
from o2p.proposals.graph import (
    AREA_COLUMN,
    BORDER_COLUMNS,
    COLOUR_COLUMNS,
    GRADIENT_COLUMN,
    LAB_COLUMNS,
    LAB_SQUARE_COLUMNS,
    POSITION_COLUMNS,
    POSITION_SQUARE_COLUMNS,
    TEXTURE_COLUMNS,
    RegionGraph,
)


def normalize_hellinger(counts: np.ndarray) -> np.ndarray:
    """Return sqrt(counts / row sum) of (..., bins) `counts`. Dot products of rows are Bhattacharyya coefficients."""
    counts = np.maximum(counts, 0)
    return np.sqrt(counts / np.maximum(counts.sum(axis=-1, keepdims=True), np.float32(1e-6)))


def compute_row_dots(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (n,) dot products of corresponding rows of two (n, k) matrices."""
    return np.einsum("ij,ij->i", first, second)


def compute_appearance_columns(sums: np.ndarray) -> Columns:
    """Return the (n,) columns `APPEARANCE_NAMES` from n rows in the layout of `RegionGraph.sums`."""
    areas = np.maximum(sums[:, AREA_COLUMN, None], 1)
    mean = sums[:, LAB_COLUMNS] / areas
    std = np.sqrt(np.maximum(sums[:, LAB_SQUARE_COLUMNS] / areas - mean * mean, 0))
    return split_columns(APPEARANCE_NAMES, np.hstack([mean, std, sums[:, GRADIENT_COLUMN, None] / areas]))


def compute_shape_columns(
    image_shape: tuple[int, int], sums: np.ndarray, extents: np.ndarray, inner_perimeter: np.ndarray
) -> Columns:
    """Return the (n,) columns `SHAPE_NAMES` from n rows in the layout of `RegionGraph.sums` and `.extents`.

    `inner_perimeter` is the (n,) length of each contour that is not on the border of the (H, W) `image_shape`.
    """
    area, side = sums[:, AREA_COLUMN], np.sqrt(image_shape[0] * image_shape[1])
    y, x = sums[:, POSITION_COLUMNS].T / area
    yy, xx, xy = sums[:, POSITION_SQUARE_COLUMNS].T / area - [y * y, x * x, x * y]
    yy, xx = np.maximum(yy, 0) + 0.1 / side**2, np.maximum(xx, 0) + 0.1 / side**2
    height, width = extents[:, 2] + extents[:, 0], extents[:, 3] + extents[:, 1]
    top, left, bottom, right = sums[:, BORDER_COLUMNS].T
    perimeter = inner_perimeter + top + left + bottom + right
    return {
        "area_fraction": area / side**2,
        "centroid_y": y,
        "abs_centroid_x": np.abs(x),
        "aspect_ratio": height / width,
        "box_fill_ratio": area / (height * width),
        "normalized_perimeter": perimeter / np.sqrt(area),
        "anisotropy": np.hypot(yy - xx, 2 * xy) / (yy + xx),
        "abs_xy_correlation": np.abs(xy) / np.sqrt(yy * xx),
        "perimeter_box_ratio": perimeter / (height + width),
        "top_border_fraction": top / perimeter,
        "bottom_border_fraction": bottom / perimeter,
        "side_border_fraction": (left + right) / perimeter,
        "box_top": -extents[:, 0] / image_shape[0],
        "box_bottom": extents[:, 2] / image_shape[0],
    }


def compute_region_features(graph: RegionGraph, strengths: np.ndarray) -> np.ndarray:
    """Return (nodes, k) float32: `REGION_NAMES`, then `DEEP_REGION_NAMES` if `graph` is guided.

    `strengths` is the (edges,) current probability that each edge is an object boundary.
    """
    sums, centroids = graph.sums, graph.centroids
    perimeters = graph.incidence @ graph.lengths
    colours, textures = normalize_hellinger(sums[:, COLOUR_COLUMNS]), normalize_hellinger(sums[:, TEXTURE_COLUMNS])
    border_weights = np.minimum(sums[:, BORDER_COLUMNS].sum(axis=1) * 0.04 * min(graph.shape) / graph.areas, 1)
    centre_weights = np.exp(-12 * (centroids * centroids).sum(axis=1))
    weights = np.array([border_weights, centre_weights, np.ones(len(graph))], np.float32)
    reference_colours = normalize_hellinger(weights @ sums[:, COLOUR_COLUMNS])
    border_similarity, centre_similarity, image_similarity = (colours @ reference_colours.T).T
    # Background colours have a high spatial variance; an object's colours are localized.
    moments = sums[:, COLOUR_COLUMNS].T @ np.column_stack([np.ones(len(graph)), centroids, (centroids**2).sum(axis=1)])
    moments /= np.maximum(moments[:, :1], 1)
    spatial_variances = moments[:, 3] - (moments[:, 1:3] ** 2).sum(axis=1)
    costs = graph.build_adjacency((strengths**2 + 1e-6).astype(np.float64))
    columns = {
        **compute_appearance_columns(sums),
        **compute_shape_columns(graph.shape, sums, graph.extents, perimeters),
        "border_colour_similarity": border_similarity,
        "image_colour_similarity": image_similarity,
        "centre_colour_margin": centre_similarity - border_similarity,
        "colour_spatial_variance": colours**2 @ spatial_variances,
        "axis_aligned_texture": (textures[:, 0::4] ** 2).sum(axis=1),
        "texture_diversity": textures.sum(axis=1),
        "mean_boundary_strength": graph.incidence @ (strengths * graph.lengths) / np.maximum(perimeters, 1),
    }
    for name, include_bottom in (("border_distance", True), ("border_distance_without_bottom", False)):
        border_nodes = np.flatnonzero(graph.find_border_nodes(include_bottom=include_bottom))
        columns[name] = dijkstra(costs, indices=border_nodes, min_only=True)
    if is_guided(graph):
        return stack_columns(REGION_NAMES + DEEP_REGION_NAMES, columns | compute_deep_region_columns(graph, sums))
    return stack_columns(REGION_NAMES, columns)


def _compute_histogram_similarities(graph: RegionGraph, strengths: np.ndarray, perimeters: np.ndarray) -> Columns:
    first, second = graph.edges.T
    # Smoothing histograms across weak boundaries enlarges the support on each side of a strong one.
    mean_strength = strengths.sum() / max(len(strengths), 1) + 1e-6
    smoothing = graph.build_adjacency((graph.lengths * np.exp(-3 * strengths / mean_strength)).astype(np.float32))
    columns = {}
    for kind, bins in (("colour", COLOUR_COLUMNS), ("texture", TEXTURE_COLUMNS)):
        fractions = graph.sums[:, bins] / graph.areas[:, None]
        smoothed = fractions + smoothing @ fractions / (0.1 * perimeters[:, None] + 1)
        for name, histograms in ((f"{kind}_similarity", fractions), (f"smoothed_{kind}_similarity", smoothed)):
            normalized = normalize_hellinger(histograms)
            columns[name] = compute_row_dots(normalized[first], normalized[second])
    return columns


def compute_boundary_columns(graph: RegionGraph, strengths: np.ndarray, region_features: np.ndarray) -> Columns:
    """Return the (edges,) input columns of a boundary model, which are symmetric in an edge's two regions.

    `region_features` is `compute_region_features(graph, strengths)`.
    """
    first, second = graph.edges.T
    perimeters = graph.incidence @ graph.lengths
    (first_lab, second_lab), differenced, ranged = (
        get_region_columns(region_features, names)[graph.edges.T]
        for names in (("mean_l", "mean_a", "mean_b"), DIFFERENCE_NAMES, MIN_MAX_NAMES)
    )
    shading_invariant = first_lab / (first_lab[:, :1] + 10) - second_lab / (second_lab[:, :1] + 10)
    return {
        **split_columns(EDGE_NAMES[: graph.edge_features.shape[1]], graph.edge_features),
        "length": graph.lengths,
        "max_perimeter_fraction": graph.lengths / np.minimum(perimeters[first], perimeters[second]),
        "min_perimeter_fraction": graph.lengths / np.maximum(perimeters[first], perimeters[second]),
        **_compute_histogram_similarities(graph, strengths, perimeters),
        "lab_distance": np.linalg.norm(first_lab - second_lab, axis=1),
        "chroma_distance": np.linalg.norm(first_lab[:, 1:] - second_lab[:, 1:], axis=1),
        "shading_invariant_distance": np.linalg.norm(shading_invariant, axis=1),
        **split_columns(format_names("{}_difference", DIFFERENCE_NAMES), np.abs(differenced[0] - differenced[1])),
        **split_columns(format_names("min_{}", MIN_MAX_NAMES), np.minimum(*ranged)),
        **split_columns(format_names("max_{}", MIN_MAX_NAMES), np.maximum(*ranged)),
        **(compute_deep_boundary_columns(graph) if is_guided(graph) else {}),
    }
