"""Draw the README's picture: a photograph, and `o2p segment`'s overlays with each bundled model."""

import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

from o2p import cli
from o2p.segmenter import BUNDLED_MODEL_NAMES


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        photo = Path(folder, "photo.png")
        Image.fromarray(data.astronaut()).resize((300, 300), Image.Resampling.LANCZOS).save(photo)
        panels = [np.array(Image.open(photo))]
        for model in BUNDLED_MODEL_NAMES:
            if cli.main(["segment", str(photo), "--model", model, "--out", f"{folder}/{model}"]):
                raise SystemExit(1)
            panels.append(np.array(Image.open(Path(folder, model, "overlays/photo.jpg"))))
    height = max(map(len, panels))
    padded = [np.pad(panel, [(0, height - len(panel)), (0, 6), (0, 0)], constant_values=255) for panel in panels]
    Image.fromarray(np.hstack(padded)).save("docs/example.jpg", quality=88)


if __name__ == "__main__":
    main()
