"""Construction and execution of ONNX graphs. ONNX Runtime has int8 matrix products, which BLAS lacks."""

import os
from typing import Any

import numpy as np

from o2p.errors import O2PError
from o2p.jit.int8 import quantize_rows

# Without VNNI, x86 adds two uint8 x int8 products in 16 bits. Weights of 7 bits cannot saturate that sum.
_MAX_WEIGHT = 63
_OPSETS = {"": 21, "com.microsoft": 1}
_IR_VERSION = 10
_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class GraphBuilder:
    """The nodes of a graph. A value is a name, or an array, which becomes a constant."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []

    def add_node(self, operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Append a node of `operator`, which may start with a domain and a dot. Return the name of its output."""
        from onnx import helper

        domain, _, operator = operator.rpartition(".")
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = f"value{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def _add_constant(self, array: np.ndarray) -> str:
        from onnx import numpy_helper

        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def add_int8_linear(self, value: str, weights: np.ndarray, bias: np.ndarray | None = None) -> str:
        """Append `value` @ `weights`.T + `bias`, with (k, d) `weights` and the input both quantized."""
        values, scales = quantize_rows(weights, _MAX_WEIGHT)
        optional: list[str | np.ndarray] = [] if bias is None else ["", bias]
        return self.add_node("com.microsoft.DynamicQuantizeMatMul", value, values.T, scales, *optional)

    def serialize_model(self, inputs: list[str], outputs: list[str]) -> bytes:
        """Return the ONNX model with these float32 `inputs` and `outputs`."""
        from onnx import TensorProto, helper

        values = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in inputs + outputs]
        graph = helper.make_graph(self._nodes, "o2p", values[: len(inputs)], values[len(inputs) :], self._constants)
        opsets = [helper.make_opsetid(*item) for item in _OPSETS.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION).SerializeToString()


def create_session(model: bytes, threads: int = 1, device: str = "cpu") -> Any:
    """Return an ONNX Runtime session for `model`. Its default thread count would ignore the CPU affinity mask."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # by default the import starts uploading usage events
    import onnxruntime

    if (provider := _PROVIDERS[device]) not in onnxruntime.get_available_providers():
        raise O2PError(f"the device {device} needs ONNX Runtime's {provider}; replace onnxruntime by onnxruntime-gpu")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = threads, 1, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=[provider])
