"""The interface of a dataset reader."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from o2p.datasets.records import ImageRecord


class Dataset(Protocol):
    """A segmentation dataset. A class decorated with `register_dataset` is called with the `Path` of `data.root`.

    A registered class whose masks are not images may add a static method `read_mask(path)`, which returns the (H, W)
    integers of a `labels` or `instances` file. It runs on the workers.
    """

    @property
    def class_names(self) -> Sequence[str] | None:
        """The class list, as the lines of classes.txt, or None to make each mask value a class."""

    def read_split(self, name: str) -> Iterable[ImageRecord]:
        """Return the images of the split `name`. If the test split is empty, training images are held out."""


@dataclass(frozen=True)
class ListedDataset:
    """A `Dataset` whose records are already listed, by split name."""

    class_names: Sequence[str] | None
    splits: Mapping[str, Sequence[ImageRecord]]

    def read_split(self, name: str) -> Sequence[ImageRecord]:
        """Return the records of the split `name`, or none."""
        return self.splits.get(name, [])
