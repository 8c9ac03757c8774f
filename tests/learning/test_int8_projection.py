import os
import subprocess
import sys

import numpy as np
import pytest

from o2p.jit.int8 import dequantize_rows, quantize_rows
from o2p.learning.int8_projection import Int8Projector
from o2p.learning.pca import PCABasis


def test_quantization_error_is_at_most_half_a_step():
    rows = np.random.default_rng(0).normal(size=(4, 100)) * [[0], [1e-9], [1], [1e9]]
    errors = np.abs(dequantize_rows(*quantize_rows(rows)) - rows).max(axis=1)
    assert (errors <= np.abs(rows).max(axis=1) / 253).all()


@pytest.mark.parametrize(("component_count", "centred"), [(40, False), (40, True), (1, False)])
def test_int8_projection_matches_float32_despite_a_dominant_direction(component_count, centred):
    rng = np.random.default_rng(0)
    rows = (30 * rng.normal(size=300) * (1 + 0.2 * rng.normal(size=(200, 1))) + rng.normal(size=(200, 300))).astype(
        "f4"
    )
    basis = PCABasis.fit([rows], component_count, centred)
    assert (Int8Projector(basis).project_rows(rows) - basis.project_rows(rows)).std() < 0.03


def test_onnx_runtime_creates_no_telemetry_files(tmp_path):
    code = "from o2p.jit.onnx_graph import *; g = GraphBuilder(); "
    code += "create_session(g.serialize_model(['x'], [g.add_node('Relu', 'x')]))"
    environment = {key: value for key, value in os.environ.items() if not key.startswith(("ORT_", "XDG_", "CI"))}
    subprocess.run([sys.executable, "-c", code], env=environment | {"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.rglob("*onnxruntime*"))
