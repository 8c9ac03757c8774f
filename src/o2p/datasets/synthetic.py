"""A small synthetic dataset in the VOC layout: textured shapes on a smooth random background."""

import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from o2p.io.atomic_write import write_atomically
from o2p.io.images import encode_image, write_labels
from o2p.structures.ground_truth import VOID

SPLITS = {"train": 20, "val": 10, "test": 12}
_IMAGE_SHAPE = (96, 128)


def generate_scene(seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (96, 128, 3) RGB image of `seed` and its (96, 128) class and instance maps, all uint8.

    Colours are random, so only shape and texture identify the class. Object borders are `VOID`.
    """
    rng = np.random.default_rng(seed)
    rows, columns = np.indices(_IMAGE_SHAPE)
    image = cv2.resize(rng.uniform(70, 150, (4, 5, 3)), _IMAGE_SHAPE[::-1], interpolation=cv2.INTER_CUBIC)
    labels, instances = np.zeros(_IMAGE_SHAPE, np.uint8), np.zeros(_IMAGE_SHAPE, np.uint8)
    for instance_id, side in enumerate(rng.permutation(2)[: rng.integers(1, 3)], start=1):
        class_index, radius = rng.integers(3), rng.uniform(16, 26)
        y, x = rows - rng.uniform(30, 66), columns - rng.uniform(28, 38) - 62 * side
        mask, texture = [
            (np.hypot(y, x) < radius, np.sin(x + y) > 0),
            (np.maximum(abs(y), abs(x)) < 0.85 * radius, (x // 4 + y // 4) % 2 == 0),
            ((y < radius) & (abs(x) < 0.55 * (y + radius)), np.hypot(x % 7 - 3, y % 7 - 3) < 2),
        ][class_index]
        colour = rng.permutation([rng.uniform(190, 235), rng.uniform(40, 200), rng.uniform(30, 70)])
        image[mask] = colour * (1 - 0.25 * texture[mask, None])
        labels[mask], instances[mask] = class_index + 1, instance_id
    border = cv2.dilate(instances, np.ones((3, 3), np.uint8)) != instances
    labels[border] = instances[border] = VOID
    return np.clip(image + rng.normal(0, 4, image.shape), 0, 255).astype(np.uint8), labels, instances


def generate_dataset(root: Path) -> None:
    """Write the dataset to the directory `root`, which appears atomically. An existing `root` is unmodified."""
    root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root.parent) as staging_directory:
        staged_root = Path(staging_directory, "staged_root")
        seeds = iter(range(sum(SPLITS.values())))
        seeds_by_split = {split: [next(seeds) for _ in range(count)] for split, count in SPLITS.items()}
        for split, split_seeds in {
            **seeds_by_split,
            "trainval": seeds_by_split["train"] + seeds_by_split["val"],
        }.items():
            write_atomically(
                staged_root / "ImageSets/Segmentation" / f"{split}.txt",
                "".join(f"shapes_{seed:03}\n" for seed in split_seeds),
            )
        for seed in range(sum(SPLITS.values())):
            image, labels, instances = generate_scene(seed)
            write_atomically(
                staged_root / f"JPEGImages/shapes_{seed:03}.jpg", encode_image(Image.fromarray(image), "JPEG")
            )
            write_labels(staged_root / f"SegmentationClass/shapes_{seed:03}.png", labels)
            write_labels(staged_root / f"SegmentationObject/shapes_{seed:03}.png", instances)
        if not root.exists():
            staged_root.rename(root)
