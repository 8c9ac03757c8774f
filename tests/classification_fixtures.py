"""Generated shapes as classification datasets."""

import numpy as np
import pandas as pd
from part_models import make_random_model, write_model
from PIL import Image

from o2p.cli import main
from o2p.datasets.synthetic import generate_dataset, generate_scene
from o2p.structures.regions import Regions

CLASSES = ["striped disc", "checked box", "dotted triangle"]
SPLITS = {"trainval": range(30), "val": range(20, 30), "test": range(30, 42)}
TOY = ["data=shapes", "vlat.words=4", "vlat.directions=8", "vlat.dims=64", "vlat.cells=[2,3]", "compute.workers=1"]


def write_set(directory):
    """Write shapes/ in VOC's layout, its true boxes/ and random part models/ below `directory`, and return it."""
    root = directory / "shapes"
    generate_dataset(root)
    for subdirectory in (root / "ImageSets/Main", root / "Annotations", directory / "boxes", directory / "models"):
        subdirectory.mkdir()
    boxes = {name: {} for name in CLASSES}
    for seed in range(42):
        _, labels, instances = generate_scene(seed)
        objects = ""
        for mask in (instances == index for index in (1, 2) if index in instances):
            name, (top, left, bottom, right) = (
                CLASSES[labels[mask][0] - 1],
                Regions.from_masks([mask]).compute_boxes()[0] + 1,
            )
            boxes[name].setdefault(seed, []).append(f"shapes_{seed:03} 1 {left} {top} {right} {bottom}\n")
            sides = f"<xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax>"
            objects += f"<object><name>{name}</name><bndbox>{sides}</bndbox></object>"
        (root / f"Annotations/shapes_{seed:03}.xml").write_text(f"<annotation>{objects}</annotation>")
    for split, seeds in SPLITS.items():
        (root / f"ImageSets/Main/{split}.txt").write_text("".join(f"shapes_{seed:03}\n" for seed in seeds))
        for name in CLASSES:
            lines = (f"shapes_{seed:03} {1 if seed in boxes[name] else -1}\n" for seed in seeds)
            (root / f"ImageSets/Main/{name}_{split}.txt").write_text("".join(lines))
    for index, name in enumerate(CLASSES):
        (directory / f"boxes/{name}.txt").write_text("".join(line for lines in boxes[name].values() for line in lines))
        write_model(directory / f"models/{name}_final.mat", make_random_model(index))
    return directory


def write_class_directories(root, seeds=range(30)):
    """Write the first object of each scene in `seeds` to `root/<class>/<seed>.png`, and return `root`."""
    for seed in seeds:
        image, labels, instances = generate_scene(seed)
        rows, columns = np.nonzero(instances == 1)
        directory = root / CLASSES[labels[rows[0], columns[0]] - 1]
        directory.mkdir(parents=True, exist_ok=True)
        crop = image[rows.min() : rows.max(), columns.min() : columns.max()]
        Image.fromarray(crop).save(directory / f"{seed:02}.png")
    return root


def write_split_directories(root):
    """Write class directories below `root/train` and `root/test`, and return `root`."""
    write_class_directories(root / "train", range(20))
    write_class_directories(root / "test", range(20, 30))
    return root


def read_scores(path):
    """Return the score columns of a `scores.csv` or of the output of `o2p classify`."""
    return pd.read_csv(path).filter(like="score_")


def assert_classify_reproduces_scores(run_directory, image_pattern, *options):
    """Check `o2p classify` against the run's `scores.csv`. `image_pattern` formats an image id as its path."""
    expected, output_path = pd.read_csv(run_directory / "scores.csv"), run_directory / "classified.csv"
    paths = [str(image_pattern).format(image_id) for image_id in expected["image"]]
    model_path = run_directory / "model.h5"
    assert main(["classify", *paths, f"--model={model_path}", f"--out={output_path}", "--workers=1", *options]) == 0
    actual = pd.read_csv(output_path)
    assert list(actual["image"]) == paths
    assert list(actual["label"]) == list(expected["label"])
    pd.testing.assert_frame_equal(read_scores(output_path), expected.filter(like="score_"), atol=1e-4, rtol=0)
