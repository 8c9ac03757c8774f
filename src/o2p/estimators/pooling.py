"""Region pooling as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator, TransformerMixin

from o2p.descriptors.region_descriptors import (
    LEARNED_DESCRIPTORS,
    PAPER_DESCRIPTORS,
    Features,
    describe,
    fuse_descriptors,
)
from o2p.errors import O2PError
from o2p.jit.threads import limit_threads
from o2p.structures.images import resize_to_working_size, to_rgb_array
from o2p.structures.regions import resize_labels


class SecondOrderPooling(TransformerMixin, BaseEstimator):
    """A stateless transformer from images, or regions of them, to (len(X), dims) float32 fused descriptors.

    X is a list of uint8 images of any sizes, a list of (image, mask) pairs, or an (n, H, W, 3) array. A mask is (H, W)
    and nonzero on its region; without one the region is the whole image. Images are resized to a long side of at
    most 500 pixels. The parameters are those of `Features`, and `n_jobs` is the thread count.
    """

    def __init__(
        self,
        descriptors: tuple[str, ...] = Features.descriptors,
        pooling: str = Features.pooling,
        colour: bool = Features.colour,
        geometry: bool = Features.geometry,
        power: float = Features.power,
        n_jobs: int | None = None,
    ) -> None:
        self.descriptors = descriptors
        self.pooling = pooling
        self.colour = colour
        self.geometry = geometry
        self.power = power
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """Validate the parameters and return self. `X` and `y` are ignored."""
        self._build_features()
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the (len(X), dims) float32 fused descriptor of each image or (image, mask) pair in `X`."""
        features = self._build_features()
        if isinstance(X, np.ndarray) and X.dtype != object and X.ndim != 4:
            raise O2PError(f"X has the shape {X.shape}; give (n, H, W, 3), or a list of images such as [image]")
        descriptors = np.empty((len(X), sum(features.get_dims().values())), np.float32)

        def describe_item(index: int, item: Any) -> None:
            try:
                image, mask = _prepare_item(item)
            except O2PError as error:
                raise O2PError(f"X[{index}]: {error}") from None
            descriptors[index] = fuse_descriptors(describe(image, mask[None], features), features.power)[0]

        with limit_threads():
            Parallel(self.n_jobs, require="sharedmem")(delayed(describe_item)(*entry) for entry in enumerate(X))
        return descriptors

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the (dims,) column names, `<descriptor>_<index>`. `input_features` is ignored."""
        dims = self._build_features().get_dims()
        return np.array([f"{name}_{index}" for name in dims for index in range(dims[name])], object)

    def _build_features(self) -> Features:
        if isinstance(self.descriptors, str) or set(self.descriptors) & set(LEARNED_DESCRIPTORS):
            raise O2PError(
                f"descriptors must be a tuple of {', '.join(PAPER_DESCRIPTORS)} or registered names, "
                f"got {self.descriptors!r}"
            )
        if not 0 < self.power <= 1:
            raise O2PError(f"power is {self.power!r}; it must be over 0 and at most 1")
        return Features(**{name: value for name, value in self.get_params().items() if name != "n_jobs"})

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.input_tags.two_d_array = False
        return tags


def _prepare_item(item: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the image and the bool mask of one `item` of X, both at the working size."""
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    image = to_rgb_array(item[0] if is_pair else item)
    mask = np.asarray(item[1]) if is_pair else np.ones(image.shape[:2], bool)
    if mask.shape != image.shape[:2]:
        raise O2PError(f"the mask is {mask.shape} but the image is {image.shape[:2]}; they must match")
    resized = resize_to_working_size(image)
    return resized, resize_labels(mask, resized.shape) != 0
