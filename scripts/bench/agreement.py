"""How closely `o2p.describe` agrees with VLFeat and naive pooling."""

import numpy as np
import pandas as pd
import plain
from bench.common import sample_images

import o2p
from o2p.features.local_descriptors import compute_box_transforms, compute_dense_sift
from o2p.jit.threads import limit_threads
from o2p.pooling.operators import pool_regions
from o2p.reporting.tables import Table

IMAGE_COUNT, REGION_COUNT = 10, 30


def _compute_pooling_error(image: np.ndarray, regions: o2p.Regions) -> float:
    dense, frames = compute_dense_sift(image), compute_box_transforms(regions.compute_boxes())
    superpixel_indices, errors = regions.superpixels[dense.rows, dense.columns], [0.0]
    for row, frame, cached in zip(
        regions.members,
        frames,
        pool_regions(dense.values, superpixel_indices, regions.members, frames, "2avg"),
        strict=True,
    ):
        inside = dense.values[row[superpixel_indices]].astype(np.float64)
        if len(inside):
            x = np.hstack([inside[:, :-4], inside[:, -4:] @ frame.T])
            naive = (x.T @ x / len(x))[np.triu_indices(x.shape[1])]
            errors.append(np.linalg.norm(cached - naive) / np.linalg.norm(naive))
    return max(errors)


@limit_threads()
def run_benchmark(overrides: list[str]) -> Table:
    cosines, errors = [], []
    for image in sample_images(overrides, IMAGE_COUNT):
        regions = o2p.propose(image)[:: 150 // REGION_COUNT]
        ours, theirs = (
            o2p.describe(image, regions),
            plain.describe(image, regions.superpixels, regions.members, cached=False),
        )
        cosines.append(
            pd.DataFrame({name: plain.compute_off_diagonal_cosines(ours[name], theirs[name]) for name in ours})
        )
        errors.append(_compute_pooling_error(image, regions))
    rows = [
        [name, column.quantile(0.1), column.min(), 0.992 if name == "emsift_f" else 0.999]
        for name, column in pd.concat(cosines).items()
    ]
    note = (
        f"Cosine of the off-diagonal entries against VLFeat with naive pooling, for {REGION_COUNT} proposals of each "
        f"of {IMAGE_COUNT} VOC2007 test images. Cached second moments differ from naive float64 ones by at most "
        f"{max(errors):.0e} in norm."
    )
    return Table(
        "Agreement with VLFeat",
        pd.DataFrame(rows, columns=["descriptor", "nine regions in ten", "the worst", "target"]),
        [note],
        digits=5,
    )
