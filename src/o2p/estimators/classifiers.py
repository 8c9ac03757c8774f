"""The image classifiers of both papers as scikit-learn estimators."""

import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from o2p.config.fields import set_value
from o2p.config.loading import load_typed_config
from o2p.config.overrides import get_override_key, quote_text
from o2p.config.schemas import MAX_SEED, RunConfig, SemanticMKLConfig, Table5Config
from o2p.config.validation import validate_config
from o2p.datasets.records import ImageRecord
from o2p.detection.pooling_regions import PYRAMID_REGION_NAMES
from o2p.engine.console import silence_console
from o2p.engine.runner import GraphRunner
from o2p.errors import ConfigError, O2PError
from o2p.io.images import ArraySource, ImageSource
from o2p.pipelines.classification.model import PyramidModel, build_pyramid_model
from o2p.pipelines.classification.pyramids import plan_pyramid_training
from o2p.pipelines.classifier_inference import (
    ClassifierModel,
    load_classifier,
    read_model_boxes,
    require_paths,
    score_image,
)
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.semantic_pooling.model import SemanticPoolingModel, build_semantic_model
from o2p.pipelines.semantic_pooling.plan import plan_semantic_pooling
from o2p.pipelines.semantic_pooling.splits import build_single_label_data
from o2p.structures.images import to_rgb_array


def _convert_images(images: Iterable[Any]) -> list[ImageSource]:
    is_single_array = isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] in (1, 3, 4)
    if is_single_array or isinstance(images, str) or not isinstance(images, Iterable):
        raise O2PError("X is a single image, expected a list of images; pass [X]")
    sources: list[ImageSource] = []
    for index, image in enumerate(images):
        if isinstance(image, str | Path):
            sources.append(Path(image).absolute())
            continue
        try:
            # A copy, since an iterator may reuse its buffer.
            sources.append(ArraySource.from_array(f"X[{index}]", to_rgb_array(image).copy()))
        except O2PError as error:
            raise O2PError(f"X[{index}]: {error}") from None
    return sources


