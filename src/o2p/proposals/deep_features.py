"""Generator features from deep feature maps. None depends on a class id, so a generator works with any probe.

A graph is guided if its `sums` end in `EMBEDDING_COLUMNS` and `PROBABILITY_COLUMNS`.
"""

import dataclasses

import numpy as np
from scipy.special import softmax

from o2p.descriptors.feature_maps import REDUCED_PATCH_DIMS, FeatureMaps, sum_features_by_label
from o2p.pooling.normalisation import normalize_l2
from o2p.proposals.feature_names import Columns
from o2p.proposals.graph import AREA_COLUMN, TEXTURE_COLUMNS, RegionGraph

_CLASS_COUNT = 9  # the background, and the 8 classes of largest area in the image
EMBEDDING_COLUMNS = slice(TEXTURE_COLUMNS.stop, TEXTURE_COLUMNS.stop + REDUCED_PATCH_DIMS)
PROBABILITY_COLUMNS = slice(EMBEDDING_COLUMNS.stop, EMBEDDING_COLUMNS.stop + _CLASS_COUNT)


def append_deep_sums(graph: RegionGraph, labels: np.ndarray, maps: FeatureMaps) -> RegionGraph:
    """Return `graph` with each node's sums of unit embeddings and class probabilities in `maps`.

    `labels` is the (H, W) map of node indices.
    """
    sums = sum_features_by_label(labels, len(graph), np.dstack([normalize_l2(maps.reduced), maps.logits]))
    areas = graph.areas[:, None]
    class_areas = softmax(sums[:, REDUCED_PATCH_DIMS:] / areas, axis=1) * areas
    top_classes = np.r_[0, 1 + np.argsort(-class_areas[:, 1:].sum(axis=0), kind="stable")][:_CLASS_COUNT]
    sums = np.hstack([graph.sums, sums[:, :REDUCED_PATCH_DIMS], class_areas[:, top_classes]])
    return dataclasses.replace(graph, sums=np.pad(sums, [(0, 0), (0, PROBABILITY_COLUMNS.stop - sums.shape[1])]))


def is_guided(graph: RegionGraph) -> bool:
    """Return whether `graph` has the columns that `append_deep_sums` adds."""
    return graph.sums.shape[1] > TEXTURE_COLUMNS.stop


def compute_mean_probabilities(sums: np.ndarray) -> np.ndarray:
    """Return the (n, 9) mean class probabilities, background first, of n rows of guided `sums`."""
    return np.maximum(sums[:, PROBABILITY_COLUMNS], 0) / np.maximum(sums[:, AREA_COLUMN, None], 1)


def compute_embedding_similarities(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the (n, m) cosines between the mean embeddings of n and m rows of guided sums."""
    return normalize_l2(first[:, EMBEDDING_COLUMNS]) @ normalize_l2(second[:, EMBEDDING_COLUMNS]).T


def _compute_paired_similarities(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", normalize_l2(first[:, EMBEDDING_COLUMNS]), normalize_l2(second[:, EMBEDDING_COLUMNS]))


def compute_deep_region_columns(graph: RegionGraph, sums: np.ndarray) -> Columns:
    """Return the (n,) columns `DEEP_REGION_NAMES` of n unions of nodes of a guided `graph`, from their `sums`.

    The class features refer to each region's most probable object class.
    """
    probabilities, areas = compute_mean_probabilities(sums), np.maximum(sums[:, AREA_COLUMN], 1)
    class_ids = 1 + probabilities[:, 1:].argmax(axis=1)
    probability = probabilities[np.arange(len(sums)), class_ids]
    class_area = graph.sums[:, PROBABILITY_COLUMNS].sum(axis=0)[class_ids] + 1
    return {
        "background_probability": probabilities[:, 0],
        "class_probability": probability,
        "class_recall": probability * areas / class_area,
        "class_iou": probability * areas / (class_area + (1 - probability) * areas),
        "embedding_coherence": np.linalg.norm(sums[:, EMBEDDING_COLUMNS], axis=1) / areas,
    }


def compute_deep_boundary_columns(graph: RegionGraph) -> Columns:
    """Return the (edges,) columns that a boundary model has only for a guided `graph`."""
    first, second = graph.edges.T
    region_columns, centroids = compute_deep_region_columns(graph, graph.sums), graph.centroids
    embeddings, probabilities = normalize_l2(graph.sums[:, EMBEDDING_COLUMNS]), compute_mean_probabilities(graph.sums)
    log_probabilities = np.log(probabilities + 1e-4)
    # Mean embeddings differ more between distant regions, so distances are also given as gradients.
    centroid_distance = np.linalg.norm(centroids[first] - centroids[second], axis=1) + 0.005
    embedding_distance = np.linalg.norm(embeddings[first] - embeddings[second], axis=1)
    differences = np.abs(probabilities[first] - probabilities[second])
    log_differences = np.abs(log_probabilities[first] - log_probabilities[second])
    max_probabilities = np.maximum(probabilities[first], probabilities[second])
    return {
        "embedding_distance": embedding_distance,
        "embedding_gradient": embedding_distance / centroid_distance,
        "centroid_distance": centroid_distance,
        "probability_distance": differences.sum(axis=1),
        "background_probability_difference": differences[:, 0],
        "probability_gradient": differences.sum(axis=1) / centroid_distance,
        "log_probability_distance": (log_differences * max_probabilities).sum(axis=1),
        **{f"min_{name}": np.minimum(column[first], column[second]) for name, column in region_columns.items()},
        **{f"max_{name}": np.maximum(column[first], column[second]) for name, column in region_columns.items()},
    }


def compute_deep_candidate_columns(
    graph: RegionGraph, members: np.ndarray, sums: np.ndarray, ring_sums: np.ndarray
) -> Columns:
    """Return the (n,) columns that the ranker has only for a guided `graph`.

    `members` is (n, nodes). `sums` and `ring_sums` are over each candidate and over the superpixels adjacent to it.
    """
    probabilities, ring_probabilities = compute_mean_probabilities(sums), compute_mean_probabilities(ring_sums)
    top_class = np.arange(len(sums)), 1 + probabilities[:, 1:].argmax(axis=1)
    similar_areas = np.clip(4 * compute_embedding_similarities(sums, graph.sums) - 2, 0, 1) * graph.areas
    similar_inside, similar_total = np.einsum("ij,ij->i", similar_areas, members), similar_areas.sum(axis=1)
    return {
        **compute_deep_region_columns(graph, sums),
        "ring_background_probability": ring_probabilities[:, 0],
        "ring_class_probability": ring_probabilities[top_class],
        "class_probability_ring_margin": probabilities[top_class] - ring_probabilities[top_class],
        "class_purity": probabilities[top_class] / (1.001 - probabilities[:, 0]),
        "ring_embedding_similarity": _compute_paired_similarities(sums, ring_sums),
        "complement_embedding_similarity": _compute_paired_similarities(sums, graph.sums.sum(axis=0) - sums),
        "similar_area_recall": similar_inside / (similar_total + 1),
        "similar_area_outside": (similar_total - similar_inside) / np.maximum(ring_sums[:, AREA_COLUMN], 1),
    }
