"""The stages that learn every method's classifiers from the training signatures, and score the test images."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np

from o2p.detection.pooling_regions import PYRAMID_REGION_NAMES, PYRAMID_SLICE, SEMANTIC_SLICE, WHOLE_IMAGE_SLICE
from o2p.engine.compute import ComputeBackend
from o2p.engine.jobs import define_stage
from o2p.engine.store import Arrays, Shard
from o2p.evaluation.average_precision import compute_class_aps, compute_mean_ap
from o2p.jit.float16 import convert_to_float32
from o2p.learning.mkl import SimpleMKL
from o2p.pooling.normalisation import normalize_l2

# Each method's regions, and whether their weights are learned. Equal weights are the same as concatenation.
METHODS = {
    "VLAT": (WHOLE_IMAGE_SLICE, False),
    "pVLAT": (PYRAMID_SLICE, False),
    "sVLAT": (SEMANTIC_SLICE, False),
    "pMKL": (PYRAMID_SLICE, True),
    "sMKL": (SEMANTIC_SLICE, True),
    "spMKL": (slice(None), True),
}
_BATCH_SIZE = 250


@dataclass(frozen=True)
class MKLSpec:
    costs: tuple[float, ...]  # the candidates for C
    gap: float
    whitening: float


def list_methods(region_count: int) -> list[str]:
    """Return the keys of `METHODS` that apply to `region_count` regions. The last is the one that is saved."""
    return list(METHODS) if region_count > len(PYRAMID_REGION_NAMES) else ["VLAT", "pVLAT", "pMKL"]


def read_signatures(shards: Sequence[Shard]) -> np.ndarray:
    """Return the (regions, images, dims) float16 signatures in `shards`, one shard per image."""
    region_count, dims = shards[0]["signatures"].shape
    signatures = np.empty((region_count, len(shards), dims), np.float16)
    for index, shard in enumerate(shards):
        signatures[:, index] = shard["signatures"]
    return signatures


class SignatureScaler(NamedTuple):
    """Centres, partially whitens and L2-normalizes each region's signatures.

    l1-MKL favours the kernels of highest variance, so all regions must have the same variance.
    """

    means: np.ndarray  # (regions, dims)
    scales: np.ndarray  # (regions, dims)

    @classmethod
    def fit(cls, signatures: np.ndarray, whitening: float) -> SignatureScaler:
        """Return the scaler of (regions, images, dims) `signatures`, whose scales are std^-`whitening`."""
        moments = [(rows.mean(axis=0), rows.std(axis=0)) for rows in map(convert_to_float32, signatures)]
        means, deviations = np.array(moments).transpose(1, 0, 2)
        return cls(means, (deviations + 1e-6) ** np.float32(-whitening))

    def transform_signatures(self, signatures: np.ndarray) -> Iterator[np.ndarray]:
        """Yield each region's scaled (images, dims) float32 rows of the (regions, images, dims) `signatures`."""
        for region, mean, scale in zip(signatures, self.means, self.scales, strict=True):
            yield normalize_l2((convert_to_float32(region) - mean) * scale)


def compute_linear_kernels(signatures: np.ndarray, scaler: SignatureScaler) -> np.ndarray:
    """Return the (regions, images, images) float32 kernels of (regions, images, dims) `signatures` after `scaler`."""
    region_count, image_count, _ = signatures.shape
    kernels = np.empty((region_count, image_count, image_count), np.float32)
    for rows, kernel in zip(scaler.transform_signatures(signatures), kernels, strict=True):
        np.matmul(rows, rows.T, out=kernel)
    return kernels


def score_signatures(
    signatures: np.ndarray, scaler: SignatureScaler, planes: np.ndarray, biases: np.ndarray
) -> np.ndarray:
    """Return the (images, ...) scores of (regions, images, dims) `signatures`, for (regions, dims, ...) `planes`."""
    regions = zip(scaler.transform_signatures(signatures), planes, strict=True)
    return sum(np.tensordot(rows, region_planes, 1) for rows, region_planes in regions) + biases