class _ImageClassifier[Config: RunConfig](ClassifierMixin, BaseEstimator):
    """What both estimators share. A subclass gives its config and trains its model."""

    _model_class: ClassVar[type]
    model_: ClassifierModel
    overrides: Sequence[str]
    workdir: str | Path | None
    n_jobs: int | None
    verbose: bool

    def fit(self, X: Iterable[Any], y: Any) -> Self:
        """Train on the images `X` with the (images,) class labels `y`, and return self.

        An image is a file path, an (H, W, 3) RGB or (H, W) grey uint8 array, or a Pillow image, of any size.
        """
        if isinstance(self.overrides, str | dict | set):
            raise ConfigError(f"overrides must be a list of strings, got {self.overrides!r}")
        config, sources, y = self._build_config(), _convert_images(X), column_or_1d(y, warn=True)
        check_classification_targets(y)
        classes, labels = np.unique_inverse(y)
        if len(sources) != len(y):
            raise O2PError(f"X has {len(sources)} images and y has {len(y)} labels; give one label per image")
        if len(classes) < 2:
            raise O2PError(f"y has {len(classes)} class; training needs at least 2")
        with ExitStack() as stack:
            if not self.verbose:
                stack.enter_context(silence_console())
            config.workdir = config.workdir or stack.enter_context(tempfile.TemporaryDirectory(prefix="o2p-"))
            loader = DataLoader.from_config(config)
            self.model_ = self._train_model(loader, config, sources, labels, tuple(map(str, classes)))
        self.classes_, self.notes_ = classes, loader.notes
        return self

    def _build_config(self) -> Config:
        raise NotImplementedError

    def _train_model(
        self,
        loader: DataLoader,
        config: Config,
        sources: list[ImageSource],
        labels: np.ndarray,
        class_names: tuple[str, ...],
    ) -> ClassifierModel:
        raise NotImplementedError

    def _compose_config(self, schema: type[Config], choices: list[str], values: dict[str, Any]) -> Config:
        """Return the config of `choices` with `values` by key. `overrides` take precedence over both."""
        config = load_typed_config(schema, [*choices, *self.overrides])
        workdir = str(Path(self.workdir).expanduser()) if self.workdir else ""
        values = values | {"workdir": workdir, "compute.workers": effective_n_jobs(self.n_jobs)}
        for key in values.keys() - set(map(get_override_key, self.overrides)):
            set_value(config, key, values[key])
        validate_config(config)
        return config

    def _get_box_directory(self) -> Path | None:
        return None

    def compute_scores(self, X: Iterable[Any]) -> np.ndarray:
        """Return the (images, classes) one-vs-all decision values of the images `X`, as in a run's `scores.csv`."""
        check_is_fitted(self)
        sources = _convert_images(X)
        with nullcontext() if self.verbose else silence_console():
            boxes = read_model_boxes(self.model_, sources, self._get_box_directory(), "detector_path")
        scores = [score_image(self.model_, source, rows) for source, rows in zip(sources, boxes, strict=True)]
        return np.array(scores).reshape(-1, len(self.classes_))

    def decision_function(self, X: Iterable[Any]) -> np.ndarray:
        """Return `compute_scores(X)`; for two classes, the (images,) margin of `classes_[1]`, as in scikit-learn."""
        scores = self.compute_scores(X)
        return (scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 else scores

    def predict(self, X: Iterable[Any]) -> np.ndarray:
        """Return the (images,) top-scoring elements of `classes_` for the images `X`."""
        indices = self.compute_scores(X).argmax(axis=1)
        return self.classes_[indices]

    def save(self, path: str | Path) -> None:
        """Write a model file, which `load` and `o2p classify --model` read. Class labels are stored as strings."""
        check_is_fitted(self)
        self.model_.save(path)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Return an estimator that predicts with the model in `path`, from `save` or from a run."""
        model, estimator = load_classifier(path), cls()
        if type(model) is not cls._model_class:
            expected = PyramidClassifier if isinstance(model, PyramidModel) else SemanticPoolingClassifier
            raise O2PError(f"{path}: is not a model of {cls.__name__}; open it with {expected.__name__}.load")
        estimator.model_, estimator.classes_ = model, np.array(model.class_names)
        return estimator.set_params(**estimator._get_stored_parameters())

    def _get_stored_parameters(self) -> dict[str, Any]:
        raise NotImplementedError


class PyramidClassifier(_ImageClassifier[Table5Config]):
    """Linear SVMs on a spatial pyramid of second-order pooled eSIFT (Carreira et al., ECCV 2012, Table 5).

    `C`, `pooling` and `power` are the settings `protocol.C`, `features.pooling` and `features.power`. `overrides` are
    those of `o2p run experiment=table5`, and take precedence. With `workdir`, caches stay there for the next `fit`;
    without it no file is left. `n_jobs` is the process count of `fit`, and `verbose` shows its progress.
    """

    _model_class = PyramidModel
    model_: PyramidModel

    def __init__(
        self,
        C: float = 10.0,
        *,
        pooling: str = "log2avg",
        power: float = 0.75,
        overrides: Sequence[str] = (),
        workdir: str | Path | None = None,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.C = C
        self.pooling = pooling
        self.power = power
        self.overrides = overrides
        self.workdir = workdir
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _build_config(self) -> Table5Config:
        values = {"protocol.C": float(self.C), "features.pooling": self.pooling, "features.power": float(self.power)}
        return self._compose_config(Table5Config, ["experiment=table5"], values)

    def _train_model(
        self,
        loader: DataLoader,
        config: Table5Config,
        sources: list[ImageSource],
        labels: np.ndarray,
        class_names: tuple[str, ...],
    ) -> PyramidModel:
        graph = loader.create_graph()
        plan = plan_pyramid_training(graph, config, sources, labels)
        GraphRunner(graph).execute_jobs()
        return build_pyramid_model(plan, class_names)

    def _get_stored_parameters(self) -> dict[str, Any]:
        return {"pooling": self.model_.features.pooling, "power": self.model_.features.power}


class SemanticPoolingClassifier(_ImageClassifier[SemanticMKLConfig]):
    """l1-MKL over the VLAT signatures of pyramid cells and detected regions (Durand et al., ICIP 2014).

    `detector` is none, dpm, o2p or boxes. `detector_path` is the segmentation model for o2p (a file, classic or deep),
    or the directory of part models or box lists. `C` is a value, or candidates from which `fit` chooses on every
    second image of each class. `overrides` are those of `o2p run experiment=semantic_mkl`, and take precedence.
    `random_state` seeds the codebook. `workdir`, `n_jobs` and `verbose` are as in `PyramidClassifier`.
    """

    _model_class = SemanticPoolingModel
    model_: SemanticPoolingModel

    def __init__(
        self,
        detector: str = "none",
        *,
        detector_path: str | Path | None = None,
        C: float | Sequence[float] = (0.3, 1.0, 3.0),
        overrides: Sequence[str] = (),
        workdir: str | Path | None = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.detector = detector
        self.detector_path = detector_path
        self.C = C
        self.overrides = overrides
        self.workdir = workdir
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @property
    def region_names_(self) -> list[str]:
        """The pyramid regions, followed by the detector's classes."""
        return [*PYRAMID_REGION_NAMES, *self.model_.detector_classes]

    @property
    def region_weights_(self) -> np.ndarray:
        """The (classes, regions) kernel weights. Each row sums to 1."""
        return self.model_.region_weights

    def _build_config(self) -> SemanticMKLConfig:
        choices = ["experiment=semantic_mkl", f"detector={quote_text(str(self.detector))}"]
        seed = self.random_state
        values: dict[str, Any] = {
            "mkl.C": np.ravel(self.C).astype(float).tolist(),
            "seed": int(seed) if isinstance(seed, int | np.integer) else check_random_state(seed).randint(MAX_SEED),
        }
        if self.detector_path and self.detector != "none":
            key = "detector.model" if self.detector == "o2p" else "detector.folder"
            values[key] = str(Path(self.detector_path).expanduser())
        return self._compose_config(SemanticMKLConfig, choices, values)

    def _train_model(
        self,
        loader: DataLoader,
        config: SemanticMKLConfig,
        sources: list[ImageSource],
        labels: np.ndarray,
        class_names: tuple[str, ...],
    ) -> SemanticPoolingModel:
        has_boxes = config.detector.type == "boxes"
        ids = [path.as_posix() for path in require_paths(sources)] if has_boxes else list(map(str, range(len(sources))))
        records = [ImageRecord(image_id, source, None, None, 0) for image_id, source in zip(ids, sources, strict=True)]
        data = build_single_label_data(loader, config, "arrays", class_names, (records, labels), ([], labels[:0]))
        graph = loader.create_graph()
        plan = plan_semantic_pooling(graph, config, data)
        GraphRunner(graph).execute_jobs()
        return build_semantic_model(config, data, plan)

    def _get_box_directory(self) -> Path | None:
        if self.model_.detector_type != "boxes":
            return None
        directory = self._build_config().detector.folder
        return Path(directory) if directory else None

    def _get_stored_parameters(self) -> dict[str, Any]:
        return {"detector": self.model_.detector_type}
