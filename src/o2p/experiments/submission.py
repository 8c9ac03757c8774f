"""Whether a segmentation run can be submitted to the VOC evaluation server, and to which competition."""

import re
from pathlib import Path

from o2p.config.schemas import SegmentationConfig
from o2p.datasets.voc import VOC_CLASS_NAMES

_VOC_NAME = re.compile(r"VOC20(0[7-9]|1[0-2])")


def find_submission_obstacle(config: SegmentationConfig) -> str | None:
    """Return why the run in `config` cannot give a correct and complete submission, or None if it can."""
    data = config.data
    if not _VOC_NAME.fullmatch(data.name):
        return f"data.name is {data.name!r}, expected a VOC year"
    if data.root and (name := Path(data.root).absolute().name).upper() != data.name:
        return f"the directory data.root is named {name!r}, expected {data.name!r}, so its year is not confirmed"
    if data.classes and tuple(data.classes) != tuple(VOC_CLASS_NAMES):
        return "data.classes differs from VOC's classes"
    if data.limit:
        return f"data.limit is {data.limit}, and a submission needs the whole test split"
    if data.test not in ("val", "test"):
        return f"data.test is {data.test!r}, expected 'val' or 'test'"
    return None


def format_submission_directory(config: SegmentationConfig) -> str:
    """Return the archive's inner directory: comp5 if only that year's training data was used, otherwise comp6."""
    uses_external_data = (
        config.data.sbd
        or config.proposals.type != "generated"  # bundled generators and proposal files were trained elsewhere
        or config.proposals.guided  # DINOv2
        or any(name.startswith("patch_") for name in config.features.descriptors)  # DINOv2
        or (config.boxes.use and (config.boxes.folder or config.boxes.split not in ("train", "val", "trainval")))
        or config.data.train not in ("train", "val", "trainval")
    )
    return f"results/{config.data.name}/Segmentation/comp{6 if uses_external_data else 5}_{config.data.test}_cls"
