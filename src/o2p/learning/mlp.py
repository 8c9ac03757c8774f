"""A multilayer perceptron with input noise, which scikit-learn's lacks, trained by AdamW."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.special import softmax

from o2p.jit.options import jit_strict

type Layers = Sequence[np.ndarray]  # each is (inputs + 1, outputs) float32, with the bias in the last row

_BATCH_SIZE, _LEARNING_RATE, _WEIGHT_DECAY, _WARM_UP_FRACTION = 256, 0.005, 0.5, 0.1
_NOISE_ROW_COUNT = 4096  # noise is drawn once, since drawing a batch takes longer than a step's products


def compute_logits(layers: Layers, inputs: np.ndarray) -> np.ndarray:
    """Return the (n, outputs) result of `layers`, with a ReLU between them, for (n, inputs) float32 `inputs`."""
    return _compute_activations(layers, inputs)[-1]


def _compute_activations(layers: Layers, inputs: np.ndarray) -> list[np.ndarray]:
    activations = [inputs]
    for index, layer in enumerate(layers, 1):
        outputs = activations[-1] @ layer[:-1]
        outputs += layer[-1]
        activations.append(np.maximum(outputs, 0, out=outputs) if index < len(layers) else outputs)
    return activations


def compute_gradients(layers: Layers, inputs: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Return each layer's gradient of the mean cross-entropy of (n, d) `inputs` with (n,) integer `labels`."""
    *activations, logits = _compute_activations(layers, inputs)
    # The lower bound avoids denormal numbers, which are very slow.
    errors = np.maximum(softmax(logits, axis=1), np.float32(1e-12))
    errors[np.arange(len(labels)), labels] -= 1
    errors /= len(labels)
    gradients = list(map(np.empty_like, layers))
    for index in reversed(range(len(layers))):
        np.matmul(activations[index].T, errors, out=gradients[index][:-1])
        errors.sum(axis=0, out=gradients[index][-1])
        if index:
            errors = errors @ layers[index][:-1].T
            errors *= activations[index] > 0
    return gradients


@jit_strict
def _apply_adamw(
    values: np.ndarray, gradients: np.ndarray, moments: np.ndarray, rate: np.float32, correction: np.float32
) -> None:
    means, squares = moments[0], moments[1]
    for i in range(len(values)):
        gradient = gradients[i] + np.float32(1e-15)  # an inactive unit's moments would decay to denormal numbers
        means[i] += np.float32(0.1) * (gradient - means[i])
        squares[i] += np.float32(0.001) * (gradient * gradient - squares[i])
        step = correction * means[i] / (np.sqrt(squares[i]) + np.float32(1e-8))
        values[i] -= rate * (step + np.float32(_WEIGHT_DECAY) * values[i])


def train_mlp(
    inputs: np.ndarray,
    labels: np.ndarray,
    indices: np.ndarray,
    widths: Sequence[int],
    noise_scales: np.ndarray,
    step_count: int,
    seed: int,
) -> list[np.ndarray]:
    """Return the layers that `step_count` steps fit to the rows `indices` of (n, d) `inputs` and (n,) `labels`.

    `widths` are the layers' output sizes, the last being the class count. `noise_scales` are the (d,) standard
    deviations of the Gaussian noise that is added to the inputs. The learning rate rises and then falls linearly.
    """
    rng = np.random.default_rng(seed)
    sizes = pairwise([inputs.shape[1], *widths])
    layers = [(rng.uniform(-1, 1, (size + 1, width)) / size**0.5).astype(np.float32) for size, width in sizes]
    moments = [np.zeros((2, layer.size), np.float32) for layer in layers]
    noise = (rng.standard_normal((_NOISE_ROW_COUNT + _BATCH_SIZE, len(noise_scales))) * noise_scales).astype(np.float32)
    for step in range(1, step_count + 1):
        batch, start = indices[rng.integers(len(indices), size=_BATCH_SIZE)], rng.integers(_NOISE_ROW_COUNT)
        batch_inputs = inputs.take(batch, axis=0)
        batch_inputs += noise[start : start + _BATCH_SIZE]
        progress = step / step_count
        rate = np.float32(_LEARNING_RATE * min(progress / _WARM_UP_FRACTION, (1 - progress) / (1 - _WARM_UP_FRACTION)))
        correction = np.float32((1 - 0.999**step) ** 0.5 / (1 - 0.9**step))
        for layer, gradient, state in zip(
            layers, compute_gradients(layers, batch_inputs, labels[batch]), moments, strict=True
        ):
            _apply_adamw(layer.reshape(-1), gradient.reshape(-1), state, rate, correction)
    return layers
