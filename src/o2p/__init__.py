"""Semantic segmentation with second-order pooling."""

# ruff: noqa: F401  (the imports are for type checkers)
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from o2p import segmenter
    from o2p.datasets.protocol import Dataset
    from o2p.datasets.records import ImageRecord
    from o2p.descriptors.region_descriptors import Features, describe
    from o2p.errors import O2PError
    from o2p.estimators.classifiers import PyramidClassifier, SemanticPoolingClassifier
    from o2p.estimators.pooling import SecondOrderPooling
    from o2p.estimators.segmenter import Segmenter
    from o2p.experiments.comparison import compare_runs
    from o2p.experiments.evaluation import evaluate_model
    from o2p.experiments.export import export_run
    from o2p.learning.mkl import SimpleMKL
    from o2p.learning.svr import LinearSVR
    from o2p.pooling.dense import pool_features
    from o2p.registry import (
        load_extensions,
        register_dataset,
        register_descriptor,
        register_pooling,
        register_proposals,
    )
    from o2p.segmenter import propose
    from o2p.structures.regions import Regions

# Each name is imported on first use, so that `o2p --help` does not wait for the numerical libraries.
_MODULE_BY_NAME = {
    "Dataset": "datasets.protocol",
    "Features": "descriptors.region_descriptors",
    "ImageRecord": "datasets.records",
    "LinearSVR": "learning.svr",
    "O2PError": "errors",
    "PyramidClassifier": "estimators.classifiers",
    "Regions": "structures.regions",
    "SecondOrderPooling": "estimators.pooling",
    "Segmenter": "estimators.segmenter",
    "SemanticPoolingClassifier": "estimators.classifiers",
    "SimpleMKL": "learning.mkl",
    "compare_runs": "experiments.comparison",
    "evaluate_model": "experiments.evaluation",
    "export_run": "experiments.export",
    "describe": "descriptors.region_descriptors",
    "load_extensions": "registry",
    "pool_features": "pooling.dense",
    "propose": "segmenter",
    "register_dataset": "registry",
    "register_descriptor": "registry",
    "register_pooling": "registry",
    "register_proposals": "registry",
}
__all__ = [*_MODULE_BY_NAME, "segmenter"]


def __getattr__(name: str) -> Any:
    if name == "segmenter":
        return import_module("o2p.segmenter")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'o2p' has no attribute {name!r}")
    return getattr(import_module(f"o2p.{_MODULE_BY_NAME[name]}"), name)
