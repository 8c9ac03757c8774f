"""Projection onto a PCA basis with int8 matrix products."""

import numpy as np

from o2p.jit.onnx_graph import GraphBuilder, create_session
from o2p.learning.pca import PCABasis


class Int8Projector:
    """`PCABasis.project_rows` in less than half the time, with a quarter of the memory.

    The first component holds about 98% of a descriptor's energy and would use up the 8 bits, so it is projected in
    float32 and only the residual is quantized.
    """

    def __init__(self, basis: PCABasis) -> None:
        self.mean, self._leading = np.array(basis.mean), np.array(basis.components[:1])
        self._session = None
        if len(basis.components) > 1:
            graph = GraphBuilder()
            output = graph.add_int8_linear("rows", basis.components[1:])
            self._session = create_session(graph.serialize_model(["rows"], [output]))

    def project_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the (n, k) float32 coordinates of the (n, dims) float32 `rows`."""
        residuals = rows - self.mean
        leading = residuals @ self._leading.T
        if not self._session:
            return leading
        residuals -= leading * self._leading
        # ONNX Runtime quantizes with one scale for all rows, so each is scaled to the full range first.
        scales = np.abs(residuals).max(axis=1, keepdims=True, initial=1e-20)
        residuals /= scales
        return np.hstack([leading, self._session.run(None, {"rows": residuals})[0] * scales])
