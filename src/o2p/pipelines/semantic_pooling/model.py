"""The trained semantic pooling classifier, applied to one image at a time."""

from functools import cached_property

import numpy as np

from o2p.config.schemas import SemanticMKLConfig
from o2p.datasets.part_models import read_part_model
from o2p.detection.dpm import PartDetector
from o2p.io.images import ImageSource, read_image
from o2p.jit.threads import limit_threads
from o2p.pipelines.semantic_pooling.classifiers import SignatureScaler, score_signatures
from o2p.pipelines.semantic_pooling.detection import find_best_segments, run_part_detector
from o2p.pipelines.semantic_pooling.plan import SemanticPoolingPlan
from o2p.pipelines.semantic_pooling.signatures import DenseHOGSpec, SemanticRegionSpec, compute_signatures
from o2p.pipelines.semantic_pooling.splits import SemanticPoolingData
from o2p.pooling.vlat import VLATCodebook
from o2p.segmenter import Model
from o2p.serialization.semantic_classifier import SemanticParameters


class SemanticPoolingModel(SemanticParameters):
    """The classifier in the `model.h5` of a `semantic_mkl` run: spMKL, or pMKL if the run had no detector."""

    @cached_property
    def _part_detector(self) -> PartDetector:
        return PartDetector(self.part_models)

    def score_image(self, source: ImageSource, boxes: np.ndarray | None = None) -> np.ndarray:
        """Return the (classes,) SVM decision values of the image `source`.

        For the detector type `boxes`, `boxes` has the image's rows of (class index, top, left, bottom, right, score).
        """
        image = read_image(source)
        region_spec = SemanticRegionSpec(len(self.detector_classes), self.box_count, self.margin)
        hog_spec = DenseHOGSpec(self.cell_sizes, self.step)
        with limit_threads():
            if self.part_models:
                detection = run_part_detector(image, self._part_detector, self.levels_per_octave)
            elif isinstance(self.segmenter, Model):
                detection = find_best_segments(image, self.segmenter, self.detector_classes)
            else:
                detection = {"detections": np.empty((0, 6)) if boxes is None else boxes}
            signatures = compute_signatures(image, detection, region_spec, hog_spec, self.codebook, self.bases)
            scaler = SignatureScaler(self.means, self.scales)
            return score_signatures(signatures[:, None], scaler, self.planes, self.biases)[0]


def exclude_untrained_classes(scores: np.ndarray, train_labels: np.ndarray) -> np.ndarray:
    """Return (..., classes) `scores` with -inf for each class without a 1 in (images, classes) `train_labels`."""
    return np.where((train_labels > 0).any(axis=0), scores, -np.inf)


def build_semantic_model(
    config: SemanticMKLConfig, data: SemanticPoolingData, plan: SemanticPoolingPlan
) -> SemanticPoolingModel:
    """Return the last method's classifier in the executed `plan` of `config` on `data`, with a copy of its detector."""
    arrays = plan.classifiers.read("means", "scales", "planes", "biases", "weights")
    detector_type, paths = config.detector.type, data.detector.files.paths if data.detector.files else ()
    return SemanticPoolingModel(
        class_names=data.class_names,
        detector_type=detector_type,
        detector_classes=data.detector.class_names,
        levels_per_octave=config.detector.levels,
        box_count=config.regions.boxes,
        margin=config.regions.margin,
        cell_sizes=tuple(config.vlat.cells),
        step=config.vlat.step,
        codebook=VLATCodebook(**plan.codebook.read()),
        bases=plan.compression["bases"],
        means=arrays["means"],
        scales=arrays["scales"],
        planes=arrays["planes"][:, :, -1].copy(),
        biases=exclude_untrained_classes(arrays["biases"][-1], data.train.labels),
        region_weights=arrays["weights"][-1],
        part_models=tuple(map(read_part_model, paths)) if detector_type == "dpm" else (),
        segmenter=Model.load(paths[0]) if detector_type == "o2p" else None,
    )
