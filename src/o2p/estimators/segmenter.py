"""The segmentation pipeline as a scikit-learn estimator."""

import tempfile
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import repeat
from pathlib import Path
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from o2p.config.fields import set_value, validate_values
from o2p.config.loading import load_typed_config
from o2p.config.overrides import get_override_key, quote_text
from o2p.config.schemas import MAX_SEED, SegmentationConfig
from o2p.config.training_settings import find_recipe_and_overrides
from o2p.datasets.arrays import build_image_records, iterate_records
from o2p.datasets.class_list import validate_class_names
from o2p.datasets.class_table import ClassTable, build_class_table, infer_class_table, restore_class_table
from o2p.datasets.evaluation import count_array_overlaps
from o2p.engine.console import silence_console
from o2p.engine.runner import GraphRunner
from o2p.errors import ConfigError, O2PError
from o2p.inference.greedy import GreedyInference
from o2p.inference.scored_proposals import ScoredProposals
from o2p.learning.metrics import compute_macro_average
from o2p.pipelines.boxed_images import add_boxed_images
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.feature_config import build_backbone
from o2p.pipelines.image_decoding import bind_image_decoding
from o2p.pipelines.segmentation.model import read_model
from o2p.pipelines.segmentation.plan import get_min_training_images, plan_model
from o2p.pipelines.splits import SegmentationSplits, note_missing_instances, select_disjoint_splits
from o2p.segmenter import Model, broadcast_proposals
from o2p.structures.ground_truth import VOID


