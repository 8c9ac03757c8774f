"""Label maps from segment scores, with no limit on the object count: overlapping segments vote on each superpixel.

One MLP, shared by all classes, maps the features of a (superpixel, class) pair to a logit. It is trained on
out-of-fold scores, so it is calibrated for test images.
"""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import logit, softmax

from o2p.descriptors.feature_maps import FeatureMaps, sum_features_by_label
from o2p.learning.metrics import compute_macro_average
from o2p.pooling.normalisation import normalize_l2
from o2p.proposals.proposal_set import ProposalSet

# The MLP's input columns, which are part of the model format: "probe" (only with feature maps), then "segment".
VOTING_FEATURE_NAMES = {
    "probe": (
        *("class_logit", "class_probability", "background_logit", "log_area_fraction"),
        *("voted_mean_probability", "voted_pooled_probability", "narrow_similarity_logit", "wide_similarity_logit"),
        *("log_class_area", "image_max_logit", "class_confidence"),
    ),
    "segment": (
        *("sharp_max_score", "smooth_max_score", "smooth_max_margin", "vote_fraction"),
        *("image_max_score", "voted_score", "foreground_logit", "log_total_quality"),
    ),
}

_HIDDEN_UNIT_COUNT, _STEP_COUNT, _BATCH_SIZE = 16, 1500, 1000
_MAX_TRAINING_ROWS = 200_000  # in expectation
_LOGIT_THRESHOLDS = np.linspace(-4, 2, 41)


def _compute_clipped_logit(probability: np.ndarray) -> np.ndarray:
    return logit(probability.clip(1e-3, 1 - 1e-3))


def _compute_margins(values: np.ndarray) -> np.ndarray:
    """Return each entry of the (n, classes) `values` minus the maximum of the other classes."""
    if values.shape[1] < 2:
        return np.zeros_like(values)
    second, first = np.split(np.sort(values, axis=1)[:, -2:], 2, axis=1)
    return values - np.where(values == first, second, first)


def _compute_weighted_means(weights: np.ndarray, values: np.ndarray, epsilon: float = 1e-9) -> np.ndarray:
    return weights @ values / (weights.sum(axis=1, keepdims=True) + epsilon)


def _average_over_segments(proposals: ProposalSet, values: np.ndarray) -> np.ndarray:
    """Return each superpixel's mean of `values` over the segments that contain it, weighted by squared quality."""
    return _compute_weighted_means(proposals.regions.members.T * proposals.quality**2, values, 1e-3)


def _extract_segment_features(proposals: ProposalSet, scores: np.ndarray) -> dict[str, np.ndarray]:
    membership, quality = proposals.regions.members.T.astype(np.float64), proposals.quality[:, None]
    scores = scores.clip(-1, 2).astype(np.float64)
    # Log-sum-exp over the segments that contain the superpixel, at two temperatures.
    sharp, smooth = np.exp(scores / 0.04), np.exp(scores / 0.08) * quality
    sharp_votes, smooth_votes = membership @ sharp + 1e-4, membership @ smooth + 1e-4
    smooth_max = 0.08 * np.log(smooth_votes)
    return {
        "sharp_max_score": 0.04 * np.log(sharp_votes) + 0.03 * np.log(sharp_votes / (sharp.sum(axis=0) + 1e-4)),
        "smooth_max_score": smooth_max,
        "smooth_max_margin": _compute_margins(smooth_max),
        "vote_fraction": smooth_votes / (smooth.sum(axis=0) + 1e-3),
        "image_max_score": scores.max(axis=0, initial=-1),
        "voted_score": _average_over_segments(proposals, scores),
        "foreground_logit": _compute_clipped_logit(proposals.foreground[:, None]),
        "log_total_quality": np.log(membership @ quality + 0.02),
    }


