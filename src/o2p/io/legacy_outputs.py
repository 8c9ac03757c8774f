"""Recognises the outputs of o2p 0.2, which wrote a run.json of format 1 and no manifest."""

import json
from pathlib import Path
from typing import Any

from PIL import Image

# A frozen table of what that release wrote, by experiment kind.
_COMMON_NAMES = ("run.json", "table.csv", "table.md", "report.html")
_NAMES_BY_KIND = {
    "segmentation": ("model.h5",),
    "ablations": ("images.png", "pca.png", "proposals.png", "superpixels.csv", "times.csv"),
    "beyond": ("images.csv", "images.png"),
    "proposals": ("proposals.png", "published.csv"),
    "semantic_mkl": ("class_weights.png", "detection.csv", "validation.csv", "weights.png"),
    "table3": ("pooling.csv",),
    None: ("splits.csv",),  # the checks of Table 4
}
# run.json was written last, so a newer file was edited or added. A checkout or copy writes in another order.
_MTIME_TOLERANCE_SECONDS = 2


def read_run_record(directory: Path) -> dict[str, Any] | None:
    """Return the contents of `directory/run.json`, or None if it is missing or is not a run record of o2p's."""
    try:
        record = json.loads((directory / "run.json").read_bytes())
        names = record["settings"]["name"], record["settings"]["title"], record["data"]["name"]
        valid = record["format"] == 1 and "o2p" in record["versions"] and isinstance(record["claims"], list)
    except OSError, ValueError, LookupError, TypeError:
        return None
    return record if valid and None not in names else None


def list_legacy_outputs(directory: Path) -> set[str]:
    """Return the relative POSIX paths of the files in `directory` that o2p 0.2 wrote and that show no later edit."""
    record = read_run_record(directory)
    if not record or "digest" in record["data"]:  # releases that write a manifest record the digest
        return _list_sweep_outputs(directory)
    settings = record["settings"]
    names = [*_COMMON_NAMES, *_NAMES_BY_KIND.get(settings.get("kind"), ())]
    names += ["submission.tar.gz"] * bool(settings.get("submission"))
    max_mtime = (directory / "run.json").stat().st_mtime + _MTIME_TOLERANCE_SECONDS

    def is_unedited(path: Path) -> bool:
        return path.is_file() and path.stat().st_mtime <= max_mtime

    paths = [path for name in names if is_unedited(path := directory / name)]
    predictions = [path for path in directory.glob("predictions/**/*.png") if is_unedited(path) and _has_palette(path)]
    if len(predictions) <= record["data"].get("test_images", 0):  # a surplus cannot be told from the run's own
        paths += predictions
    return {path.relative_to(directory).as_posix() for path in paths}


def _list_sweep_outputs(directory: Path) -> set[str]:
    """The comparison of a sweep whose runs are in the subdirectories 0, 1, ..."""
    paths = [directory / "sweep.csv", directory / "sweep.md"]
    if not all(path.is_file() for path in paths) or "run.json" not in list_legacy_outputs(directory / "0"):
        return set()
    max_mtime = max(path.stat().st_mtime for path in directory.glob("*/run.json")) + _MTIME_TOLERANCE_SECONDS
    return {path.name for path in paths if path.stat().st_mtime <= max_mtime}


def _has_palette(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.mode == "P"
    except OSError:
        return False