def _fit_classes(kernels: np.ndarray, labels: np.ndarray, C: float, gap: float, thread_count: int) -> Arrays:
    """Return each class's kernel `weights`, `duals` and `biases`. A label of 0 excludes the image."""

    def fit_class(y: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        if not (y > 0).any() or not (y < 0).any():
            return np.zeros(len(kernels)), np.zeros(len(y)), 0.0
        model = SimpleMKL(C, gap).fit(kernels, y, sample_weight=y != 0)
        return model.weights_, model.dual_coef_, model.intercept_

    with ThreadPoolExecutor(thread_count) as threads:  # they share the kernels, and the solver releases the GIL
        weights, duals, biases = map(np.array, zip(*threads.map(fit_class, labels.T), strict=True))
    return {"weights": weights, "duals": duals.astype(np.float32), "biases": biases}


def _compute_validation_aps(
    kernels: np.ndarray, labels: np.ndarray, is_validation: np.ndarray, spec: MKLSpec, thread_count: int
) -> list[float]:
    """Return, for each C, the mean AP on the validation images of classifiers trained on the other images."""
    train, mean_aps = np.flatnonzero(~is_validation), []
    train_kernels = np.ascontiguousarray(kernels[np.ix_(np.arange(len(kernels)), train, train)])
    for C in spec.costs:
        fit = _fit_classes(train_kernels, labels[train], C, spec.gap, thread_count)
        duals = np.zeros(labels.shape, np.float32)
        duals[train] = fit["duals"].T
        scores = np.einsum("rnc,cr->nc", kernels @ duals, fit["weights"])
        mean_aps.append(compute_mean_ap(compute_class_aps(scores[is_validation], labels[is_validation])))
    return mean_aps


@define_stage("classifiers", 1, in_main_process=True)
def learn_classifiers(
    shards: list[Shard], labels: np.ndarray, is_validation: np.ndarray, spec: MKLSpec, compute: ComputeBackend
) -> Arrays:
    """For each of `list_methods`, choose C on the validation images and then train on all the images in `shards`.

    `labels` is (images, classes) of 1, -1 or 0. Returns `validation` (methods, costs), `C` (methods,), `weights`
    (methods, classes, regions), the fields of a `SignatureScaler`, `planes` (regions, dims, methods, classes) and
    `biases` (methods, classes).
    """
    signatures = read_signatures(shards)
    scaler = SignatureScaler.fit(signatures, spec.whitening)
    kernels = compute_linear_kernels(signatures, scaler)
    methods = [METHODS[name] for name in list_methods(len(kernels))]
    weights = np.zeros((len(methods), labels.shape[1], len(kernels)), np.float32)
    validation_aps, chosen_costs, fits = [], [], []
    for method_weights, (regions, learns_weights) in zip(weights, methods, strict=True):
        method_kernels = kernels[regions] if learns_weights else kernels[regions].mean(axis=0, keepdims=True)
        validation_aps.append(_compute_validation_aps(method_kernels, labels, is_validation, spec, compute.workers))
        chosen_costs.append(spec.costs[np.argmax(validation_aps[-1])])
        fits.append(_fit_classes(method_kernels, labels, chosen_costs[-1], spec.gap, compute.workers))
        method_weights[:, regions] = fits[-1]["weights"] / (1 if learns_weights else len(kernels[regions]))
    duals = np.concatenate([fit["duals"] for fit in fits]).T
    planes = [
        rows.T @ duals * weights[..., region].ravel()
        for region, rows in enumerate(scaler.transform_signatures(signatures))
    ]
    return {
        "validation": np.array(validation_aps),
        "C": np.array(chosen_costs, float),
        "weights": weights,
        "planes": np.reshape(planes, (len(planes), -1, *weights.shape[:2])),
        **scaler._asdict(),
        "biases": np.array([fit["biases"] for fit in fits]),
    }


@define_stage("classify", 1, in_main_process=True)
def classify_signatures(shards: list[Shard], classifiers: Shard) -> Arrays:
    """Return the (images, methods, classes) `scores` that `classifiers` give the signatures in `shards`."""
    arrays = classifiers.read("means", "scales", "planes", "biases")
    scaler = SignatureScaler(arrays["means"], arrays["scales"])
    scores = [
        score_signatures(read_signatures(batch), scaler, arrays["planes"], arrays["biases"])
        for batch in batched(shards, _BATCH_SIZE, strict=False)
    ]
    return {"scores": np.concatenate(scores)}
