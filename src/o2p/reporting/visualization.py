"""Overlays and line plots."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import distribution
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from o2p.structures.ground_truth import VOID
from o2p.structures.label_format import unpack_colours
from o2p.structures.regions import resize_labels

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_LINE_HEIGHT, _MARGIN, _SWATCH_SIDE, _MIN_LEGEND_WIDTH = 24, 8, 16, 200  # in pixels
_MAX_NAME_LENGTH = 60
_TINT_OPACITY = 0.35
_DISTINCT_COLOURS = (
    *(0x00B4FF, 0xFF2020, 0xFFE000, 0xFF30FF, 0x20E020, 0x2040FF, 0xFF8800, 0x808000, 0x8020C0, 0xC0FF80, 0xFFA0B0),
    *(0x007060, 0x905010, 0xC0B0FF, 0x800030, 0x00FFE0, 0x000080, 0xFFD8A0, 0x507090, 0xE00080, 0x004000),
)
# The (256, 3) colour of each label. A dataset's own colours are often too dark or too similar to show on an image.
OVERLAY_PALETTE = unpack_colours(np.append(np.resize(_DISTINCT_COLOURS, VOID), 0xD0D0D0))


def draw_overlay(image: np.ndarray, labels: np.ndarray, has_background: bool = True) -> np.ndarray:
    """Return the (H, W, 3) uint8 `image` with the regions of `labels`, of any size, tinted and outlined.

    The colours are `OVERLAY_PALETTE`. If `has_background`, the pixels of label 0 stay as they are.
    """
    labels = resize_labels(labels, image.shape).astype(np.uint8)
    colours = OVERLAY_PALETTE.take(labels, axis=0)
    overlay = cv2.addWeighted(image, 1 - _TINT_OPACITY, colours, _TINT_OPACITY, 0)
    cv2.copyTo(colours, cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, _CROSS_KERNEL), overlay)
    if has_background:
        cv2.copyTo(image, (labels == 0).view(np.uint8), overlay)
    return overlay


@cache
def load_font() -> ImageFont.FreeTypeFont:
    """Return Matplotlib's DejaVu Sans, without its slow import. Pillow's default font has no accented letters."""
    path = distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
    return ImageFont.truetype(str(path), 15)


def append_legend(image: np.ndarray, names: Mapping[int, str], values: Mapping[int, int] | None = None) -> Image.Image:
    """Return the (H, W, 3) uint8 `image` above the overlay colour, the number and the name of each label in `names`.

    `values` gives the number to show for each label, by default the label itself.
    """
    texts: dict[int | None, str] = {
        label: f"{values[label] if values else label}  {' '.join(name.split())[:_MAX_NAME_LENGTH]}"
        for label, name in names.items()
    }
    texts, font = texts or {None: "nothing found"}, load_font()
    lengths = [round(font.getlength(text)) + _LINE_HEIGHT + 2 * _MARGIN for text in texts.values()]
    width = max(image.shape[1], _MIN_LEGEND_WIDTH, *lengths)
    x, y, corners = 0, image.shape[0] + _MARGIN, []
    for length in lengths:
        if x + length > width:
            x, y = 0, y + _LINE_HEIGHT
        corners.append((x + _MARGIN, y))
        x += length
    canvas = Image.new("RGB", (width, y + _LINE_HEIGHT), "white")
    canvas.paste(Image.fromarray(image))
    draw = ImageDraw.Draw(canvas)
    for (label, text), (x, y) in zip(texts.items(), corners, strict=True):
        if label is not None:
            draw.rectangle((x, y, x + _SWATCH_SIDE, y + _SWATCH_SIDE), tuple(OVERLAY_PALETTE[label].tolist()))
        draw.text((x + _LINE_HEIGHT * (label is not None), y), text, "black", font)
    return canvas


def plot_curves(x: Sequence[float], lines: Mapping[str, Sequence[float]], x_label: str, y_label: str) -> Figure:
    """Return a figure with each of `lines`, by name, over the counts `x` on a logarithmic axis."""
    from matplotlib.figure import Figure  # slow to import, and most runs draw no plot

    figure = Figure((6, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, values in lines.items():
        axes.semilogx(x, values, marker="o", label=name)
    y_limits = (0, 1.1 * np.nanmax(list(lines.values())))  # a tight axis would magnify noise
    axes.set(xlabel=x_label, ylabel=y_label, ylim=y_limits)
    axes.set_xticks(x, [f"{value:,}" for value in x])
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    if len(lines) > 1:
        axes.legend()
    return figure