def _extract_probe_features(proposals: ProposalSet, maps: FeatureMaps) -> dict[str, np.ndarray]:
    """Return the probe's probabilities in the superpixel, its segments, similar superpixels and the whole image."""
    regions, class_count = proposals.regions, maps.logits.shape[2]
    areas = np.maximum(regions.superpixel_areas, 1).astype(np.float32)
    means = (
        sum_features_by_label(regions.superpixels, len(areas), np.dstack([maps.logits, maps.features])) / areas[:, None]
    )
    logits, embeddings, fractions = means[:, :class_count], normalize_l2(means[:, class_count:]), areas / areas.sum()
    probabilities = softmax(logits, axis=1)
    class_probabilities = probabilities[:, 1:]
    class_areas = fractions @ class_probabilities + 1e-4
    segment_weights, cosines = regions.members * fractions, embeddings @ embeddings.T
    segment_means = _compute_weighted_means(segment_weights, class_probabilities)
    segment_probabilities = softmax(_compute_weighted_means(segment_weights, logits), axis=1)[:, 1:]

    def compute_similarity_logits(bandwidth: float) -> np.ndarray:
        smoothed = _compute_weighted_means(np.exp((cosines - 1) / bandwidth) * np.sqrt(fractions), logits)
        return _compute_clipped_logit(softmax(smoothed, axis=1)[:, 1:])

    return {
        "class_logit": _compute_clipped_logit(class_probabilities),
        "class_probability": class_probabilities,
        "background_logit": _compute_clipped_logit(probabilities[:, :1]),
        "log_area_fraction": np.log(fractions)[:, None],
        "voted_mean_probability": _average_over_segments(proposals, segment_means),
        "voted_pooled_probability": _average_over_segments(proposals, segment_probabilities),
        "narrow_similarity_logit": compute_similarity_logits(0.05),
        "wide_similarity_logit": compute_similarity_logits(0.2),
        "log_class_area": np.log(class_areas),
        "image_max_logit": _compute_clipped_logit(class_probabilities.max(axis=0)),
        "class_confidence": fractions @ class_probabilities**2 / class_areas,
    }


