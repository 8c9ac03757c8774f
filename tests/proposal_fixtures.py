"""Writers of external proposals in each supported format."""

import json

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask
from scipy.io import savemat

PROPOSAL_FORMATS = ("mat", "npy", "npz", "png", "sam_png", "sam_json", "sa1b_json")


def encode_rle(mask):
    encoded = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": encoded["size"], "counts": encoded["counts"].decode()}


def make_annotations(masks, score_key="predicted_iou", **fields):
    """Return annotations in reverse order, with scores that restore the order of `masks`."""
    return [{"segmentation": encode_rle(mask), score_key: 1 / (1 + i), **fields} for i, mask in enumerate(masks)][::-1]


def write_proposals(directory, image_id, masks, file_format):
    """Write (n, H, W) bool `masks`, best first, and return the path. Formats with scores are stored in reverse."""
    directory.mkdir(parents=True, exist_ok=True)
    extension = file_format.rpartition("_")[2]
    path, scores = directory / f"{image_id}.{extension}".removesuffix(".png"), np.linspace(0, 1, len(masks))
    if extension == "mat":
        savemat(path, {"masks": masks.transpose(1, 2, 0)})
    elif extension == "npy":
        np.save(path, masks)
    elif extension == "npz":
        np.savez_compressed(path, masks=masks[::-1].astype(np.uint8), scores=scores)
    elif extension == "json":
        annotations = make_annotations(masks)
        path.write_text(json.dumps(annotations if file_format == "sam_json" else {"annotations": annotations}))
    else:
        path.mkdir()
        for index, mask in enumerate(masks if file_format == "png" else masks[::-1]):
            Image.fromarray(mask * np.uint8(255)).save(path / f"{index}.png")
        if file_format == "sam_png":
            rows = [f"{index},{score}" for index, score in enumerate(scores)]
            (path / "metadata.csv").write_text("\n".join(["id,predicted_iou", *rows]))
    return path