class Segmenter(BaseEstimator):
    """Learns to label pixels, as `o2p run experiment=custom data.holdout=0` does from files, with the same result.

    `recipe` is deep, classic or paper. `class_names` start with the background. `overrides` are those of `o2p run`,
    such as `["train.C=1"]`. With `workdir`, caches stay there for the next `fit`; without it no file is left.
    `verbose` shows each stage's progress.

    After `fit` or `load`, `classes_` holds the labels that `predict` gives, 0 first, and `class_names_` their names.
    After `fit`, `notes_` says how the labels and names were read.
    """

    model_: Model
    class_table_: ClassTable

    def __init__(
        self,
        recipe: str = "deep",
        *,
        class_names: Sequence[str] | None = None,
        overrides: Sequence[str] = (),
        workdir: str | Path | None = None,
        random_state: int | np.random.RandomState | None = 0,
        n_jobs: int | None = -1,
        verbose: bool = False,
    ) -> None:
        self.recipe = recipe
        self.class_names = class_names
        self.overrides = overrides
        self.workdir = workdir
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Iterable[Any], y: Iterable[Any], instances: Iterable[Any] | None = None) -> Self:
        """Train on the images `X`, (H, W) or (H, W, bands) arrays or Pillow images of any sizes, and return self.

        Arrays that are not uint8 are scaled by one intensity range, which the model stores. NaN pixels are void.
        `y` holds their (H, W) integer label maps: 0 is background, 255 is void.
        `instances` number each image's objects; without them, each connected component of a class is an object.
        """
        config = self._build_config()
        records, statistics = build_image_records(iterate_records(X, y, instances))
        if len(records) < (min_count := get_min_training_images(config)):
            raise O2PError(f"fit was given {len(records)} images; training needs {min_count}")
        with ExitStack() as stack:
            if not self.verbose:
                stack.enter_context(silence_console())
            # Workers exchange descriptors, about 20 MB per image, through the shard store, which bounds the memory.
            config.workdir = config.workdir or stack.enter_context(tempfile.TemporaryDirectory(prefix="o2p-"))
            loader, data = DataLoader.from_config(config), config.data
            names = validate_class_names(data.classes, "class_names") if data.classes else None
            table = infer_class_table(statistics, names, "class_names", data.class_of_255, loader.add_note, data.void)
            train, _ = select_disjoint_splits(loader, [table.bind_records(records)], [], min_count)
            train, _ = bind_image_decoding(loader, train, [])
            note_missing_instances(loader, train)
            splits = SegmentationSplits(table.names, train, [], "arrays", label_format=table.label_format)
            splits = add_boxed_images(loader, config.boxes, splits)
            loader.prepare_backbone(build_backbone(config))
            plan = plan_model(graph := loader.create_graph(), config, splits)
            GraphRunner(graph).execute_jobs()
            self._set_model(read_model(plan.model))
        self.notes_, self.class_table_ = loader.notes, table
        self._trained_with_255 = any(VOID in mask.values for mask in statistics.values())
        if untrained := self.model_.list_untrained_classes():
            warnings.warn(f"No training example, so never predicted: {', '.join(untrained)}", stacklevel=2)
        return self

    def _build_config(self) -> SegmentationConfig:
        """Return the config of `experiment=custom` with this estimator's parameters; `overrides` take precedence."""
        for name in ("class_names", "overrides"):
            if isinstance(value := getattr(self, name), str | dict | set):
                raise ConfigError(f"{name} must be a list of strings, got {value!r}")
        choices = ["experiment=custom", f"recipe={quote_text(str(self.recipe))}"]
        config = load_typed_config(SegmentationConfig, [*choices, *self.overrides])
        overridden_keys = set(map(get_override_key, self.overrides))
        if "data.holdout" in overridden_keys and config.data.holdout:
            raise ConfigError(
                f"data.holdout is {config.data.holdout}, but fit trains on all its images; split them first"
            )
        seed = self.random_state
        parameters = {
            "seed": int(seed) if isinstance(seed, int | np.integer) else check_random_state(seed).randint(MAX_SEED),
            "workdir": str(Path(self.workdir).expanduser()) if self.workdir else "",
            "compute.workers": effective_n_jobs(self.n_jobs),
        }
        for key in parameters.keys() - overridden_keys:
            set_value(config, key, parameters[key])
        if self.class_names is not None:
            config.data.classes = list(map(str, self.class_names))
        validate_values(config)
        return config

    def _set_model(self, model: Model) -> Self:
        self.model_ = model
        self.classes_ = self._encode_labels(np.flatnonzero([bool(name) for name in model.classes]))
        self.class_names_ = [name for name in model.classes if name]
        return self

    def _encode_labels(self, indices: np.ndarray) -> np.ndarray:
        """Return class `indices` as the values that the training masks had."""
        return self.model_.label_format.encode_values(indices) if self.model_.label_format else indices

    def predict(self, X: Any, proposals: Any = None) -> np.ndarray | list[np.ndarray]:
        """Return (H, W) uint8 labels for one image, or a list of them for a list of images or an (n, H, W, 3) array.

        `proposals` is as in `Model.predict`; for several images, it is a list with one item per image, or "shipped".
        """
        check_is_fitted(self)
        return _map_images(
            lambda image, source: self._encode_labels(self.model_.predict(image, proposals=source)), X, proposals
        )

    def predict_proba(self, X: Any, proposals: Any = None) -> np.ndarray | list[np.ndarray]:
        """Return (H, W, classes) float32 probabilities, in the order of `classes_`, for the arguments of `predict`."""
        check_is_fitted(self)
        is_named = [bool(name) for name in self.model_.classes]
        return _map_images(
            lambda image, source: self.model_.predict_proba(image, proposals=source)[..., is_named], X, proposals
        )

    def score_proposals(self, image: Any, proposals: Any = None) -> ScoredProposals:
        """Return the regions of one `image` with their class scores, best first; see `Model.score_proposals`."""
        check_is_fitted(self)
        return self.model_.score_proposals(image, proposals=proposals)

    def score(self, X: Iterable[Any], y: Iterable[Any], proposals: Any = None) -> float:
        """Return the mean IoU by VOC's protocol, from 0 to 1, on the images `X` with the label maps `y`.

        `y` is decoded as in `fit`. A class that the training labels lacked counts with an IoU of 0. `proposals` is as
        in `predict`.
        """
        check_is_fitted(self)
        if hasattr(self, "class_table_"):
            table, infer_255 = self.class_table_, not self._trained_with_255
            # Where the names omit the background, the last label equals their count.
            max_label = max(len(table.names) - 1, len(self.class_names)) if self.class_names is not None else VOID - 1
        elif self.model_.label_format:
            table, infer_255 = restore_class_table(self.model_.classes, self.model_.label_format), False
            max_label = len(table.names) - 1
        else:  # the masks held class indices, or the model's format does not record their encoding
            class_of_255 = self._build_config().data.class_of_255 if self.overrides else None
            table, infer_255 = build_class_table({}, self.model_.classes, class_of_255, lambda _: None), True
            max_label = len(table.names) - 1
        sources: Iterator[Any] = repeat(None)
        if proposals is not None:
            X = X if isinstance(X, Collection) else list(X)
            sources = iter(broadcast_proposals(proposals, len(X)))

        def predict_image(image: Any) -> np.ndarray:
            return self.model_.predict(image, proposals=next(sources))

        counts = count_array_overlaps(iterate_records(X, y), predict_image, table, max_label, infer_255)
        return float(compute_macro_average(counts)) / 100

    def save(self, path: str | Path) -> None:
        """Write a model file, which `load` and `o2p segment --model` read."""
        check_is_fitted(self)
        self.model_.save(path)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Return a fitted estimator for the model file `path`, from `save` or any run, with its training parameters.

        A file of format 1 or 2 records only the settings that prediction uses, so the others take their defaults.
        """
        model = Model.load(path)
        settings = model.training.settings or _infer_settings(model)
        recipe, overrides = find_recipe_and_overrides(settings)
        names = [name for name in model.classes if name]
        is_named = not all(name.isdigit() for name in names[1:])
        class_names, seed = names if is_named else None, settings.get("seed", 0)
        return cls(recipe, class_names=class_names, overrides=overrides or (), random_state=seed)._set_model(model)


def _map_images(function: Callable[[Any, Any], np.ndarray], X: Any, proposals: Any) -> np.ndarray | list[np.ndarray]:
    """Return `function(image, proposals)` of the one image `X`, or a list for each image of a batch."""
    if isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and (X.ndim == 4 or X.dtype == object)):
        return list(map(function, X, broadcast_proposals(proposals, len(X)), strict=True))
    return function(X, proposals)


def _infer_settings(model: Model) -> dict[str, Any]:
    """Return the settings that the fields of `model` show, by dotted key."""
    features, inference = model.features, model.inference
    settings = {
        "proposals.count": model.proposals,
        "proposals.variety": model.variety,
        "proposals.guided": model.guided,
        "features.descriptors": list(features.descriptors),
        "features.pooling": features.pooling,
        "features.colour": features.colour,
        "features.geometry": features.geometry,
        "features.power": features.power,
        "inference.dense": model.dense,
        "pixel.enabled": False,
    }
    if not isinstance(inference, GreedyInference):
        return settings | {"inference.rule": "vote"}
    rule = {"inference.max_segments": inference.max_segments, "inference.step": inference.step}
    return settings | {"inference.rule": "greedy"} | rule
