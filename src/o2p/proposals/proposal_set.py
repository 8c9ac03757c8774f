"""An image's proposals, with the generator's quality and foreground estimates."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from o2p.structures.regions import Regions


@dataclass(frozen=True, eq=False)
class ProposalSet:
    """The ranked segments of one image."""

    regions: Regions  # best first
    quality: np.ndarray  # (regions,) float32 in 0..1: the estimated square of the best IoU with an object
    foreground: np.ndarray  # (superpixels,) float32: the foreground probability

    @classmethod
    def from_ranks(cls, regions: Regions) -> Self:
        """Return proposals for ranked `regions` without scores: the quality at rank k is 0.5 / sqrt(1 + k)."""
        quality = (0.5 / np.sqrt(1 + np.arange(len(regions)))).astype(np.float32)
        return cls(regions, quality, quality @ regions.members / max(quality.sum(), np.float32(1e-6)))

    def select_top(self, count: int) -> Self:
        """Return the first `count` proposals."""
        return type(self)(self.regions[:count], self.quality[:count], self.foreground)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays by stored key, with the superpixel map in the smallest sufficient dtype."""
        superpixels, members = self.regions.superpixels, self.regions.members
        compact = superpixels.astype(np.min_scalar_type(members.shape[1]))
        return {"superpixels": compact, "members": members, "quality": self.quality, "foreground": self.foreground}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the proposals whose `to_arrays()` is `arrays`."""
        return cls(Regions(arrays["superpixels"], arrays["members"]), arrays["quality"], arrays["foreground"])
