"""The trained spatial pyramid classifier, applied to one image at a time."""

import numpy as np

from o2p.datasets.class_directories import read_resized_image
from o2p.io.images import ImageSource
from o2p.jit.float16 import convert_to_float16, convert_to_float32
from o2p.jit.threads import limit_threads
from o2p.pipelines.classification.pyramids import MODEL_VARIANT, VARIANT_DIMS, PyramidPlan, describe_pyramid
from o2p.serialization.pyramid_classifier import PyramidParameters


class PyramidModel(PyramidParameters):
    """The classifier in the `model.h5` of a `table5` run."""

    def score_image(self, source: ImageSource) -> np.ndarray:
        """Return the (classes,) SVM decision values of the image `source`."""
        with limit_threads():
            cells = describe_pyramid(read_resized_image(source), self.features)[list(VARIANT_DIMS).index(MODEL_VARIANT)]
            centred = convert_to_float32(convert_to_float16(cells)) - self.means  # a run stores float16 descriptors
            return np.matvec(self.weights, centred).sum(axis=0) + self.biases


def build_pyramid_model(plan: PyramidPlan, class_names: tuple[str, ...]) -> PyramidModel:
    """Return the model for `class_names` that the executed `plan` fitted."""
    return PyramidModel(class_names, plan.features, **plan.model.read())
