import os
import subprocess
import sys

import numpy as np
import pytest

from o2p.jit.float16 import convert_to_float16

CONVERT_SCRIPT = """
import numpy as np
from o2p.jit.float16 import convert_to_float16, convert_to_float32
inputs = np.load("inputs.npz")
np.savez("outputs.npz", widened=convert_to_float32(inputs["float16"]), narrowed=convert_to_float16(inputs["float32"]))
"""


def test_convert_to_float16_matches_numpy_on_a_transposed_array():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(37, 101)) * np.logspace(-9, 4, 101)).astype(np.float32).T
    np.testing.assert_array_equal(convert_to_float16(values), values.astype(np.float16), strict=True)


def assert_conversion_is_exact(source, actual):
    """Compare bit patterns with NumPy's. Some NumPy builds keep a NaN signalling, so set its quiet bit."""
    with np.errstate(all="ignore"):
        expected = source.astype(actual.dtype)
    bit_type, quiet_bit = f"u{actual.itemsize}", 1 << (np.finfo(actual.dtype).nmant - 1)
    expected_bits = expected.view(bit_type)
    expected_bits[np.isnan(expected)] |= quiet_bit
    np.testing.assert_array_equal(actual.view(bit_type), expected_bits)


@pytest.mark.parametrize("target", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["host", "without_f16c"])
def test_float16_conversions_are_bit_exact(target, tmp_path):
    all_float16 = np.arange(2**16 + 7).astype(np.uint16).view(np.float16)  # 7 more, for the scalar remainder loop
    # Every sign, exponent and leading 11 mantissa bits, with remainders at and around each rounding tie.
    float32_bits = (np.arange(2**20, dtype=np.uint32) << 12)[:, None] | np.array([0, 1, 0xFFF], np.uint32)
    float32_values = float32_bits.view(np.float32).ravel()
    float32_values = float32_values[~np.isnan(float32_values) | (float32_bits.ravel() & 0x7FE000 > 0)]
    np.savez(tmp_path / "inputs.npz", float16=all_float16, float32=float32_values)
    subprocess.run([sys.executable, "-c", CONVERT_SCRIPT], cwd=tmp_path, env=os.environ | target, check=True)
    with np.load(tmp_path / "outputs.npz") as outputs:
        assert_conversion_is_exact(all_float16, outputs["widened"])
        assert_conversion_is_exact(float32_values, outputs["narrowed"])
