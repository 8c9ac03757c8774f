"""Predicted label maps as files: a TIFF for a georeferenced or calibrated TIFF image, and otherwise a PNG."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from o2p.io.image_formats import is_tiff_file, report_decoding_errors
from o2p.io.images import ImageSource, get_source_path
from o2p.io.output_directory import write_named_files

if TYPE_CHECKING:
    from o2p.io.calibration import Calibration

LABEL_SUFFIXES = (".png", ".tif")


def read_calibration(source: ImageSource) -> Calibration | None:
    """Return the georeference and pixel size of `source` if it is a TIFF file that has either. No pixel is decoded."""
    path = get_source_path(source)
    with report_decoding_errors(source):
        if path is None or not is_tiff_file(path):
            return None
        from o2p.io.calibration import read_tiff_calibration  # tifffile is slow to import

        return read_tiff_calibration(path)


def encode_label_tiff(
    image: Image.Image | np.ndarray, calibration: Calibration | None, void_value: int | None, software: str = "o2p"
) -> bytes:
    """Return `encode_calibrated_tiff` of `image`, with no calibration tags if `calibration` is None."""
    from o2p.io.calibration import Calibration, encode_calibrated_tiff

    return encode_calibrated_tiff(image, calibration or Calibration(), void_value, software)


def write_predictions(
    directory: Path, png_files: Mapping[str, bytes], sources: Mapping[str, ImageSource], void_value: int | None = 255
) -> None:
    """Write each of `png_files`, by id, to `directory/<id>.png`, or to `<id>.tif` if its source is calibrated.

    `void_value` is the stored value of void pixels, which a TIFF declares as its no-data value.
    """
    tiff_files = {}
    for identifier, content in png_files.items():
        if calibration := read_calibration(sources[identifier]):
            tiff_files[identifier] = encode_label_tiff(Image.open(io.BytesIO(content)), calibration, void_value)
    write_named_files(directory, {key: png_files[key] for key in png_files if key not in tiff_files}, ".png")
    write_named_files(directory, tiff_files, ".tif")
