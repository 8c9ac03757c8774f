"""MATLAB files, version 5 or 7.3: segment proposals and SBD's masks."""

import zlib
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy import ndimage
from scipy.io import loadmat
from scipy.io.matlab import MatReadError

from o2p.errors import O2PError
from o2p.structures.regions import Regions

_CONTOUR_LEVEL = 5  # the threshold that the O2P release applies to its contour maps


def read_variables(path: Path) -> dict[str, Any]:
    """Return the variables of the MAT file `path` by name, with MATLAB's shapes. A cell array has dtype object."""
    try:
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                return {name: _decode_hdf5_entry(entry) for name, entry in file.items() if not name.startswith("#")}
        return {name: value for name, value in loadmat(str(path), appendmat=False).items() if not name.startswith("__")}
    except FileNotFoundError:
        raise O2PError(f"{path}: does not exist; restore it, or remove its image from the split") from None
    except (OSError, ValueError, TypeError, IndexError, MatReadError, zlib.error) as error:
        raise O2PError(f"{path}: cannot be read as a MATLAB file ({error}); replace it") from None


def _decode_hdf5_entry(entry: h5py.Dataset | h5py.Group) -> Any:
    if isinstance(entry, h5py.Group):
        return {name: _decode_hdf5_entry(field) for name, field in entry.items()}
    if entry.attrs.get("MATLAB_empty"):
        return np.zeros(entry[()].ravel())
    values = np.asarray(entry[()]).T  # MATLAB is column-major
    if values.dtype.kind == "O":
        for index in np.ndindex(values.shape):
            values[index] = _decode_hdf5_entry(entry.file[values[index]])
    return values


def read_sbd(path: Path) -> np.ndarray:
    """Return the (H, W) label map of the SBD `cls` or `inst` file `path`."""
    variables = read_variables(path)
    for name in ("GTcls", "GTinst"):
        if name in variables:
            labels = variables[name]["Segmentation"]
            return np.ascontiguousarray(labels.item() if labels.dtype.kind == "O" else labels)
    raise O2PError(f"{path}: holds {', '.join(variables) or 'nothing'}, but an SBD file has GTcls or GTinst")


def read_matlab_proposals(path: Path, count: int) -> tuple[Regions, bool]:
    """Return the first `count` proposals of the CPMC, O2P or MCG file `path`, and whether it has superpixels."""
    variables = read_variables(path)
    try:
        if {"superpixels", "labels"} <= variables.keys():
            return _decode_mcg_regions(variables, count), True
        if "sp_app" in variables and variables.keys() & {"sp", "ucm2"}:
            superpixels = variables["sp"] if "sp" in variables else _label_contour_regions(variables["ucm2"])
            return Regions(superpixels.astype(np.int32) - 1, variables["sp_app"].T[:count]), True
        if "masks" in variables:
            return Regions.from_masks(np.atleast_3d(variables["masks"]).transpose(2, 0, 1)[:count]), False
    except (ValueError, IndexError, AttributeError) as error:
        raise O2PError(f"{path}: its variables are inconsistent ({error}); replace it") from None
    raise O2PError(
        f"{path}: holds {', '.join(variables) or 'nothing'}, but a proposal file has masks (CPMC), "
        "ucm2 and sp_app (O2P), or superpixels and labels (MCG)"
    )


def _decode_mcg_regions(variables: dict[str, Any], count: int) -> Regions:
    # MCG's order is already diversified. Sorting by its `scores` would put near-duplicates first.
    superpixels, id_lists = variables["superpixels"].astype(np.int32) - 1, variables["labels"].ravel()[:count]
    members = np.zeros((len(id_lists), superpixels.max() + 1), bool)
    for row, superpixel_ids in zip(members, id_lists, strict=True):
        row[np.ravel(superpixel_ids).astype(int) - 1] = True
    return Regions(superpixels, members)


def _label_contour_regions(contours: np.ndarray) -> np.ndarray:
    # Labelling the transpose numbers the components in column-major order.
    components, _ = ndimage.label(contours.T <= _CONTOUR_LEVEL, np.ones((3, 3)))
    return components.T[1::2, 1::2]
