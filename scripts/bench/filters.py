"""Filter responses of the 20 part models: tiled Fourier transforms against im2col with a BLAS product."""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from bench.common import measure_mean_seconds, sample_images
from numpy.lib.stride_tricks import sliding_window_view

from o2p.config.loading import load_config
from o2p.datasets.part_models import read_part_model
from o2p.datasets.voc import VOC_CLASS_NAMES
from o2p.detection.dpm import PartDetector, append_truncation_channel, build_filter_groups
from o2p.detection.pyramid import build_feature_pyramid
from o2p.jit.threads import limit_threads
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.segmentation.timing import measure_seconds
from o2p.pipelines.semantic_pooling.detector_loading import locate_part_models
from o2p.reporting.tables import Table

IMAGE_COUNT, LEVELS = 10, 10


def compute_im2col_responses(maps: Sequence[np.ndarray], filters: np.ndarray) -> Iterator[np.ndarray]:
    """The same placements as `FilterBank`, with all filters in one product a map."""
    count, rows, cols, _ = filters.shape
    for features in maps:
        padded = np.pad(features, [(rows - 1,) * 2, (cols - 1,) * 2, (0, 0)])
        patches = sliding_window_view(padded, filters.shape[1:])[:, :, 0]
        columns = patches.reshape(-1, filters[0].size)
        yield (columns @ filters.reshape(count, -1).T).reshape(*patches.shape[:2], count)


@limit_threads()
def run_benchmark(overrides: list[str]) -> Table:
    config = load_config(["experiment=semantic_mkl", *overrides])
    paths = locate_part_models(DataLoader.from_config(config), config.detector, VOC_CLASS_NAMES[1:])
    detector = PartDetector(list(map(read_part_model, paths)))
    banks = detector.root_bank, detector.part_bank
    filters = [np.concatenate(groups) for groups in build_filter_groups(detector.models)]
    images = sample_images(overrides, IMAGE_COUNT)
    total = measure_mean_seconds(detector.detect_objects, [(image, LEVELS) for image in images])
    seconds, error = np.zeros(2), 0.0
    for image in images:
        pyramid = build_feature_pyramid(image, LEVELS)
        for bank, weights, levels in zip(banks, filters, (pyramid.roots, pyramid.parts), strict=True):
            maps = append_truncation_channel(levels)
            seconds += [
                measure_seconds(deque, method, 0)
                for method in (compute_im2col_responses(maps, weights), bank.correlate_maps(maps))
            ]
            ours = np.dstack([group.get_map_responses(0).copy() for group in bank.correlate_maps(maps[:1])])
            error = max(error, abs(ours - next(compute_im2col_responses(maps, weights))).max())
    methods = ["responses, im2col with a BLAS product", "responses, tiled Fourier transforms", "the whole detector"]
    note = (
        f"{seconds[0] / seconds[1]:.1f} times faster; the target is 2. {sum(map(len, filters)):,} filters of "
        f"{len(detector.models)} models on {len(images)} images at {LEVELS} levels an octave, one thread. On the "
        f"finest level, responses differ by at most {error:.0e}."
    )
    frame = pd.DataFrame({"job": methods, "seconds an image": [*seconds / len(images), total]})
    return Table("Part model filters", frame, [note], "filters", digits=2)
