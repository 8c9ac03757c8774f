"""VOC XML files for the generated shapes."""

import shutil

from o2p.datasets.records import ImageRecord

CLASSES = ("background", "striped disc", "checked box", "dotted triangle")


def write_boxes(root, name, directory):
    files = (root / kind / f"{name}.png" for kind in ("SegmentationClass", "SegmentationObject"))
    ground_truth = ImageRecord(name, None, *files, len(CLASSES)).read_ground_truth()
    objects = "".join(
        f"<object><name>{CLASSES[label]}</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for label, (top, left, bottom, right) in zip(
            ground_truth.class_ids, ground_truth.build_object_regions().compute_boxes() + 1, strict=True
        )
    )
    directory.mkdir(exist_ok=True)
    (directory / f"{name}.xml").write_text(f"<annotation>{objects}</annotation>")


def write_box_directory(root, directory):
    """Write three images that are in neither toy split, with their XML files, and return `directory`."""
    for name in ("shapes_020", "shapes_021", "shapes_022"):
        write_boxes(root, name, directory)
        shutil.copy(root / f"JPEGImages/{name}.jpg", directory)
    return directory
