"""Training of the pixel classifier, with a cross-validation that selects its inputs and its class weights."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product, starmap

import numpy as np

from o2p.descriptors.feature_maps import compute_bilinear_taps
from o2p.descriptors.pixel_features import PATCH_SOURCES
from o2p.features.dinov2_graph import OUTPUT_LAYERS
from o2p.learning.metrics import compute_macro_average, compute_overlap_counts
from o2p.learning.mlp import compute_logits, train_mlp
from o2p.learning.pca import PCABasis
from o2p.structures.ground_truth import VOID

SAMPLING_EXPONENT = 0.5  # a pixel is sampled in proportion to its class's frequency to the minus this power
_BALANCES = (0.25, 0.125, 0.375, 0.0, 0.5, 0.625)  # the same exponent for the class weights; the first is the default
_REGION_WEIGHTS = (0.2, 0.35, 0.5, 0.65, 0.8)
_HIDDEN_WIDTHS = 96, 64
# Of each map of patches. With few tiles, more components overfit.
_MIN_PATCH_DIMS, _MAX_PATCH_DIMS, _PATCH_DIMS_PER_TILE = 128, 384, 4
_PATCH_NOISE, _FILTER_NOISE = 0.8, 0.35  # standard deviations, relative to the inputs' root mean square
_FULL_NOISE_TILE_COUNT = 20  # with more tiles, the patches' noise falls with the cube root of their count
_BASIS_SAMPLE_COUNT = 8000
_MIN_STEP_COUNT, _SAMPLES_PER_STEP = 300, 120
_MIN_VALIDATED_TILES = 4
_MIN_GAIN = 0.2  # in points of mean IoU; a stage that gains less is omitted
_MIN_FREQUENCY = 1e-6


@dataclass(frozen=True, eq=False)
class PixelSamples:
    """The sampled pixels of one training tile."""

    shape: tuple[int, int]  # of the tile
    positions: np.ndarray  # (2, n) rows and columns
    labels: np.ndarray  # (n,)
    features: Mapping[str, np.ndarray]  # by source: (n, dims) values, or for patches the (h, w, dims) map
    votes: np.ndarray | None = None  # (n, classes) out-of-fold log probabilities of the regions


@dataclass(frozen=True)
class Selection:
    """A configuration of the classifier, with its cross-validated mean IoU: NaN if there were too few tiles."""

    sources: tuple[str, ...]
    balance: float
    region_weight: float  # 0 omits the regions, and 1 omits the MLP
    score: float = np.nan


def compute_sampling_weights(frequencies: np.ndarray) -> np.ndarray:
    """Return the relative probability of sampling a pixel of each class, from the classes' pixel `frequencies`."""
    return np.maximum(frequencies, _MIN_FREQUENCY) ** -SAMPLING_EXPONENT


def sample_pixels(labels: np.ndarray, frequencies: np.ndarray, count: float, rng: np.random.Generator) -> np.ndarray:
    """Return the (2, n) rows and columns of labelled pixels of the (h, w) `labels`, drawn with replacement.

    `frequencies` are the classes' mean fractions of a tile, and `count` is the mean n of a tile.
    """
    weights = np.zeros(VOID + 1)
    weights[: len(frequencies)] = compute_sampling_weights(frequencies / frequencies.sum())
    cumulative = np.cumsum(weights[labels.ravel()])
    count = int(np.ceil(count * cumulative[-1] / labels.size / (weights[: len(frequencies)] @ frequencies)))
    indices = np.searchsorted(cumulative, np.sort(rng.random(count)) * cumulative[-1], side="right")
    return np.array(np.unravel_index(indices, labels.shape), np.int32)


def interpolate_map(grid: np.ndarray, shape: tuple[int, ...], positions: np.ndarray) -> np.ndarray:
    """Return the (n, dims) values at the (2, n) `positions` of the (h, w, dims) `grid`, enlarged to `shape`."""
    if grid.shape[:2] == shape:
        return grid[*positions]
    corners = []
    for length, count, indices in zip(shape, grid.shape, positions, strict=False):
        taps, fractions = (values[indices] for values in compute_bilinear_taps(length, count))
        corners.append([(taps, 1 - fractions), (np.minimum(taps + 1, count - 1), fractions)])
    return np.sum([grid[row, column] * (u * v)[:, None] for row, u in corners[0] for column, v in corners[1]], axis=0)


