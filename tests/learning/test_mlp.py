import numpy as np
from scipy.special import log_softmax

from o2p.learning.mlp import compute_gradients, compute_logits, train_mlp


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    layers, inputs, labels = (
        [rng.normal(size=(5, 6)), rng.normal(size=(7, 3))],
        rng.normal(size=(9, 4)),
        np.arange(9) % 3,
    )

    def compute_loss(values):
        return -log_softmax(compute_logits(values, inputs), axis=1)[np.arange(9), labels].mean()

    steps = [1e-7 * rng.normal(size=layer.shape) for layer in layers]
    actual = sum(map(np.vdot, compute_gradients(layers, inputs, labels), steps, strict=True))
    expected = compute_loss([layer + step for layer, step in zip(layers, steps, strict=True)]) - compute_loss(layers)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_mlp_learns_xor_from_only_the_given_rows():
    inputs = np.random.default_rng(0).normal(size=(2000, 2)).astype(np.float32)
    labels = (inputs.prod(axis=1) > 0).astype(int)
    corrupted = np.where(np.arange(2000) < 500, labels, 1 - labels)
    layers = train_mlp(inputs, corrupted, np.arange(500), (16, 2), np.zeros(2), 400, 0)
    assert np.mean(compute_logits(layers, inputs).argmax(axis=1) == labels) > 0.95
