import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg

import o2p
from o2p import registry
from o2p.descriptors.region_descriptors import fuse_descriptors
from o2p.features.colour import compute_colour_features
from o2p.pooling.operators import pool_prefixes
from o2p.registry import get_extension, load_extensions, register_descriptor, register_pooling

EXTENSION_SOURCE = """
from o2p.registry import register_pooling

FACTOR = 2

def scale_array(array):
    return FACTOR * array

@register_pooling("scaled", dims=lambda dims: dims)
def pool_scaled_diagonal(moments):
    return scale_array(moments.diagonal(axis1=1, axis2=2))
"""


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_EXTENSIONS", {})
    registry._load_entry_points.cache_clear()


@pytest.fixture
def image(photo):
    return photo[:40, :48].copy()


@pytest.fixture
def masks():
    masks = np.zeros((3, 40, 48), bool)
    masks[0, 5:30, 8:40] = masks[1, 20:, :25] = True
    return masks


def compute_matrix_sqrt(moments):
    eigenvalues, eigenvectors = np.linalg.eigh(moments)
    return (eigenvectors * np.sqrt(eigenvalues.clip(0) + 0.001)[:, None]) @ eigenvectors.mT


def extract_gradients(image):
    gradients = np.dstack(np.gradient(image[..., 0] / 255))
    return gradients.reshape(-1, 2), np.argwhere(np.ones(image.shape[:2]))


def enrich_gradients_naively(image, mask):
    rows, columns = np.nonzero(mask)
    dy, dx, height, width = rows - rows.min(), columns - columns.min(), np.ptp(rows), np.ptp(columns)
    geometry = np.broadcast_arrays(dx / width, dy / height, dx / height, dy / width, 8 / height, 8 / width)
    colours = compute_colour_features(image, rows.copy(), columns.copy())
    return np.column_stack([extract_gradients(image)[0][mask.ravel()], colours, *geometry])


def pool_sqrt_naively(samples):
    dims = samples.shape[1]
    return scipy.linalg.sqrtm(samples.T @ samples / len(samples) + 0.001 * np.eye(dims))[np.triu_indices(dims)]


def pool_log_naively(samples):
    dims = samples.shape[1]
    return scipy.linalg.logm(samples.T @ samples / len(samples) + 0.001 * np.eye(dims))[np.triu_indices(dims)]


@pytest.mark.parametrize(
    ("pooling", "pool_naively", "tolerance"),
    [("log2avg", pool_log_naively, 5e-3), ("sqrt", pool_sqrt_naively, 1e-4), ("std", lambda x: x.std(axis=0), 1e-5)],
)
def test_custom_descriptor_and_pooling_match_naive_versions(image, masks, pooling, pool_naively, tolerance):
    register_descriptor("gradient_g", dims=2)(extract_gradients)  # the suffix must not select ground pooling
    register_pooling("sqrt")(compute_matrix_sqrt)
    register_pooling("std", inputs="samples", dims=lambda dims: dims)(lambda samples: samples.std(axis=0))
    actual = o2p.describe(image, masks, o2p.Features(["gradient_g"], pooling))["gradient_g"]
    expected = [pool_naively(enrich_gradients_naively(image, mask)) for mask in masks[:2]]
    np.testing.assert_allclose(actual[:2], expected, atol=tolerance)
    assert actual.dtype == np.float32
    assert not actual[2].any()


@pytest.mark.parametrize(
    ("inputs", "function"), [("moments", lambda moments: moments), ("samples", lambda x: x.T @ x / len(x))]
)
def test_custom_pooling_reproduces_2avg_for_builtin_descriptors(image, masks, inputs, function):
    register_pooling("custom", inputs=inputs)(function)
    actual, expected = (o2p.describe(image, masks, o2p.Features(pooling=name)) for name in ("custom", "2avg"))
    for name in o2p.Features().descriptors:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-4, rtol=1e-4)


def test_in_place_pooling_does_not_affect_other_prefixes():
    register_pooling("doubled")(lambda moments: np.multiply(moments, 2, out=moments))
    arguments = np.ones((9, 7), np.float32), np.zeros(9, int), np.ones((1, 1), bool), np.zeros((1, 0, 4))
    np.testing.assert_allclose(np.hstack(pool_prefixes(*arguments, "doubled", [2, 3])), np.full((1, 9), 2), rtol=1e-6)


