"""The stages `pca` and `rows`: one PCA basis per descriptor, and the training rows in those bases.

A training row takes one byte per dimension. Its energy is concentrated in a few dimensions, so it is first rotated by
an orthonormal DCT, which spreads the energy evenly. A rotation leaves the regressors' objective unchanged.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft

from o2p.config.sections import DEFAULT_PCA_DIMS, PCAConfig
from o2p.descriptors.region_descriptors import Features
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard
from o2p.jit.float16 import convert_to_float32
from o2p.jit.int8 import dequantize_rows, quantize_rows
from o2p.learning.int8_projection import Int8Projector
from o2p.learning.pca import PCABasis
from o2p.pipelines.segmentation.descriptors import MASKS_PER_IMAGE


@dataclass(frozen=True)
class ProjectionPlan:
    bases: list[Shard]  # empty without PCA
    max_dims: int  # of a projected row
    expected_dims: int  # lower than `max_dims` where few masks limit the rank
    memory: int  # bytes that fitting the bases needs


def plan_projection(graph: JobGraph, config: PCAConfig, features: Features, objects: list[Shard]) -> ProjectionPlan:
    """Add a job that fits each descriptor's basis on the `objects` shards, unless `config` skips PCA."""
    input_dims = features.get_dims()
    if not config.enabled or len(objects) < config.least_images:
        return ProjectionPlan([], sum(input_dims.values()), sum(input_dims.values()), 0)
    mask_count = MASKS_PER_IMAGE * len(objects) // (1 + config.symmetric)
    max_dims = {name: min(config.dims.get(name, DEFAULT_PCA_DIMS), dims) for name, dims in input_dims.items()}
    expected_dims = {name: min(dims, mask_count) for name, dims in max_dims.items()}
    bases = [
        graph.add_job(
            fit_basis,
            *(objects, features, name, dims, config.centred, config.symmetric),
            size=4 * expected_dims[name] * input_dims[name],
        )
        for name, dims in max_dims.items()
    ]
    widest = max(input_dims.values())
    matrix_side = min(mask_count, widest)
    job_memory = 8 * matrix_side * (3 * matrix_side + widest * (matrix_side == mask_count))
    memory = min(graph.compute.workers, len(input_dims)) * job_memory
    return ProjectionPlan(bases, sum(max_dims.values()), sum(expected_dims.values()), memory)


@define_stage("pca", 3)
def fit_basis(objects: list[Shard], features: Features, name: str, dims: int, centred: bool, symmetric: bool) -> Arrays:
    """Return the `components` (at most `dims`) and `mean` of the descriptor `name`, fitted on `objects` shards.

    A `symmetric` basis is fitted on the means of masks and their mirror images, so it is invariant to that flip.
    """
    columns = features.get_column_slices()[name]
    blocks = (shard["rows"][:, columns].copy() for shard in objects)
    if symmetric:
        blocks = (np.mean(np.split(convert_to_float32(block), 2), axis=0) for block in blocks)
    basis = PCABasis.fit(blocks, dims, centred)
    return {"components": basis.components, "mean": basis.mean}


@define_stage("rows", 3)
def project_rows(descriptors: list[Shard], bases: list[Shard]) -> Arrays:
    """Return one image's projected int8 `rows` and their `scales`: those of each of its `descriptors` in turn."""
    rows, scales = quantize_rows(project_descriptors(np.vstack([shard["rows"] for shard in descriptors]), bases))
    return {"rows": rows, "scales": scales}


def read_rows(rows: Shard) -> np.ndarray:
    """Return the (n, projected dims) float32 rows in a `rows` shard."""
    return dequantize_rows(*rows.read("rows", "scales").values())


def project_descriptors(descriptors: np.ndarray, bases: Sequence[Shard]) -> np.ndarray:
    """Return (n, fused dims) `descriptors` in the `bases`, if any, and rotated: (n, projected dims) float32."""
    rows = convert_to_float32(descriptors)
    if projectors := _load_projectors(tuple(bases)):
        blocks = _split_columns(rows, [len(projector.mean) for projector in projectors])
        rows = np.hstack([projector.project_rows(block) for projector, block in zip(projectors, blocks, strict=True)])
    return _rotate_rows(rows)


def _rotate_rows(rows: np.ndarray, inverse: bool = False) -> np.ndarray:
    """Return (n, d) `rows` after a DCT of their first m and of their last m columns, for a fast length m <= d."""
    rows, dims = rows.copy(), rows.shape[1]
    length = fft.prev_fast_len(dims, real=True)
    for start in sorted({0, dims - length}, reverse=inverse):
        columns = rows[:, start : start + length]
        columns[:] = (fft.idct if inverse else fft.dct)(columns, norm="ortho")
    return rows


@lru_cache(1)
def _load_projectors(bases: tuple[Shard, ...]) -> list[Int8Projector]:
    return list(map(Int8Projector, _read_bases(bases)))


def unproject_weights(regressors: Shard, bases: Sequence[Shard]) -> tuple[np.ndarray, np.ndarray]:
    """Return the (classes, fused dims) weights and (classes,) offsets that apply `regressors` with no projection."""
    weights, offsets = regressors.read("weights", "offsets").values()
    weights = _rotate_rows(weights, inverse=True)
    if not (loaded := _read_bases(bases)):
        return weights, offsets
    blocks = _split_columns(weights, [len(basis.components) for basis in loaded])
    mapped = [basis.unproject_weights(block) for basis, block in zip(loaded, blocks, strict=True)]
    return np.hstack([block for block, _ in mapped]), offsets + sum(shift for _, shift in mapped)


def _read_bases(bases: Sequence[Shard]) -> list[PCABasis]:
    return [PCABasis(arrays["components"], arrays["mean"]) for arrays in (shard.read(mapped=True) for shard in bases)]


def _split_columns(matrix: np.ndarray, widths: list[int]) -> list[np.ndarray]:
    return np.split(matrix, np.cumsum(widths)[:-1], axis=1)