def extract_voting_features(proposals: ProposalSet, scores: np.ndarray, maps: FeatureMaps | None) -> np.ndarray:
    """Return (superpixels, classes, features) float32 from the (segments, classes) `scores` of `proposals`.

    The last axis is `FEATURE_NAMES["probe"]`, if there are `maps`, followed by `FEATURE_NAMES["segment"]`.
    """
    names, columns = VOTING_FEATURE_NAMES["segment"], _extract_segment_features(proposals, scores)
    if maps:
        names, columns = VOTING_FEATURE_NAMES["probe"] + names, _extract_probe_features(proposals, maps) | columns
    return np.stack(np.broadcast_arrays(*(columns[name] for name in names)), axis=-1, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class VotingMLP:
    """An MLP with one hidden ReLU layer and one output."""

    hidden: np.ndarray  # (features + 1, units); the last row is the bias
    output: np.ndarray  # (units + 1,); the last entry is the bias

    def compute_logits(self, features: np.ndarray) -> np.ndarray:
        """Return (superpixels, classes) logits from (superpixels, classes, features) `features`."""
        rows = features.reshape(-1, features.shape[-1])
        activations = np.maximum(rows @ self.hidden[:-1] + self.hidden[-1], 0)
        return (activations @ self.output[:-1] + self.output[-1]).reshape(features.shape[:-1])

    @classmethod
    def fit(cls, x: np.ndarray, y: np.ndarray, weights: np.ndarray, seed: int) -> Self:
        """Minimize the log loss of (n, features) `x` and (n,) bool `y`, with (n,) sample `weights`.

        The standardization of `x` is folded into the hidden layer. `seed` sets initialization and shuffling.
        """
        from sklearn.neural_network import MLPClassifier  # a slow import that prediction does not need

        mean, std, batch_size = x.mean(axis=0), x.std(axis=0) + np.float32(1e-3), min(_BATCH_SIZE, len(x))
        epoch_count = min(200, -(-_STEP_COUNT * batch_size // len(x)))
        network = MLPClassifier(
            _HIDDEN_UNIT_COUNT,
            alpha=0.05,
            batch_size=batch_size,
            learning_rate_init=0.005,
            max_iter=epoch_count,
            n_iter_no_change=epoch_count,
            random_state=seed,
        )
        with warnings.catch_warnings(action="ignore"):  # stopping before convergence is intended
            network.fit((x - mean) / std, y, weights / weights.mean())
        (hidden_weights, output_weights), (hidden_bias, output_bias) = network.coefs_, network.intercepts_
        hidden_weights = hidden_weights / std[:, None]
        return cls(
            np.vstack([hidden_weights, hidden_bias - mean @ hidden_weights]), np.append(output_weights, output_bias)
        )


def assign_labels(logits: np.ndarray, threshold: float) -> np.ndarray:
    """Return (superpixels,) uint8 labels: 1 + argmax of (superpixels, classes) `logits`, or 0 if max <= `threshold`."""
    return np.where(logits.max(axis=1) > threshold, 1 + logits.argmax(axis=1), 0).astype(np.uint8)


def train_voting_mlp(
    iterate_images: Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]], image_count: int, seed: int
) -> tuple[VotingMLP, float]:
    """Return a trained MLP and the logit threshold that maximizes mean IoU on the same images.

    `iterate_images` is called twice. For each of `image_count` images it yields the (superpixels, classes, features)
    voting features and the (superpixels, 1 + classes) ground-truth pixel counts. `seed` sets sampling and training.
    """
    rng, samples, class_areas = np.random.default_rng(seed), [], np.ones(1)
    for features, pixel_counts in iterate_images():
        fractions = pixel_counts.sum(axis=1, keepdims=True) / max(pixel_counts.sum(), 1)
        targets = pixel_counts.argmax(axis=1)[:, None] == np.arange(1, pixel_counts.shape[1])
        # Importance sampling: a negative is easy unless its class is in the top two by the first feature.
        is_informative = targets | (np.argsort(np.argsort(-features[..., 0], axis=1), axis=1) < 2)
        importance = np.sqrt(fractions) * np.where(is_informative, 1, 0.5 / targets.shape[1])
        probabilities = np.minimum(1, _MAX_TRAINING_ROWS / image_count * importance / max(importance.sum(), 1e-9))
        sampled = np.nonzero(rng.random(probabilities.shape) < probabilities)
        sample_weights = fractions[sampled[0], 0] / probabilities[sampled]
        samples.append((features[sampled], targets[sampled], sample_weights, sampled[1]))
        class_areas = class_areas + pixel_counts[:, 1:].sum(axis=0)
    x, y, weights, class_ids = map(np.concatenate, zip(*samples, strict=True))
    # Mean IoU weights all classes equally, so classes of small area are weighted up.
    network = VotingMLP.fit(x, y, weights * np.maximum(class_areas, 0.05 * class_areas.mean())[class_ids] ** -0.5, seed)
    return network, _select_threshold(network, iterate_images())


def _select_threshold(network: VotingMLP, images: Iterable[tuple[np.ndarray, np.ndarray]]) -> float:
    """Return the entry of `_LOGIT_THRESHOLDS` that maximizes the Gaussian-smoothed mean IoU."""
    counts: Any = 0
    for features, pixel_counts in images:
        logits = network.compute_logits(features)
        intersections, predicted_areas = np.zeros((2, len(_LOGIT_THRESHOLDS), pixel_counts.shape[1]))
        labels = np.where(logits.max(axis=1) > _LOGIT_THRESHOLDS[:, None], 1 + logits.argmax(axis=1), 0)
        indices = np.arange(len(_LOGIT_THRESHOLDS))[:, None], labels
        np.add.at(intersections, indices, pixel_counts[np.arange(len(pixel_counts)), labels])
        np.add.at(predicted_areas, indices, np.broadcast_to(pixel_counts.sum(axis=1), labels.shape))
        counts = counts + np.stack([intersections, predicted_areas + pixel_counts.sum(axis=0) - intersections], axis=1)
    return float(_LOGIT_THRESHOLDS[gaussian_filter1d(compute_macro_average(counts), 2, mode="nearest").argmax()])