def test_custom_descriptors_are_fused_last_as_separate_blocks(image, masks):
    for name in ("b", "a"):
        register_descriptor(name, dims=2)(extract_gradients)
    features = o2p.Features(["b", "elbp_f", "a"])
    pooled = o2p.describe(image, masks[:2], features, threads=2)
    assert features.descriptors == ("elbp_f", "a", "b")
    fused = fuse_descriptors(pooled, 1.0)
    for name, columns in features.get_column_slices().items():
        expected = pooled[name] / np.linalg.norm(pooled[name], axis=1, keepdims=True) / np.sqrt(3)
        np.testing.assert_allclose(fused[:, columns], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda moments: moments[:, 0], r"shape \(2, 17\), expected \(2, 153\) or \(2, 17, 17\)"),
        (lambda moments: moments * np.nan, "578 NaN or infinite"),
        (lambda moments: moments + 1j, "dtype complex64"),
        (np.triu, "asymmetric"),
    ],
)
def test_invalid_pooling_output_is_rejected(image, masks, function, message):
    register_descriptor("gradient", dims=2)(extract_gradients)
    register_pooling("invalid")(function)
    with pytest.raises(o2p.O2PError, match=f"pooling 'invalid' returned.* {message}"):
        o2p.describe(image, masks, o2p.Features(["gradient"], "invalid"))


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (np.ones((2, 2)), "ndarray, expected a tuple"),
        (([[1, 2, 3]], [[0, 0]]), r"shape \(1, 3\), expected \(n, 2\)"),
        (([[1, 2]], [[0.5, 0]]), "float64 positions"),
        (([[1, 2]], [[40, 0]]), r"position \[40, 0\]"),
        (([[1, 2]], [[0, -1]]), r"position \[0, -1\]"),
        (([[1, 1e300]], [[0, 0]]), "1 NaN or infinite values"),
        (([[1, 2]], [[0, 0]], [1, 2]), "scales of shape"),
    ],
)
def test_invalid_descriptor_output_is_rejected(image, masks, output, message):
    register_descriptor("invalid", dims=2)(lambda image: output)
    with pytest.raises(o2p.O2PError, match=f"descriptor 'invalid' returned.* {message}"):
        o2p.describe(image, masks, o2p.Features(["invalid"]))


def test_missing_extension_error_lists_available_names():
    register_pooling("sqrt")(compute_matrix_sqrt)
    with pytest.raises(o2p.O2PError, match=r"features.pooling: pooling 'sqr' is not registered; .*log2avg, sqrt"):
        o2p.Features(pooling="sqr")


def test_name_conflicts_are_rejected(tmp_path):
    register_pooling("2avg")(compute_matrix_sqrt)
    with pytest.raises(o2p.O2PError, match="built in"):
        o2p.Features(pooling="2avg")
    register_pooling("scaled")(compute_matrix_sqrt)
    (tmp_path / "other.py").write_text(EXTENSION_SOURCE)
    with pytest.raises(o2p.O2PError, match="registered by both"):
        load_extensions([tmp_path / "other.py"])


@pytest.mark.parametrize("source", ["missing.py", "o2p_missing_module"])
def test_load_extensions_names_missing_source(source):
    with pytest.raises(o2p.O2PError, match=f"extension {source}: import failed"):
        load_extensions([source])


def test_entry_points_are_loaded_only_for_unknown_names(tmp_path, monkeypatch):
    (tmp_path / "scaled_plugin.py").write_text(EXTENSION_SOURCE)
    metadata_directory = tmp_path / "scaled_plugin-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: scaled-plugin\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("[o2p.extensions]\nscaled = scaled_plugin\n")
    monkeypatch.syspath_prepend(tmp_path)
    o2p.Features()
    assert "scaled_plugin" not in sys.modules
    assert o2p.Features(pooling="scaled").get_dims()["elbp_f"] == 73
    del sys.modules["scaled_plugin"]


def test_identity_depends_on_source_but_not_on_path(tmp_path):
    features = []
    for index, source in enumerate([EXTENSION_SOURCE, EXTENSION_SOURCE, EXTENSION_SOURCE.replace("= 2", "= 3")]):
        registry._EXTENSIONS.clear()
        (tmp_path / f"{index}.py").write_text(source)
        load_extensions([tmp_path / f"{index}.py"] * 2)
        features.append(o2p.Features(pooling="scaled"))
    assert features[0] == features[1] != features[2]
    assert dataclasses.replace(features[2], sift="numba") == features[2]


def test_identity_depends_on_version_and_closure():
    def register_scaled(factor, version):
        register_pooling("scaled", version=version)(lambda moments: factor * moments)
        return get_extension("pooling", "scaled")

    assert register_scaled(2, "1") == register_scaled(2, "1")
    assert len({register_scaled(2, "1"), register_scaled(3, "1"), register_scaled(2, "2")}) == 3


def test_identity_of_interactive_extension_tracks_redefined_globals():
    namespace = {"__name__": "notebook"}
    exec(EXTENSION_SOURCE, namespace)
    original = o2p.Features(pooling="scaled")
    assert o2p.Features(pooling="scaled") == original
    namespace["FACTOR"] = 3
    assert o2p.Features(pooling="scaled") != original


@pytest.mark.parametrize("origin", ["file", "notebook"])
def test_extension_reaches_process_without_its_source(tmp_path, origin):
    if origin == "file":
        (tmp_path / "extension.py").write_text(EXTENSION_SOURCE)
        load_extensions([tmp_path / "extension.py"])
        (tmp_path / "extension.py").unlink()
    else:
        exec(EXTENSION_SOURCE, {"__name__": "__main__"})
    features = o2p.Features(pooling="scaled")
    code = """import pickle, sys, numpy
from o2p.registry import get_extension
pickle.load(sys.stdin.buffer)
extension = get_extension("pooling", "scaled")
print(extension.function(numpy.ones((1, 1, 1))).item(), extension.options["dims"](5), extension.digest)"""
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(features.extensions))
    assert output.decode().split() == ["2.0", "5", features.extensions[0].digest]
    registry._EXTENSIONS.clear()
    assert pickle.loads(pickle.dumps(features)) == features == o2p.Features(pooling="scaled")
