"""How a dataset's files encode its classes, so that predictions are written in the same values or colours."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from o2p.structures.ground_truth import VOID

type LabelMode = Literal["P", "L", "I", "RGB"]

BACKGROUND = "background"


def is_background(name: str) -> bool:
    """Return whether the class `name` is a spelling of `background`."""
    return name.strip("_").lower() in (BACKGROUND, "bg")


def has_background_class(class_names: Sequence[str]) -> bool:
    """Return whether class 0 of `class_names` is the background, or is not used."""
    return not class_names[0] or is_background(class_names[0])


def unpack_colours(colours: np.ndarray) -> np.ndarray:
    """Return the (..., 3) uint8 channels of an array of 0xRRGGBB integers."""
    return (colours[..., None] >> np.array([16, 8, 0]) & 0xFF).astype(np.uint8)


@dataclass(frozen=True)
class LabelFormat:
    """The value and the colour of each class index, followed by those of void."""

    mode: LabelMode  # a palette of `colours` indexed by `values`; 8-bit or wider `values`; or `colours`
    values: tuple[int, ...]
    colours: tuple[int, ...]  # 0xRRGGBB

    @property
    def void_value(self) -> int | None:
        """The value of void in a label map, if it has one band and no class has that value."""
        *class_values, value = self.values
        return None if self.mode == "RGB" or value in class_values else int(value)

    def _build_lookup(self, entries: tuple[int, ...]) -> np.ndarray:
        lookup = np.full(VOID + 1, entries[-1], np.int64)
        lookup[: len(entries) - 1] = entries[:-1]
        return lookup

    def get_palette(self) -> np.ndarray:
        """Return the (256, 3) uint8 colour of each class index; row 255 is void."""
        return unpack_colours(self._build_lookup(self.colours))

    def encode_values(self, labels: np.ndarray) -> np.ndarray:
        """Return the values of (H, W) class indices `labels`, as uint8, uint16 or int32: the narrowest that fits."""
        low, high = min(self.values), max(self.values)
        dtype = np.int32 if low < 0 or high > 0xFFFF else np.uint16 if high > 0xFF else np.uint8
        return self._build_lookup(self.values).astype(dtype)[labels]

    def encode_image(self, labels: np.ndarray) -> Image.Image:
        """Return (H, W) class indices `labels`, 255 for void, as an image of mode P, L, I;16, I or RGB."""
        if self.mode == "RGB":
            return Image.fromarray(self.get_palette()[labels])
        image = Image.fromarray(self.encode_values(labels))
        if self.mode == "P":
            palette = np.zeros((256, 3), np.uint8)
            # In reverse, so that a class takes precedence over void where they share a value.
            for value, colour in zip(self.values[::-1], unpack_colours(np.array(self.colours[::-1])), strict=True):
                palette[value] = colour
            image.putpalette(palette.tobytes())
        return image
