"""Images with their stored sample values, and their conversion to 8-bit RGB."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from PIL import Image

from o2p.errors import O2PError

MAX_CHANNELS = 3
_CLIPPED_FRACTION = 0.001  # of the samples at each end, so that hot pixels do not set the range
_FILL_MAGNITUDE = 1e30  # GIS programs fill float rasters with the type's extreme, often without declaring it
# (maximum, minimum fraction of it that the data must span). A quarter of 16 bits excludes data of up to 14 bits.
_NOMINAL_RANGES = ((1.0, 1 / 8), (255.0, 1 / 8), (65535.0, 1 / 4))
_OVERSHOOT_FRACTION = 0.05  # resampling leaves values slightly outside a nominal range
_MAX_SCALE_RATIO = 32

type IntensityRange = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Raster:
    """An image before its conversion to 8-bit RGB."""

    samples: np.ndarray  # (H, W, bands) integers or floats
    nodata: np.ndarray | None = None  # (H, W) bool; None if every pixel has data
    band_count: int = 0  # of the source, if `samples` holds a selection of its bands

    @classmethod
    def from_image(cls, image: Any) -> Self:
        """Return the raster of a Pillow image of any mode, or of an (H, W) or (H, W, bands) array.

        No-data pixels are the transparent ones of a Pillow image, and those of a masked array with all bands masked.
        """
        if isinstance(image, cls):
            return image
        if isinstance(image, Image.Image):
            return cls(*_split_pillow_image(image))
        array = np.asarray(image)
        samples = array[..., None] if array.ndim == 2 else array
        is_image = samples.ndim == 3 and samples.size and samples.dtype.kind in "biuf"
        if not is_image or (samples.shape[0] <= 4 < samples.shape[2]):
            raise O2PError(
                f"an image must be a numeric (H, W) or (H, W, bands) array, got {array.dtype} {array.shape}; "
                "convert it first"
            )
        nodata = np.ma.getmaskarray(image).reshape(samples.shape).all(axis=2) if np.ma.is_masked(image) else None
        return cls(samples * np.uint8(255) if samples.dtype == bool else samples, nodata)

    @property
    def shape(self) -> tuple[int, int]:
        """(H, W)."""
        return self.samples.shape[0], self.samples.shape[1]

    @property
    def is_8bit(self) -> bool:
        """Whether the samples are used without an intensity range."""
        return self.samples.dtype == np.uint8

    def select_bands(self, bands: Sequence[int]) -> Self:
        """Return the raster of `bands` (see `get_band_indices`), in which non-finite pixels are no-data too.

        A raster that already holds a selection is returned unchanged.
        """
        if self.band_count:
            return self
        band_count = self.samples.shape[2]
        indices = get_band_indices(bands, band_count)
        samples = self.samples if indices == list(range(band_count)) else self.samples[..., indices]
        return self.from_selection(samples, self.nodata, band_count)

    @classmethod
    def from_selection(cls, samples: np.ndarray, nodata: np.ndarray | None, band_count: int) -> Self:
        """Return the raster of (H, W, 1 to 3) `samples`, selected from `band_count` bands, with `nodata` completed."""
        if samples.dtype.kind == "f":
            invalid = ~(np.abs(samples) < np.float64(_FILL_MAGNITUDE)).all(axis=2)
            nodata = invalid if nodata is None else nodata | invalid
        return cls(samples, nodata if nodata is not None and nodata.any() else None, band_count)


def get_band_indices(bands: Sequence[int], band_count: int) -> list[int]:
    """Return the 0-based indices of the 1-based `bands`, or of the first three of `band_count` if `bands` is empty."""
    if bands and max(bands) > band_count:
        raise O2PError(
            f"has {band_count} band{'s' * (band_count > 1)}, but the bands {list(bands)} are selected; "
            "select others with data.bands, or with --bands in `o2p segment`"
        )
    return [band - 1 for band in bands] or list(range(min(band_count, MAX_CHANNELS)))


def find_transparent_pixels(alpha: np.ndarray) -> np.ndarray | None:
    """Return where the (H, W) `alpha` is 0, or None if it is 0 everywhere, as in files that leave it unset."""
    return alpha == 0 if alpha.any() else None


def _split_pillow_image(image: Image.Image) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the (H, W, 1 or 3) samples and the transparent pixels. A palette's transparent entries are colours."""
    key = image.info.get("transparency")
    if image.mode in ("L", "RGB", "F") or image.mode.startswith("I"):
        samples = np.array(image).reshape(image.height, image.width, -1)
        samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)
        return samples, None if key is None else (samples == key).all(axis=2)
    if image.mode == "La":  # Pillow converts premultiplied grey only to LA
        image = image.convert("LA")
    has_alpha = image.mode in ("LA", "PA", "RGBA", "RGBa")
    samples = np.array(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    return samples[..., :3], find_transparent_pixels(samples[..., 3]) if has_alpha else None


@dataclass(frozen=True)
class IntensityStatistics:
    """The intensities of one image's valid pixels, over all its selected bands."""

    sample_type: str  # NumPy's name
    low: float
    high: float
    is_scaled_8bit: bool  # every value is an 8-bit value scaled to 0..65535 or, for floats, to 0..1

    @classmethod
    def from_raster(cls, raster: Raster) -> Self | None:
        """Return the 0.1% and 99.9% quantiles of `raster`, or its extremes if those are equal; None without data."""
        values = (raster.samples if raster.nodata is None else raster.samples[~raster.nodata]).ravel()
        if not values.size:
            return None
        offset = int(_CLIPPED_FRACTION * values.size)
        ranks = [0, offset, values.size - 1 - offset, values.size - 1]
        minimum, low, high, maximum = map(float, np.partition(values, ranks)[ranks])
        if values.dtype.kind == "f":
            is_scaled = 0 <= minimum <= maximum <= 1 and np.abs(np.rint(values * 255) - values * 255).max() < 1e-3
        else:
            is_scaled = 0 <= minimum <= maximum <= 65535 and not (values % np.int32(257)).any()
        return cls(values.dtype.name, *((low, high) if low < high else (minimum, maximum)), bool(is_scaled))


def infer_intensity_range(statistics: Sequence[IntensityStatistics]) -> IntensityRange:
    """Return the (black, white) values for images of one sample type with these `statistics`.

    It is the nominal range 0..1, 0..255 or 0..65535 if the images fill enough of it to keep their contrast, so that a
    full-range image equals its 8-bit version. Otherwise it spans the images' own ranges.
    """
    low, high = min(image.low for image in statistics), max(image.high for image in statistics)
    is_float = np.dtype(statistics[0].sample_type).kind == "f"
    if all(image.is_scaled_8bit for image in statistics):
        return 0.0, 1.0 if is_float else 65535.0
    for maximum, min_span in _NOMINAL_RANGES:
        tolerance = _OVERSHOOT_FRACTION * maximum * is_float
        if low >= -tolerance and high <= maximum + tolerance and (low == high or high - low > min_span * maximum):
            return 0.0, maximum
    return low, high if low < high else low + max(1.0, abs(low))


@dataclass(frozen=True)
class ImageDecoding:
    """How the images of one dataset become 8-bit RGB. A model stores it."""

    bands: tuple[int, ...] = ()  # numbered from 1; empty selects the first three
    intensity_range: IntensityRange | None = None  # (black, white) of images that are not 8-bit
    sample_type: str | None = None  # of the images that the range was measured on; None if the user gave the range

    @classmethod
    def from_options(
        cls, bands: Sequence[int] | None, intensity_range: Sequence[float] | None, names: tuple[str, str]
    ) -> Self:
        """Return the decoding with a user's `bands` and `intensity_range`, whose `names` appear in errors."""
        if bands and (len(bands) > MAX_CHANNELS or not all(isinstance(band, int) and band >= 1 for band in bands)):
            raise O2PError(f"{names[0]} must be 1 to {MAX_CHANNELS} band numbers >= 1, got {list(bands)}")
        if not intensity_range:
            return cls(tuple(bands or ()))
        if len(intensity_range) != 2 or not -math.inf < intensity_range[0] < intensity_range[1] < math.inf:
            raise O2PError(f"{names[1]} must be two finite numbers with low < high, got {list(intensity_range)}")
        return cls(tuple(bands or ()), (float(intensity_range[0]), float(intensity_range[1])))

    def apply_overrides(self, overrides: ImageDecoding) -> Self:
        """Return this decoding with the bands and the range of `overrides`, where those are set."""
        decoding = replace(self, bands=overrides.bands or self.bands)
        if overrides.intensity_range:
            return replace(decoding, intensity_range=overrides.intensity_range, sample_type=overrides.sample_type)
        return decoding

    def fit_range(self, statistics: Sequence[IntensityStatistics]) -> Self:
        """Return this decoding with a range for the commonest sample type in `statistics`, unless it has a range."""
        if self.intensity_range or not statistics:
            return self
        sample_type = Counter(image.sample_type for image in statistics).most_common(1)[0][0]
        selected = [image for image in statistics if image.sample_type == sample_type]
        return replace(self, intensity_range=infer_intensity_range(selected), sample_type=sample_type)

    def select_range(self, raster: Raster) -> IntensityRange:
        """Return the range for `raster`, which holds a band selection and is not 8-bit.

        It is the stored range. The image's own replaces a missing one, and one that was measured on another sample
        type in evidently other units, which would leave the image blank.
        """
        if self.intensity_range and self.sample_type in (None, raster.samples.dtype.name):
            return self.intensity_range
        if not (statistics := IntensityStatistics.from_raster(raster)):
            return self.intensity_range or (0.0, 1.0)
        if self.intensity_range:
            low, high = self.intensity_range
            overlap = min(high, statistics.high) - max(low, statistics.low)
            if overlap * _MAX_SCALE_RATIO >= max(high - low, statistics.high - statistics.low):
                return self.intensity_range
        return infer_intensity_range([statistics])

    def convert_to_rgb(self, raster: Raster) -> np.ndarray:
        """Return `raster` as contiguous (H, W, 3) uint8: round(255 (v - low) / (high - low)), clipped.

        8-bit samples are unchanged. One band is grey, and two are red and green.
        """
        raster = raster.select_bands(self.bands)
        samples = raster.samples if raster.is_8bit else _scale_samples(raster, *self.select_range(raster))
        if samples.shape[2] == 1:
            return np.repeat(samples, MAX_CHANNELS, axis=2)
        if samples.shape[2] == 2:
            return np.dstack([samples, np.zeros(raster.shape, np.uint8)])
        return np.require(samples, requirements=["C", "W"])


def _scale_samples(raster: Raster, low: float, high: float) -> np.ndarray:
    scaled = np.empty(raster.samples.shape, np.uint8)
    row_count = max(1, 2**20 // raster.samples[0].size)  # bounds the float64 temporaries
    for start in range(0, len(scaled), row_count):
        values = raster.samples[start : start + row_count].astype(np.float64).clip(low, high)
        scaled[start : start + row_count] = np.rint(np.nan_to_num(values - low) * (255 / (high - low)))
    if raster.nodata is not None:
        scaled[raster.nodata] = 0
    return scaled
