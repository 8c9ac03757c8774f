"""Small datasets in the layouts that users bring."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from o2p.config.loading import load_config
from o2p.datasets.synthetic import generate_scene
from o2p.errors import map_collecting_errors
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.segmentation.validation import check_record
from o2p.pipelines.splits import load_splits


def save_image(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (array if isinstance(array, Image.Image) else Image.fromarray(np.asarray(array))).save(path, **options)


def make_stripes(*labels):
    return np.repeat(np.repeat(np.array([labels], np.uint8), 4, axis=1), 6, axis=0)


def write_stripes(root, ids="abcde", labels=(0, 1, 2), masks=True):
    """Distinct images, all with the same mask."""
    for name in ids:
        rng = np.random.default_rng(list(name.encode()))
        save_image(root / f"images/{name}.jpg", rng.integers(0, 256, (*make_stripes(*labels).shape, 3), np.uint8))
        if masks:
            save_image(root / f"masks/{name}.png", make_stripes(*labels))
    return root


def write_shapes(root, count):
    """Returns the images and their label maps."""
    images, labels, _ = zip(*map(generate_scene, range(count)), strict=True)
    for number in range(count):
        save_image(root / f"images/{number:02}.png", images[number])
        save_image(root / f"masks/{number:02}.png", labels[number])
    return images, labels


def encode_rle(mask):
    encoded = rle.encode(np.asfortranarray(mask, np.uint8))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


@cache
def _load_default_config():
    return load_config(["experiment=custom", "compute.workers=1"])


def load_dataset(root, workdir="unused", seed=0, dry_run=None, **data):
    """Return the splits of `experiment=custom` with these `data` settings, after decoding every file, and its notes."""
    config = copy.deepcopy(_load_default_config())
    config.data, config.workdir, config.seed = replace(config.data, root=str(root), **data), str(workdir), seed
    loader = DataLoader.from_config(config, workdir == "unused" if dry_run is None else dry_run)
    splits = load_splits(loader, config, needs_test_labels=False)
    map_collecting_errors(check_record, splits.train + splits.test)
    return splits, "\n".join(loader.notes)
