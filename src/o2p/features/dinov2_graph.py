"""DINOv2's transformer as ONNX graphs, built from the publisher's weights."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from o2p.jit.onnx_graph import GraphBuilder

OUTPUT_LAYERS = (3, 7, 12)  # each ends one graph
INPUT_NAME = "tokens"
_HEAD_DIMS, _NORM_EPSILON = 64, 1e-6


def convert_checkpoint(tensors: Mapping[str, np.ndarray], precision: str) -> dict[str, np.ndarray]:
    """Return the arrays of a `PatchNetwork` for the float32 `tensors` of a 12-layer DINOv2 checkpoint.

    `precision`, "int8" or "float32", is that of the linear layers. A missing tensor raises `KeyError`.
    """
    positions, kernel = (
        tensors["embeddings.position_embeddings"][0],
        tensors["embeddings.patch_embeddings.projection.weight"],
    )
    dims, grid_side = positions.shape[1], round((len(positions) - 1) ** 0.5)
    registers = tensors.get("embeddings.register_tokens", np.zeros((1, 0, dims), np.float32))[0]
    arrays = {
        "patch_weights": kernel.transpose(2, 3, 1, 0).reshape(-1, dims),
        "patch_bias": tensors["embeddings.patch_embeddings.projection.bias"],
        "positions": positions[1:].reshape(grid_side, grid_side, dims),
        "prefix_tokens": np.vstack([tensors["embeddings.cls_token"][0] + positions[:1], registers]),
    }
    for start, stop in pairwise((0, *OUTPUT_LAYERS)):
        graph, tokens = GraphBuilder(), INPUT_NAME
        for layer in range(start, stop):
            prefix = f"encoder.layer.{layer}."
            block = {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
            tokens = _add_block(graph, tokens, block, precision)
        affine = (
            [tensors["layernorm.weight"], tensors["layernorm.bias"]]
            if stop == OUTPUT_LAYERS[-1]
            else [np.ones(dims, np.float32)]
        )
        normalized = graph.add_node("LayerNormalization", tokens, *affine, epsilon=_NORM_EPSILON)
        arrays[f"graph{stop}"] = np.frombuffer(graph.serialize_model([INPUT_NAME], [tokens, normalized]), np.uint8)
    return arrays


def _add_block(graph: GraphBuilder, tokens: str, tensors: Mapping[str, np.ndarray], precision: str) -> str:
    """Append one transformer block. Per-channel scales are folded into the weights, which int8 inputs need."""
    dims = len(tensors["norm1.weight"])

    def add_linear(value: str, weights: np.ndarray, bias: np.ndarray) -> str:
        if precision == "int8":
            return graph.add_int8_linear(value, weights, bias)
        return graph.add_node("Add", graph.add_node("MatMul", value, weights.T), bias)

    def add_normalized_linears(value: str, norm: str, *names: str) -> list[str]:
        value = graph.add_node("LayerNormalization", value, np.ones(dims, np.float32), epsilon=_NORM_EPSILON)
        scale, shift = tensors[f"{norm}.weight"], tensors[f"{norm}.bias"]
        layers = ((tensors[f"{name}.weight"], tensors[f"{name}.bias"]) for name in names)
        return [add_linear(value, weights * scale, bias + weights @ shift) for weights, bias in layers]

    def add_residual(residual: str, value: str, name: str, scale: np.ndarray) -> str:
        update = add_linear(value, tensors[f"{name}.weight"] * scale[:, None], tensors[f"{name}.bias"] * scale)
        return graph.add_node("Add", residual, update)

    inputs = add_normalized_linears(
        tokens, "norm1", *(f"attention.attention.{name}" for name in ("query", "key", "value"))
    )
    attended = graph.add_node("com.microsoft.MultiHeadAttention", *inputs, num_heads=dims // _HEAD_DIMS)
    tokens = add_residual(tokens, attended, "attention.output.dense", tensors["layer_scale1.lambda1"])
    hidden = graph.add_node("com.microsoft.Gelu", *add_normalized_linears(tokens, "norm2", "mlp.fc1"))
    return add_residual(tokens, hidden, "mlp.fc2", tensors["layer_scale2.lambda1"])
