"""DINOv2 patch features (Oquab et al., TMLR 2024), computed by ONNX Runtime."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import cv2
import numpy as np
from PIL import Image

from o2p.features.dinov2_graph import INPUT_NAME, OUTPUT_LAYERS
from o2p.jit.onnx_graph import create_session
from o2p.structures.images import resize_to_working_size

PATCH_SIZE, LONG_SIDE_PATCH_COUNT = 14, 36
_IMAGENET_MEAN, _IMAGENET_STD = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], np.float32)


@dataclass(frozen=True)
class Backbone:
    """The identity of a network. `name` is a repository on the model hub or a directory, and only locates it."""

    name: str = field(compare=False)
    sha256: str  # of its model.safetensors
    dims: int  # of a token
    precision: str = "int8"
    device: str = field(default="cpu", compare=False)


@dataclass(frozen=True, eq=False)
class PatchFeatures:
    """The tokens of one image, in float16 as in the cache, so that cached and computed features give equal scores."""

    layers: np.ndarray  # (h, w, layers, dims): the normalized patch tokens of each of `OUTPUT_LAYERS`
    cls_token: np.ndarray  # (dims,): the class token of the last layer

    @property
    def grid(self) -> np.ndarray:
        """The (h, w, dims) tokens of the last layer."""
        return self.layers[:, :, -1]


class PatchNetwork:
    """The `arrays` of `convert_checkpoint`, ready to run with `threads` threads on `device`."""

    def __init__(self, arrays: Mapping[str, np.ndarray], threads: int = 1, device: str = "cpu") -> None:
        self._arrays = {name: array for name, array in arrays.items() if not name.startswith("graph")}
        self._sessions = [create_session(arrays[f"graph{layer}"].tobytes(), threads, device) for layer in OUTPUT_LAYERS]

    def extract_features(self, image: np.ndarray) -> PatchFeatures:
        """Return the tokens of `image`, (H, W, 3) RGB uint8, resized to 36 patches on its long side."""
        image = resize_to_working_size(image)
        return self.compute_tokens(resize_to_patch_grid(image, LONG_SIDE_PATCH_COUNT))

    def compute_tokens(self, image: np.ndarray) -> PatchFeatures:
        """Return the tokens of an RGB uint8 `image` of (14 h, 14 w, 3)."""
        height, width = image.shape[0] // PATCH_SIZE, image.shape[1] // PATCH_SIZE
        pixels = ((image - _IMAGENET_MEAN) / _IMAGENET_STD).reshape(height, PATCH_SIZE, width, -1)
        patches = pixels.swapaxes(1, 2).reshape(height * width, -1) @ self._arrays["patch_weights"]
        patches += self._arrays["patch_bias"] + self._interpolate_positions(height, width)
        tokens, outputs = np.vstack([self._arrays["prefix_tokens"], patches])[None], []
        for session in self._sessions:
            tokens, normalized = session.run(None, {INPUT_NAME: tokens})
            outputs.append(normalized[0])
        stacked = np.stack(outputs, axis=1, dtype=np.float16)
        return PatchFeatures(stacked[-len(patches) :].reshape(height, width, len(outputs), -1), stacked[0, -1])

    def _interpolate_positions(self, height: int, width: int) -> np.ndarray:
        """Return (height * width, dims) bicubic position embeddings. The models with registers antialias them."""
        positions = self._arrays["positions"]
        identity = np.eye(len(positions), dtype=np.float32)

        def build_matrix(length: int) -> np.ndarray:
            if len(self._arrays["prefix_tokens"]) > 1:
                return np.asarray(Image.fromarray(identity).resize((len(identity), length), Image.Resampling.BICUBIC))
            return cv2.resize(identity, (len(identity), length), interpolation=cv2.INTER_CUBIC)

        rows = np.tensordot(build_matrix(height), positions, 1)
        return (build_matrix(width) @ rows).reshape(height * width, -1)


def resize_to_patch_grid(image: np.ndarray, patch_count: int) -> np.ndarray:
    """Return the (H, W, 3) `image` with a whole number of patches on each side, `patch_count` on the longer one."""
    height, width = (PATCH_SIZE * max(1, round(patch_count * side / max(image.shape[:2]))) for side in image.shape[:2])
    is_reduced = PATCH_SIZE * patch_count < max(image.shape[:2])
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA if is_reduced else cv2.INTER_CUBIC)
