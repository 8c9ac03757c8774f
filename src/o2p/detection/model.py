"""A deformable part model: a mixture of components, each a root filter with parts at twice its resolution."""

from dataclasses import dataclass

import numpy as np

CELL_SIZE = 8
PART_SIZE = (6, 6)
# A part moves at most this many cells from its anchor along each axis.
MAX_DISPLACEMENT = 4


@dataclass(frozen=True)
class MixtureComponent:
    """One star model. Filters have 32 channels: 31 of HOG, and the truncation feature for cells outside the image."""

    root: np.ndarray  # (rows, cols, 32)
    parts: np.ndarray  # (parts, rows, cols, 32)
    anchors: np.ndarray  # (parts, 2): row and column, in part cells from the root's corner
    deformations: np.ndarray  # (parts, 2, 2): per axis (a, b) of the cost a d^2 + b d, d = anchor - position
    biases: np.ndarray  # (2,): for roots in their finest octave, and in the others
    box_regression: np.ndarray  # (2 (1 + parts) + 1, 4): filter centres and a constant -> top, left, bottom, right


@dataclass(frozen=True)
class PartModel:
    """One class's detector."""

    components: tuple[MixtureComponent, ...]
    threshold: float

    @property
    def padding(self) -> np.ndarray:
        """(2,) rows and columns of cells around a pyramid level in which a filter may be placed."""
        return np.max([component.root.shape[:2] for component in self.components], axis=0) + 1
