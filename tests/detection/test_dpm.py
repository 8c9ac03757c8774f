"""The detector against a reference implementation: padded levels, direct correlation and exhaustive search."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from part_models import make_random_model

from o2p.detection.dpm import PartDetector
from o2p.detection.pyramid import build_feature_pyramid
from o2p.structures.boxes import clip_boxes, suppress_non_maxima


def compute_padded_responses(level, weights, padding):
    margins = [(padding[0],) * 2, (padding[1],) * 2]
    outside = np.pad(np.zeros(level.shape[:2]), margins, constant_values=1)
    padded = np.dstack([np.pad(level, [*margins, (0, 0)]), outside])
    return np.tensordot(sliding_window_view(padded, weights.shape)[:, :, 0], weights, 3)


def iterate_reference_placements(model, pyramid, levels_per_octave):
    """Yield each placement's score, window, filter centres and box regression."""
    pad, displacements = model.padding - 1, np.arange(-4, 5)
    for level, stride in enumerate(pyramid.strides):
        for component in model.components:
            size = np.array(component.root.shape[:2])
            roots = compute_padded_responses(pyramid.roots[level], component.root, model.padding)
            parts = [
                compute_padded_responses(pyramid.parts[level], part, model.padding + 4) for part in component.parts
            ]
            for p in map(np.array, np.ndindex(roots.shape)):
                anchors = 2 * p + component.anchors - pad
                overlaps_level = (
                    (p + size > model.padding) & (p < model.padding + pyramid.roots[level].shape[:2])
                ).all()
                if not overlaps_level or (anchors < 0).any() or (anchors + 8 >= parts[0].shape).any():
                    continue
                score = roots[*p] + component.biases[int(level >= levels_per_octave)]
                corner = (p - pad) * stride
                centres = [corner + (size * stride - 1) / 2]
                for part, anchor, ((ay, by), (ax, bx)) in zip(parts, anchors, component.deformations, strict=True):
                    costs = (
                        (ay * displacements**2 - by * displacements)[:, None]
                        + ax * displacements**2
                        - bx * displacements
                    )
                    part_scores = part[anchor[0] : anchor[0] + 9, anchor[1] : anchor[1] + 9] - costs
                    score += part_scores.max()
                    position = anchor + np.unravel_index(part_scores.argmax(), (9, 9)) - 4
                    centres.append((position - pad + np.array(component.parts.shape[1:3]) / 2) * stride / 2 - 0.5)
                yield score, np.r_[corner, corner + size * stride - 1], np.array(centres), component.box_regression


def detect_by_brute_force(model, image, levels_per_octave):
    placements = list(
        iterate_reference_placements(model, build_feature_pyramid(image, levels_per_octave), levels_per_octave)
    )
    placements = [placement for placement in placements if placement[0] > model.threshold] or [
        max(placements, key=lambda placement: placement[0])
    ]
    scores, windows = (
        np.array([placement[0] for placement in placements]),
        np.array([placement[1] for placement in placements]),
    )
    windows = clip_boxes(windows, image.shape)
    kept, boxes = suppress_non_maxima(windows, scores), []
    for index in kept:
        box, (_, _, centres, regression) = windows[index], placements[index]
        size = box[2:] - box[:2]
        regression_input = [*((centres - (box[:2] + box[2:]) / 2) / size).ravel(), 1]
        boxes.append(box + regression_input @ regression * np.tile(size, 2))
    boxes = clip_boxes(np.array(boxes), image.shape)
    return np.column_stack([boxes, scores[kept]])[suppress_non_maxima(boxes, scores[kept])]


@pytest.mark.parametrize(("seed", "shape"), [(0, (85, 100)), (1, (120, 43)), (2, (61, 90))])
def test_detector_matches_brute_force(seed, shape):
    image = np.random.default_rng(seed).integers(0, 256, (*shape, 3), dtype=np.uint8)
    models = [make_random_model(seed, threshold=-50), make_random_model(seed + 10, threshold=50, root_sizes=[(6, 3)])]
    all_detections, best = PartDetector(models).detect_objects(image, 2)
    assert len(all_detections) > 2
    assert len(best) == 1
    np.testing.assert_allclose(all_detections, detect_by_brute_force(models[0], image, 2), atol=1e-3)
    np.testing.assert_allclose(best, detect_by_brute_force(models[1], image, 2), atol=1e-3)


@pytest.mark.parametrize(("shape", "count"), [((1, 1), 0), ((500, 3), 0), ((39, 80), 0), ((40, 40), 1)])
def test_detector_handles_small_constant_images(shape, count):
    (detections,) = PartDetector([make_random_model(0, threshold=50)]).detect_objects(np.zeros((*shape, 3), np.uint8))
    assert detections.shape == (count, 5)
    assert np.isfinite(detections).all()


def test_feature_pyramid_has_published_level_count():
    pyramid = build_feature_pyramid(np.zeros((100, 160, 3), np.uint8), 10)
    assert len(pyramid.roots) + 10 == 11 + int(10 * np.log2(100 / 40))
    assert (pyramid.roots[0].shape, pyramid.parts[0].shape) == ((11, 18, 31), (23, 38, 31))
    assert pyramid.parts[10] is pyramid.roots[0]
