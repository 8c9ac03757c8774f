"""`o2p segment`: its start, one photograph, a very large one, and many.

`photos=1000` sets how many are "many": the test split's images, repeated under new names. `model=` is `--model`.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import pandas as pd
from bench.common import load_voc2007, measure_mean_seconds
from PIL import Image

from o2p.commands.score import score_directories
from o2p.engine.limits import GB
from o2p.engine.monitoring import ResourceMonitor
from o2p.io.input_images import InputImage
from o2p.jit.threads import limit_threads
from o2p.pipelines.segmentation.batch_inference import BatchSegmenter
from o2p.reporting.tables import Table
from o2p.segmenter import load_model

_SAMPLES, _REPEATS = 5, 3


def _measure_command(*arguments: str | Path, repeats: int = 1, **environment: str) -> tuple[float, float]:
    """The median wall time of `o2p` in a new process, and the peak memory of it and its workers."""
    monitors = [ResourceMonitor() for _ in range(repeats)]
    with ResourceMonitor() as idle:  # a meter counts this process too
        pass
    for monitor in monitors:
        if "--out" in arguments:  # outputs that are up to date would be skipped
            shutil.rmtree(arguments[arguments.index("--out") + 1], ignore_errors=True)
        with monitor:
            subprocess.check_output([sys.executable, "-m", "o2p", *arguments], env=os.environ | environment)
    peak = max(monitor.peak_bytes for monitor in monitors) - idle.peak_bytes
    return median(monitor.seconds for monitor in monitors), peak / GB


def _write_enlarged_image(image_path: Path, path: Path) -> Path:
    """24 megapixels of the same scene, with a sensor's grain to decode and a phone's orientation tag."""
    with Image.open(image_path) as small:
        scale = (24e6 / small.width / small.height) ** 0.5
        large = small.convert("RGB").resize((round(small.width * scale), round(small.height * scale)))
    large = Image.blend(large, Image.effect_noise(large.size, 64).convert("RGB"), 0.06)
    exif = Image.Exif()
    exif[0x0112] = 6
    large.transpose(Image.Transpose.ROTATE_90).save(path, quality=92, exif=exif)
    return path


def run_benchmark(overrides: list[str]) -> Table:
    benchmark_overrides = dict(
        argument.split("=", 1) for argument in overrides if argument.startswith(("photos=", "model="))
    )
    loader, splits = load_voc2007(
        [argument for argument in overrides if argument.partition("=")[0] not in benchmark_overrides]
    )
    name, test = benchmark_overrides.get("model", "deep"), splits.test
    count = max(len(test), int(benchmark_overrides.get("photos", 0)))
    Path(loader.config.workdir).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=loader.config.workdir) as directory:
        root = Path(directory).absolute()
        small = [record.image for record in test[:: -(-len(test) // _SAMPLES)]]
        large = [_write_enlarged_image(image_path, root / f"large-{image_path.stem}.jpg") for image_path in small]
        (root / "many").mkdir()
        for number in range(count):
            repetition, record = number // len(test), test[number % len(test)]
            shutil.copy(
                record.image, root / "many" / f"{record.id}{f'-{repetition}' * bool(repetition)}{record.image.suffix}"
            )
        (root / "ids.txt").write_text("".join(f"{record.id}\n" for record in test))

        def measure_segment(image_paths: Path, out: str, repeats: int = 1) -> tuple[float, float]:
            arguments = "segment", image_paths, "--model", name, "--out", root / out
            return _measure_command(*arguments, repeats=repeats, NUMBA_CACHE_DIR=str(root / "numba"))

        rows = {
            "o2p --help": (_measure_command("--help", repeats=_REPEATS)[0], None),
            "the first command, with nothing compiled": measure_segment(small[0], "one"),
            "a later command, one VOC image": measure_segment(small[0], "one", _REPEATS),
            "a later command, one 24-megapixel photo": measure_segment(large[0], "one", _REPEATS),
            f"a later command, {count:,} images": (many := measure_segment(root / "many", "labels")),
        }
        model = load_model(name)
        segmenter = BatchSegmenter(model, root / "one")
        with limit_threads():
            one, two, big = (
                measure_mean_seconds(
                    segmenter.segment_image,
                    [(InputImage(image_path, image_path.stem), threads) for image_path in image_paths],
                )
                for image_paths, threads in ((small, 1), (small, 2), (large, 1))
            )
        rows["in process, a VOC image, one thread"] = one, None
        rows["in process, a VOC image, two threads"] = two, None
        rows["in process, a 24-megapixel photo, one thread"] = big, None
        (root / "classes.txt").write_text(
            "".join(f"{index} {name}\n" for index, name in enumerate(model.classes) if name)
        )
        scores = score_directories(root / "labels", test[0].labels.parent, root / "ids.txt", root / "classes.txt")
    notes = [
        f"Model {Path(name).name}. A 24-megapixel photo takes {big / one:.2f} times as long as a VOC image (target: at "
        f"most 3, in under 2 GB), and two threads are {one / two:.2f} times as fast as one. Times in process are means "
        f"over {len(small)} scenes, from reading the file to writing both outputs; the large photos are those scenes "
        "enlarged, with grain, as JPEG files. Memory is the resident size of the command and its workers, summed.",
        f"Many images take {many[0] / count:.2f} s each. Scored as by o2p score, the {len(test)} of the test split "
        f"have a mean IoU of {scores.frame['IoU'].iloc[-1]:.2f}.",
    ]
    frame = pd.DataFrame([[work, *row] for work, row in rows.items()], columns=["work", "s", "peak memory, GB"])
    return Table("Segmenting photographs", frame, notes, digits=2)
