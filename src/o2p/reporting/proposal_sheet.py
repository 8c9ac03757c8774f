"""A contact sheet of an image's best proposals with their class scores."""

import math

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from o2p.inference.scored_proposals import ScoredProposals
from o2p.reporting.visualization import load_font
from o2p.structures.regions import resize_labels

_TILE_SIDE, _MIN_TILE_WIDTH, _MARGIN, _LINE_HEIGHT = 280, 180, 8, 20  # in pixels
_MIN_COLUMN_COUNT = 4
_CLASSES_PER_TILE = 3
_OUTLINE_COLOUR = (255, 230, 0)


def draw_top_proposals(image: np.ndarray, proposals: ScoredProposals, count: int) -> Image.Image:
    """Return a grid of the first `count` of the `proposals` of `image`, (H, W, 3) RGB uint8, in reading order.

    Each tile outlines one region on the dimmed image, above its three highest class scores.
    """
    scale = _TILE_SIDE / max(image.shape[:2])
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    thumbnail = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    superpixels, count = (
        resize_labels(proposals.regions.superpixels, (height, width)),
        min(count, len(proposals.scores)),
    )
    line_count = 1 + min(_CLASSES_PER_TILE, len(proposals.class_names))
    text_width = max(width, _MIN_TILE_WIDTH)
    cell_width, cell_height = text_width + _MARGIN, height + line_count * _LINE_HEIGHT + 2 * _MARGIN
    column_count = max(min(count, _MIN_COLUMN_COUNT), math.ceil(math.sqrt(count)), 1)
    row_count = max(1, math.ceil(count / column_count))
    sheet = Image.new("RGB", (column_count * cell_width + _MARGIN, row_count * cell_height + _MARGIN), "white")
    draw, font = ImageDraw.Draw(sheet), load_font()
    if not count:
        draw.text((_MARGIN, _MARGIN), "no proposals", "black", font)
    for index, scores in enumerate(proposals.scores[:count]):
        left, top = _MARGIN + index % column_count * cell_width, _MARGIN + index // column_count * cell_height
        sheet.paste(_highlight_mask(thumbnail, proposals.regions.members[index][superpixels]), (left, top))
        top += height + _MARGIN // 2
        draw.text((left, top), f"#{index + 1} (proposal {proposals.ranks[index]})", "dimgray", font)
        for line, column in enumerate(np.argsort(-scores, kind="stable")[:_CLASSES_PER_TILE], 1):
            if np.isfinite(scores[column]):
                text = _truncate_text(f"{scores[column]:.2f} {proposals.class_names[column]}", font, text_width)
                draw.text((left, top + line * _LINE_HEIGHT), text, "black", font)
    return sheet


def _highlight_mask(image: np.ndarray, mask: np.ndarray) -> Image.Image:
    tile = np.where(mask[..., None], image, (0.3 * image.mean(axis=2, keepdims=True) + 20).astype(np.uint8))
    tile[cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) > 0] = _OUTLINE_COLOUR
    return Image.fromarray(tile)


def _truncate_text(text: str, font: ImageFont.FreeTypeFont, max_width: int) -> str:
    """Return `text` on one line, with an ellipsis if it is wider than `max_width` pixels."""
    text = " ".join(text.split())[:max_width]
    while font.getlength(text) > max_width:
        text = f"{text[:-2]}…"
    return text
