"""Write tests/features/vlfeat_reference.npz, so that descriptors are tested against VLFeat without cyvlfeat.

The input is scikit-image's `astronaut`, a public-domain NASA image. This script requires cyvlfeat and imports no o2p.
"""

from pathlib import Path

import numpy as np
import plain
from skimage import data

OUTPUT_PATH = Path(__file__).parents[1] / "tests/features/vlfeat_reference.npz"
STRIDE = 23  # every 23rd local descriptor is stored, which covers all scales and the image borders


def write_reference() -> None:
    """Store the image, two masks, their four pooled descriptors, and a subset of the SIFT and LBP descriptors."""
    image = np.ascontiguousarray(data.astronaut()[:320:4, 40:424:4])
    rows, columns = np.indices(image.shape[:2])
    superpixels = (np.hypot(rows - 30, columns - 46) < 24) + 2 * (rows + columns // 3 > 75)
    members = np.array([[False, True, False, True], [False, False, True, True]])
    arrays = {"image": image, "masks": members[:, superpixels], "stride": np.array(STRIDE)}
    for name, pooled in plain.describe(image, superpixels, members, cached=False).items():
        arrays[name] = pooled.astype(np.float16)
    for name, extract in {"sift": plain.compute_dense_sift, "lbp": plain.compute_dense_lbp}.items():
        values, rows, columns, sizes = (array[::STRIDE] for array in extract(image))
        arrays[f"{name}_values"] = values.astype(np.float16)
        arrays[f"{name}_coordinates"] = np.column_stack([columns, rows, sizes]).astype(np.int16)
    np.savez_compressed(OUTPUT_PATH, **arrays)


if __name__ == "__main__":
    write_reference()
