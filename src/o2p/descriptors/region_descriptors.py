"""Region descriptors (the paper's four, two of learned features, and extensions) and their fusion."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import numpy as np

from o2p.descriptors.feature_maps import PATCH_MEAN_DIMS, REDUCED_PATCH_DIMS, FeatureMaps
from o2p.errors import O2PError
from o2p.features.colour import COLOUR_DIMS
from o2p.features.crop import compute_crop_shape, make_crop_buffer, resize_region_crop
from o2p.features.lbp import LBP_DIMS
from o2p.features.local_descriptors import (
    GEOMETRY_DIMS,
    LocalDescriptors,
    compute_box_transforms,
    compute_dense_lbp,
    compute_dense_sift,
    compute_masked_sift,
    enrich_descriptors,
    sample_feature_map,
)
from o2p.features.sift import SIFT_BACKENDS, SIFT_DIMS
from o2p.jit.float16 import convert_to_float16
from o2p.jit.threads import limit_threads
from o2p.pooling.normalisation import normalize_power
from o2p.pooling.operators import POOLING_OPERATORS, PoolingOperator, get_pooling_operator, pool_regions, pool_samples
from o2p.registry import Extension, resolve_extension
from o2p.structures.images import to_rgb_array
from o2p.structures.regions import Regions

MAX_IMAGE_PIXELS = 2048 * 2048  # local descriptors take about 250 bytes per pixel
_GROUND_SCALE_FACTOR = 24


@dataclass(frozen=True)
class _DescriptorSpec:
    """How one named descriptor is computed. Exactly one of `extract` and `describe_regions` is set."""

    dims: int  # of a local descriptor before enrichment, or of the result if not `is_pooled`
    # (image, features, maps) -> local descriptors that all regions share
    extract: Callable[..., LocalDescriptors] | None = None
    # (image, regions, boxes, features, maps) -> (regions, output dims)
    describe_regions: Callable[..., np.ndarray] | None = None
    # The figure descriptor whose local descriptors and fusion block this one shares, pooled over the complement.
    ground_of: str | None = None
    is_pooled: bool = True
    is_learned: bool = False
    is_chunked: bool = False  # `describe_regions` is slow enough to split the regions across threads


def _extract_sift(image: np.ndarray, features: Features, _: FeatureMaps | None) -> LocalDescriptors:
    return compute_dense_sift(image, features.colour, features.sift)


def _extract_lbp(image: np.ndarray, features: Features, _: FeatureMaps | None) -> LocalDescriptors:
    return compute_dense_lbp(image, features.colour)


def _extract_patches(image: np.ndarray, features: Features, maps: FeatureMaps) -> LocalDescriptors:
    return sample_feature_map(image, maps.reduced, features.colour)


def _extract_extension(
    extension: Extension, image: np.ndarray, features: Features, _: FeatureMaps | None
) -> LocalDescriptors:
    """Return the validated and enriched output of a function registered with `register_descriptor`."""
    output, prefix = extension.function(image.copy()), f"descriptor {extension.name!r} returned"
    if not isinstance(output, tuple) or len(output) not in (2, 3):
        actual = f"{len(output)} items" if isinstance(output, tuple) else type(output).__name__
        raise O2PError(f"{prefix} {actual}, expected a tuple (values, positions) or (values, positions, scales)")
    values, positions, *optional = map(np.asarray, output)
    if values.shape[1:] != (dims := extension.options["dims"],):
        raise O2PError(f"{prefix} values of shape {values.shape}, expected (n, {dims}), as registered with dims={dims}")
    if positions.shape != (len(values), 2) or positions.dtype.kind not in "iu":
        raise O2PError(
            f"{prefix} {positions.dtype} positions of shape {positions.shape}, "
            f"expected integer (row, column) pairs of shape {(len(values), 2)}"
        )
    if (is_outside := ((positions < 0) | (positions >= image.shape[:2])).any(axis=1)).any():
        raise O2PError(
            f"{prefix} position {positions[is_outside][0].tolist()}, "
            f"expected a zero-based (row, column) inside the image of shape {image.shape[:2]}"
        )
    scales = optional[0] if optional else np.ones(len(values))
    if scales.shape != (len(values),):
        raise O2PError(f"{prefix} scales of shape {scales.shape}, expected {(len(values),)}")
    values, scales = extension.to_finite_float32(values, "values"), extension.to_finite_float32(scales, "scales")
    return enrich_descriptors(image, values, positions, scales, features.colour)


def _pool_masked_sift(
    image: np.ndarray, regions: Regions, boxes: np.ndarray, features: Features, _: FeatureMaps | None
) -> np.ndarray:
    buffer, operator = make_crop_buffer(image), features.operator
    pooled = np.zeros((len(regions), features.get_dims()["emsift_f"]), np.float32)
    for members, box, out in zip(regions.members, boxes, pooled, strict=True):
        crop, mask = resize_region_crop(buffer, regions.superpixels, members, box, compute_crop_shape(box))
        descriptors = compute_masked_sift(crop, mask, features.colour, features.geometry, features.sift)
        out[:] = pool_samples(descriptors, operator)
    return pooled


def _compute_patch_means(
    _image: np.ndarray, regions: Regions, _boxes: np.ndarray, _features: Features, maps: FeatureMaps
) -> np.ndarray:
    return maps.compute_region_means(regions)


# The order is the column order of fused descriptors, which is part of the model format.
_BUILTIN_SPECS = {
    "esift_f": _DescriptorSpec(SIFT_DIMS, _extract_sift),
    "esift_g": _DescriptorSpec(SIFT_DIMS, _extract_sift, ground_of="esift_f"),
    "emsift_f": _DescriptorSpec(SIFT_DIMS, describe_regions=_pool_masked_sift, is_chunked=True),
    "elbp_f": _DescriptorSpec(LBP_DIMS, _extract_lbp),
    "patch_f": _DescriptorSpec(REDUCED_PATCH_DIMS, _extract_patches, is_learned=True),
    "patch_mean": _DescriptorSpec(
        PATCH_MEAN_DIMS, describe_regions=_compute_patch_means, is_pooled=False, is_learned=True
    ),
}
PAPER_DESCRIPTORS = tuple(name for name, spec in _BUILTIN_SPECS.items() if not spec.is_learned)
LEARNED_DESCRIPTORS = tuple(name for name, spec in _BUILTIN_SPECS.items() if spec.is_learned)
_FIGURE_BY_GROUND = {name: spec.ground_of for name, spec in _BUILTIN_SPECS.items() if spec.ground_of}


def _sort_descriptor_names(names: set[str]) -> tuple[str, ...]:
    """Return `names` in fusion order: the built-in descriptors, then the extensions alphabetically."""
    return (*(name for name in _BUILTIN_SPECS if name in names), *sorted(names - _BUILTIN_SPECS.keys()))


def _group_descriptor_names(names: tuple[str, ...]) -> list[list[str]]:
    """Return sorted `names` in groups that share local descriptors and a fusion block."""
    return [list(group) for _, group in groupby(names, lambda name: _FIGURE_BY_GROUND.get(name, name))]


@dataclass(frozen=True)
class Features:
    """The `features` settings. The defaults are those of Carreira et al. (ECCV 2012).

    `descriptors` and `pooling` are built-in or registered names; `descriptors` is sorted into fusion order. `colour`
    and `geometry` enable the enrichment of local descriptors, `power` is the exponent of the power normalization, and
    `sift` is the SIFT backend. Raises `O2PError` for an unknown name.
    """

    descriptors: tuple[str, ...] = PAPER_DESCRIPTORS
    pooling: str = "log2avg"
    colour: bool = True
    geometry: bool = True
    power: float = 0.75
    sift: str = "numba"
    # Derived from the names, so that extensions are in cache keys and are sent to workers. Not stored in model files.
    extensions: tuple[Extension, ...] = field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.descriptors, str) or not self.descriptors:
            raise O2PError(
                f"features.descriptors is {self.descriptors!r}; choose a list from {', '.join(_BUILTIN_SPECS)}"
            )
        if self.sift not in SIFT_BACKENDS:
            raise O2PError(f"features.sift is {self.sift!r}; choose from {', '.join(SIFT_BACKENDS)}")
        names, key = _sort_descriptor_names(set(map(str, self.descriptors))), "descriptors"
        try:
            extensions = [resolve_extension("descriptor", name, _BUILTIN_SPECS) for name in names]
            key = "pooling"
            extensions.append(resolve_extension("pooling", str(self.pooling), POOLING_OPERATORS))
        except O2PError as error:
            raise O2PError(f"features.{key}: {error}") from None
        object.__setattr__(self, "descriptors", names)
        object.__setattr__(self, "extensions", tuple(filter(None, extensions)))

    @property
    def learned(self) -> bool:
        """Whether any descriptor needs DINOv2 feature maps."""
        return not set(self.descriptors).isdisjoint(LEARNED_DESCRIPTORS)

    @property
    def operator(self) -> PoolingOperator:
        """The operator that `pooling` named when this object was created."""
        return get_pooling_operator(next((item for item in self.extensions if item.kind == "pooling"), self.pooling))

    def get_dims(self) -> dict[str, int]:
        """Return the pooled length of each descriptor by name, in fusion order."""
        enrichment_dims = COLOUR_DIMS * self.colour + GEOMETRY_DIMS * self.geometry
        return {
            name: self.operator.get_output_dims(spec.dims + enrichment_dims) if spec.is_pooled else spec.dims
            for name, spec in _get_descriptor_specs(self).items()
        }

    def get_column_slices(self) -> dict[str, slice]:
        """Return the column slice of each descriptor in a fused descriptor, by name."""
        ends = np.cumsum(list(self.get_dims().values())).tolist()
        return {name: slice(end - dims, end) for (name, dims), end in zip(self.get_dims().items(), ends, strict=True)}


def _get_descriptor_specs(features: Features) -> dict[str, _DescriptorSpec]:
    specs = _BUILTIN_SPECS | {
        extension.name: _DescriptorSpec(extension.options["dims"], partial(_extract_extension, extension))
        for extension in features.extensions
        if extension.kind == "descriptor"
    }
    return {name: specs[name] for name in features.descriptors}


def describe(
    image: np.ndarray,
    regions: Regions | np.ndarray,
    features: Features | None = None,
    maps: FeatureMaps | None = None,
    threads: int = 1,
) -> dict[str, np.ndarray]:
    """Return the pooled descriptors of n regions, before fusion: name -> (n, dims) float32.

    `image` is (H, W, 3) RGB uint8 and `regions` is a `Regions` or (n, H, W) masks. With the default `features`, the
    names are esift_f, esift_g and emsift_f (10,296 dims each) and elbp_f (2,701): upper triangles of
    log(mean of x x^T + 0.001 I) over the region's enriched local descriptors x (Carreira et al., ECCV 2012).
    The learned descriptors require the image's feature `maps`. `threads` is the number of worker threads.
    """
    image, features = to_rgb_array(image), features or Features()
    if image.shape[0] * image.shape[1] > MAX_IMAGE_PIXELS:
        raise O2PError(
            f"the image is {image.shape[1]} x {image.shape[0]}; the limit is {MAX_IMAGE_PIXELS:,} pixels: downscale it"
        )
    if not isinstance(regions, Regions):
        regions = Regions.from_masks(regions)
    if regions.shape != image.shape[:2]:
        raise O2PError(f"regions has shape {regions.shape} but image has shape {image.shape[:2]}; they must match")
    if features.learned and not maps:
        raise O2PError(
            f"{' and '.join(LEARNED_DESCRIPTORS)} require a trained model's feature maps; train one with recipe=deep"
        )
    boxes, specs = regions.compute_boxes(), _get_descriptor_specs(features)

    def describe_group(names: list[str], indices: np.ndarray | None) -> dict[str, np.ndarray]:
        spec = specs[names[0]]
        if spec.extract:
            return pool_dense_descriptors(spec.extract(image, features, maps), regions, boxes, names, features)
        assert spec.describe_regions
        selection = (regions, boxes) if indices is None else (regions[indices], boxes[indices])
        return {names[0]: spec.describe_regions(image, *selection, features, maps)}

    # Chunked descriptors are submitted last, so that they balance the load across threads.
    groups = sorted(_group_descriptor_names(features.descriptors), key=lambda names: specs[names[0]].is_chunked)
    chunks = np.array_split(np.arange(len(regions)), 1 if threads == 1 else 3 * threads)
    with limit_threads(), ThreadPoolExecutor(threads) as executor:
        futures = [
            executor.submit(describe_group, names, indices)
            for names in groups
            for indices in (chunks if specs[names[0]].is_chunked else [None])
        ]
    results = [future.result() for future in futures]
    blocks = {name: [result[name] for result in results if name in result] for name in specs}
    return {name: np.vstack(arrays) if len(arrays) > 1 else arrays[0] for name, arrays in blocks.items()}


def pool_dense_descriptors(
    descriptors: LocalDescriptors, regions: Regions, boxes: np.ndarray, names: list[str], features: Features
) -> dict[str, np.ndarray]:
    """Pool shared local `descriptors` over n `regions` for each of `names`: name -> (n, dims) float32.

    A figure descriptor pools over the region, with geometry relative to its row of the (n, 4) `boxes`. A ground
    descriptor pools over the complement, with geometry relative to the image. `features` selects the operator.
    """
    image_boxes = np.tile([0, 0, regions.shape[0] - 1, regions.shape[1] - 1], (len(regions), 1))
    members = np.vstack([~regions.members if name in _FIGURE_BY_GROUND else regions.members for name in names])
    transforms = np.vstack(
        [
            compute_box_transforms(image_boxes, _GROUND_SCALE_FACTOR)
            if name in _FIGURE_BY_GROUND
            else compute_box_transforms(boxes)
            for name in names
        ]
    )
    transforms = transforms[:, : GEOMETRY_DIMS * features.geometry]
    superpixel_ids = regions.superpixels[descriptors.rows, descriptors.columns]
    pooled = pool_regions(descriptors.values, superpixel_ids, members, transforms, features.operator)
    return dict(zip(names, np.split(pooled, len(names)), strict=True))


def fuse_descriptors(pooled: dict[str, np.ndarray], power: float) -> np.ndarray:
    """Return the (n, total dims) float32 concatenation of the `pooled` descriptors from `describe`.

    Each of the b blocks is L2-normalized and divided by sqrt(b); esift_f and esift_g form one block. Each element x
    then becomes sign(x) |x|^`power`.
    """
    groups = _group_descriptor_names(_sort_descriptor_names(set(pooled)))
    names = [name for group in groups for name in group]
    fused = np.empty((len(pooled[names[0]]), sum(pooled[name].shape[1] for name in names)), np.float32)
    for index, row in enumerate(fused):  # one row fits the L2 cache
        blocks = [np.concatenate([pooled[name][index] for name in group]) for group in groups]
        scaled = [block / np.float32(max(np.sqrt(len(blocks) * (block @ block)), 1e-20)) for block in blocks]
        row[:] = normalize_power(np.concatenate(scaled), power)
    return fused


def compute_fused_descriptors(
    image: np.ndarray, regions: Regions, features: Features, maps: FeatureMaps | None = None, threads: int = 1
) -> np.ndarray:
    """Return the regressors' input, (n, total dims) float16: `fuse_descriptors` of `describe` with these arguments.

    The cache stores float16, so rounding here gives cached and recomputed descriptors identical scores.
    """
    return convert_to_float16(fuse_descriptors(describe(image, regions, features, maps, threads), features.power))
