"""Whether a run uses the data and baseline that a published claim is about."""

from o2p.config.sections import DataConfig

APPROXIMATE_BASELINE_NOTE = "The baseline is our approximation of SVR-SEGM."
# Image counts of the official labelled splits: segmentation, then classification.
_VOC_SPLIT_SIZES = {
    "VOC2007": (209, 213, 422, 210, 2501, 2510, 5011, 4952),
    "VOC2011": (1112, 1111, 2223),
    "VOC2012": (1464, 1449, 2913),
}
_MIN_TRAIN_FRACTION = 0.99  # copies of test images are removed from the training split


def is_complete_voc(data: DataConfig, train_count: int, test_count: int) -> bool:
    """Return whether `data`, with these image counts, is complete official splits of a VOC release.

    That is the condition for judging a claim on VOC. The name alone is insufficient, since `data.root` may point to any
    data in VOC's layout.
    """
    sizes = _VOC_SPLIT_SIZES.get(data.name, ())
    if data.limit or data.classes or data.type != "voc" or test_count not in sizes:
        return False
    return bool(data.sbd) or any(_MIN_TRAIN_FRACTION * size <= train_count <= size for size in sizes)
