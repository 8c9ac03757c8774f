"""A grid of images beside their ground truth, for checking by eye how a dataset is read."""

from collections.abc import Iterable, Mapping

import numpy as np
from PIL import Image, ImageDraw

from o2p.reporting.visualization import append_legend, draw_overlay, load_font

_TILE_SIZE = (240, 180)
_COLUMN_COUNT, _MARGIN, _CAPTION_HEIGHT, _MAX_CAPTION_LENGTH = 3, 8, 22, 48


def _fit_to_tile(image: np.ndarray) -> Image.Image:
    height, width = image.shape[:2]
    scale = min(_TILE_SIZE[0] / width, _TILE_SIZE[1] / height)
    return Image.fromarray(image).resize((max(1, round(width * scale)), max(1, round(height * scale))))


def draw_contact_sheet(
    tiles: Iterable[tuple[str, np.ndarray, np.ndarray]],
    names: Mapping[int, str],
    has_background: bool,
) -> Image.Image:
    """Return each (caption, (H, W, 3) image, (H, W) labels) of `tiles` as the image and its overlay, above a legend.

    `names` and `has_background` are as in `append_legend` and `draw_overlay`.
    """
    # Overlays are drawn before resizing, so that their outlines do not hide thin regions.
    rows = [
        (caption, _fit_to_tile(image), _fit_to_tile(draw_overlay(image, labels, has_background)))
        for caption, image, labels in tiles
    ]
    cell_width, cell_height = 2 * _TILE_SIZE[0] + 2 * _MARGIN, _TILE_SIZE[1] + _CAPTION_HEIGHT + _MARGIN
    row_count = max(1, -(-len(rows) // _COLUMN_COUNT))
    sheet = Image.new("RGB", (_COLUMN_COUNT * cell_width, row_count * cell_height), "white")
    for index, (caption, thumbnail, overlay) in enumerate(rows):
        left, top = index % _COLUMN_COUNT * cell_width + _MARGIN, index // _COLUMN_COUNT * cell_height
        text = caption if len(caption) <= _MAX_CAPTION_LENGTH else f"…{caption[-_MAX_CAPTION_LENGTH:]}"
        ImageDraw.Draw(sheet).text((left, top + 2), text, "black", load_font())
        sheet.paste(thumbnail, (left, top + _CAPTION_HEIGHT))
        sheet.paste(overlay, (left + thumbnail.width + 2, top + _CAPTION_HEIGHT))
    return append_legend(np.asarray(sheet), names)
