"""The ordered feature columns of the proposal generator. Trees store column indices, so this is the model format."""

from collections.abc import Mapping, Sequence

import numpy as np

type Columns = dict[str, np.ndarray]


def format_names(template: str, values: Sequence[object]) -> tuple[str, ...]:
    """Return `template` formatted with each of `values`."""
    return tuple(map(template.format, values))


def split_columns(names: Sequence[str], matrix: np.ndarray) -> Columns:
    """Return the columns of an (n, len(names)) `matrix` by name, as views."""
    return dict(zip(names, matrix.T, strict=True))


def stack_columns(names: Sequence[str], columns: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return the (n, len(names)) float32 matrix of the (n,) `columns`, in the order of `names`."""
    if mismatched := columns.keys() ^ set(names):
        raise KeyError(f"names and columns differ in {sorted(mismatched)}")
    return np.ascontiguousarray(np.array([columns[name] for name in names], np.float32).T)


def get_region_columns(region_features: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Return the (n, len(names)) columns of a matrix whose first columns are `REGION_NAMES`."""
    return region_features[:, [REGION_NAMES.index(name) for name in names]]


BOUNDARY_MODEL_NAMES = format_names("boundaries_{}", range(7))  # one per merge round

# Regions.
APPEARANCE_NAMES = ("mean_l", "mean_a", "mean_b", "std_l", "std_a", "std_b", "mean_gradient")
SHAPE_NAMES = (
    *("area_fraction", "centroid_y", "abs_centroid_x", "aspect_ratio", "box_fill_ratio", "normalized_perimeter"),
    *("anisotropy", "abs_xy_correlation", "perimeter_box_ratio"),
    *("top_border_fraction", "bottom_border_fraction", "side_border_fraction", "box_top", "box_bottom"),
)
REGION_NAMES = (
    *APPEARANCE_NAMES,
    *SHAPE_NAMES,
    *("border_colour_similarity", "image_colour_similarity", "centre_colour_margin", "colour_spatial_variance"),
    *("axis_aligned_texture", "texture_diversity", "mean_boundary_strength"),
    *("border_distance", "border_distance_without_bottom"),
)
DEEP_REGION_NAMES = ("background_probability", "class_probability", "class_recall", "class_iou", "embedding_coherence")

# Means along each edge of a `RegionGraph`, whose edge features are a prefix of `EDGE_NAMES`.
PIXEL_EDGE_NAMES = (
    *("gradient", "luminance_gradient", "chroma_gradient", "normalized_gradient", "orientation_coherence"),
    *("luminance_gradient_sigma_2", "luminance_gradient_sigma_5", "chroma_gradient_sigma_4", "texture_gradient"),
    "horizontal_fraction",
)
EDGE_NAMES = (
    *PIXEL_EDGE_NAMES,
    *format_names("round_{}_strength", range(len(BOUNDARY_MODEL_NAMES))),
    *("foreground_contrast", "combined_strength"),
)

# Boundaries: the region features whose difference, and whose minimum and maximum, over the two sides are used.
DIFFERENCE_NAMES = (
    *("mean_l", "mean_a", "mean_b", "std_l", "mean_gradient"),
    *("border_colour_similarity", "image_colour_similarity", "centre_colour_margin", "colour_spatial_variance"),
    *("border_distance", "border_distance_without_bottom"),
)
MIN_MAX_NAMES = (
    *("mean_l", "mean_a", "mean_b", "mean_gradient"),
    *("area_fraction", "centroid_y", "abs_centroid_x", "box_fill_ratio", "normalized_perimeter", "anisotropy"),
    *("border_colour_similarity", "centre_colour_margin", "colour_spatial_variance", "axis_aligned_texture"),
    *("mean_boundary_strength", "border_distance", "border_distance_without_bottom"),
)
_BOUNDARY_NAMES = (
    *("length", "max_perimeter_fraction", "min_perimeter_fraction"),
    *("colour_similarity", "smoothed_colour_similarity", "texture_similarity", "smoothed_texture_similarity"),
    *("lab_distance", "chroma_distance", "shading_invariant_distance"),
    *format_names("{}_difference", DIFFERENCE_NAMES),
    *format_names("min_{}", MIN_MAX_NAMES),
    *format_names("max_{}", MIN_MAX_NAMES),
)
_DEEP_BOUNDARY_NAMES = (
    *("embedding_distance", "embedding_gradient", "centroid_distance"),
    *("probability_distance", "background_probability_difference", "probability_gradient", "log_probability_distance"),
    *format_names("min_{}", DEEP_REGION_NAMES),
    *format_names("max_{}", DEEP_REGION_NAMES),
)

# Superpixels: the features of the region that contains each one at the start of these merge rounds.
CONTEXT_ROUNDS = (2, 4, 6)

# Candidates.
SOURCE_NAMES = ("hierarchy", "neighbour_union", "graph_cut", "geodesic")
DEEP_SOURCE_NAMES = ("class_mask", "class_component", "class_intersection")
STRENGTH_THRESHOLDS = (0.04, 0.1, 0.2, 0.35, 0.55)
CONTOUR_NAMES = (*EDGE_NAMES, *format_names("fraction_above_{}", STRENGTH_THRESHOLDS))
INTERIOR_NAMES = CONTOUR_NAMES[CONTOUR_NAMES.index("round_6_strength") :]
RING_DIFFERENCE_NAMES = ("mean_l", "mean_a", "mean_b", "mean_gradient")
SUPERPIXEL_MEAN_NAMES = (
    *("foreground_probability", "border_colour_similarity", "centre_colour_margin", "colour_spatial_variance"),
    *("axis_aligned_texture", "border_distance", "border_distance_without_bottom"),
)
_CANDIDATE_NAMES = (
    *SHAPE_NAMES,
    *APPEARANCE_NAMES,
    *format_names("{}_ring_difference", RING_DIFFERENCE_NAMES),
    *format_names("contour_{}", CONTOUR_NAMES),
    *format_names("interior_{}", INTERIOR_NAMES),
    *("contour_strength_margin", "weak_contour_length"),
    *SUPERPIXEL_MEAN_NAMES,
    *format_names("{}_ring_margin", SUPERPIXEL_MEAN_NAMES),
    *("ring_foreground_probability", "foreground_recall", "superpixel_count"),
    *("ring_colour_similarity", "complement_colour_similarity", "colour_diversity"),
    *("ring_texture_similarity", "complement_texture_similarity", "texture_diversity"),
)
_DEEP_CANDIDATE_NAMES = (
    *DEEP_REGION_NAMES,
    *("ring_background_probability", "ring_class_probability", "class_probability_ring_margin", "class_purity"),
    *("ring_embedding_similarity", "complement_embedding_similarity", "similar_area_recall", "similar_area_outside"),
)


def _build_feature_names(guided: bool) -> dict[str, tuple[str, ...]]:
    region_names = REGION_NAMES + DEEP_REGION_NAMES * guided
    return {
        **{
            name: EDGE_NAMES[: len(PIXEL_EDGE_NAMES) + index] + _BOUNDARY_NAMES + _DEEP_BOUNDARY_NAMES * guided
            for index, name in enumerate(BOUNDARY_MODEL_NAMES)
        },
        "foreground": tuple(f"round_{index}_{name}" for index in CONTEXT_ROUNDS for name in region_names),
        "ranker": format_names("{}_count", SOURCE_NAMES + DEEP_SOURCE_NAMES * guided)
        + _CANDIDATE_NAMES
        + _DEEP_CANDIDATE_NAMES * guided,
    }


# Each model's input columns, by model name in training order, without and with deep feature maps.
PROPOSAL_FEATURE_NAMES = _build_feature_names(guided=False)
GUIDED_PROPOSAL_FEATURE_NAMES = _build_feature_names(guided=True)