class PixelTrainer:
    """Fits MLPs to the samples of `tiles`, which are read twice. `frequencies` are the classes' pixel fractions."""

    def __init__(self, tiles: Sequence[PixelSamples], frequencies: np.ndarray, fold_count: int, seed: int) -> None:
        self.frequencies, self.seed, self.tile_count = frequencies / frequencies.sum(), seed, len(tiles)
        sources = list(tiles[0].features)
        self.transforms = {source: self._fit_transform(tiles, source) for source in sources}
        ends = np.cumsum([matrix.shape[1] for _, matrix in self.transforms.values()]).tolist()
        self.columns = dict(zip(sources, starmap(slice, pairwise([0, *ends])), strict=True))
        blocks = [
            (np.hstack([self._transform_samples(tile, source) for source in sources]), tile.labels, tile.votes)
            for tile in tiles
        ]
        inputs, labels, votes = zip(*blocks, strict=True)
        self.inputs, self.labels = np.vstack(inputs), np.concatenate(labels).astype(np.intp)
        self.votes = None if any(block is None for block in votes) else np.vstack(votes)
        self.folds = np.repeat(np.arange(len(labels)) % fold_count, list(map(len, labels)))

    def _fit_transform(self, tiles: Sequence[PixelSamples], source: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the matrix that standardize the features of `source`, and reduce those of patches."""
        rng, blocks = np.random.default_rng(self.seed), []
        for tile in tiles:
            indices = rng.permutation(len(tile.labels))[: _BASIS_SAMPLE_COUNT // len(tiles) + 1]
            values = tile.features[source]
            blocks.append(
                interpolate_map(values, tile.shape, tile.positions[:, indices]) if values.ndim == 3 else values[indices]
            )
        rows = np.vstack(blocks, dtype=np.float32)
        mean = rows.mean(axis=0)
        rows -= mean
        if source not in PATCH_SOURCES:
            return mean, np.diag(1 / (rows.std(axis=0) + np.float32(1e-2)))
        # The layers of the network get equal variance.
        variances = rows.var(axis=0).reshape(len(OUTPUT_LAYERS), -1)
        scales = np.repeat((variances.mean(axis=1) + np.float32(1e-6)) ** -0.5, variances.shape[1])
        dims = int(np.clip(_PATCH_DIMS_PER_TILE * len(tiles), _MIN_PATCH_DIMS, _MAX_PATCH_DIMS))
        matrix = scales[:, None] * PCABasis.fit([rows * scales], dims).components.T
        squares = (rows[::8] @ matrix) ** 2
        return mean, matrix / np.sqrt(squares.sum() / max(squares.size, 1) + np.float32(1e-6))

    def _transform_samples(self, tile: PixelSamples, source: str) -> np.ndarray:
        values, (mean, matrix) = tile.features[source], self.transforms[source]
        transformed = ((values.reshape(-1, len(mean)) - mean) @ matrix).reshape(*values.shape[:-1], matrix.shape[1])
        return interpolate_map(transformed, tile.shape, tile.positions) if values.ndim == 3 else transformed

    def _train_layers(self, sources: Sequence[str], indices: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the layers fitted to the samples `indices`, and the inputs of all samples. `sources` is a prefix."""
        inputs = np.ascontiguousarray(self.inputs[:, : self.columns[sources[-1]].stop])
        noise_scales = np.full(inputs.shape[1], _FILTER_NOISE)
        patch_noise = _PATCH_NOISE * min(1, _FULL_NOISE_TILE_COUNT / self.tile_count) ** (1 / 3)
        for source in set(sources) & set(PATCH_SOURCES):
            noise_scales[self.columns[source]] = patch_noise
        step_count = max(len(indices) // _SAMPLES_PER_STEP, _MIN_STEP_COUNT)
        widths = (*_HIDDEN_WIDTHS, len(self.frequencies))
        layers = train_mlp(inputs, self.labels, indices, widths, noise_scales, step_count, self.seed)
        layers[-1][-1, np.bincount(self.labels[indices], minlength=widths[-1]) == 0] = -np.inf
        return layers, inputs

    def _compute_offsets(self, balance: float) -> np.ndarray:
        """Return what turns logits under the sampling weights into logits under the class weights of `balance`."""
        return ((SAMPLING_EXPONENT - balance) * np.log(np.maximum(self.frequencies, _MIN_FREQUENCY))).astype(np.float32)

    def _score_logits(self, logits: np.ndarray) -> float:
        class_count = logits.shape[1]
        confusion = np.bincount(self.labels * class_count + logits.argmax(axis=1), minlength=class_count**2)
        confusion = confusion.reshape(class_count, -1) * 1e6 / compute_sampling_weights(self.frequencies)[:, None]
        return float(compute_macro_average(compute_overlap_counts(confusion)))

    def _iterate_candidates(self, source_sets: Sequence[tuple[str, ...]]) -> Iterator[Selection]:
        """Yield the best class weights for each set of sources without and with regions, and the regions alone."""
        for sources in source_sets:
            logits = np.empty((len(self.labels), len(self.frequencies)), np.float32)
            for is_held_out in np.unique(self.folds)[:, None] == self.folds:
                layers, inputs = self._train_layers(sources, np.flatnonzero(~is_held_out))
                logits[is_held_out] = compute_logits(layers, inputs[is_held_out])
            for weights in [(0.0,)] if self.votes is None else [(0.0,), _REGION_WEIGHTS]:
                candidates = []
                for balance, weight in product(_BALANCES, weights):
                    combined = logits + self._compute_offsets(balance)
                    if weight and self.votes is not None:
                        combined += np.float32(weight / (1 - weight)) * self.votes
                    candidates.append(Selection(sources, balance, weight, self._score_logits(combined)))
                yield max(candidates, key=lambda candidate: candidate.score)
        if self.votes is not None:
            yield Selection((), _BALANCES[0], 1.0, self._score_logits(self.votes))

    def select_configuration(self, requires_regions: bool = False) -> tuple[Selection, list[Selection]]:
        """Return the selected configuration, and all the candidates of a cross-validation over the tiles.

        Each costly stage (patches, fine patches, regions) must add 0.2 to the mean IoU. With `requires_regions`, only
        configurations that use the regions are candidates, if there are votes.
        """
        sources, requires_regions = tuple(self.transforms), requires_regions and self.votes is not None
        if self.tile_count < _MIN_VALIDATED_TILES:
            return Selection(sources, _BALANCES[0], 0.5 * requires_regions), []
        prefixes = [sources[:index] for index, source in enumerate(sources) if index and source in PATCH_SOURCES]
        candidates = [
            one for one in self._iterate_candidates([*prefixes, sources]) if one.region_weight or not requires_regions
        ]

        def penalize_score(candidate: Selection) -> float:
            stage_count = len(set(candidate.sources) & set(PATCH_SOURCES)) + (candidate.region_weight > 0)
            return candidate.score - _MIN_GAIN * (stage_count + bool(candidate.sources))

        return max(candidates, key=penalize_score), candidates

    def train_classifier(self, selection: Selection) -> tuple[dict[str, np.ndarray], np.ndarray, list[np.ndarray]]:
        """Return the `inputs`, `bias` and `layers` of a `PixelClassifier` for `selection`, fitted on all samples."""
        (first, *layers), _ = self._train_layers(selection.sources, np.arange(len(self.labels)))
        inputs = {source: self.transforms[source][1] @ first[self.columns[source]] for source in selection.sources}
        bias = first[-1] - sum(self.transforms[source][0] @ weights for source, weights in inputs.items())
        layers[-1][-1] += self._compute_offsets(selection.balance)
        layers[-1] *= 1 - selection.region_weight
        return inputs, bias, layers
