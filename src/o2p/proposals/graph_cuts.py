"""Parametric minimum cuts on a small graph."""

import numpy as np
from scipy import sparse

from o2p.jit.options import jit_fastmath


def solve_parametric_cuts(
    weights: sparse.csr_array, unaries: np.ndarray, sizes: np.ndarray, biases: np.ndarray
) -> np.ndarray:
    """Return (problems, k, nodes) bool: for each row u of `unaries` and each bias b, the largest set S that minimizes

        sum of `weights` between S and its complement - sum over S of (u + b `sizes`).

    `weights` is symmetric (nodes, nodes), `unaries` is (problems, nodes) and `sizes` is (nodes,). Each row of `biases`
    (problems, k) is increasing, so a problem's sets are nested and each cut reuses the preceding flow (Gallo,
    Grigoriadis and Tarjan, 1989).
    """
    weights = weights.sorted_indices()
    arcs = sparse.csr_array((np.arange(weights.nnz), weights.indices, weights.indptr), weights.shape)
    offsets, heads, reverse_arcs = (
        np.asarray(array, np.uint32) for array in (arcs.indptr, arcs.indices, arcs.tocsc().data)
    )
    sets = np.empty((*biases.shape, len(sizes)), bool)
    distance, queue = np.empty((2, len(sizes)), np.uint32)
    for unary, problem_biases, out in zip(unaries, biases, sets, strict=True):
        excess, residual = unary.astype(np.float64), weights.data.astype(np.float64)
        _sweep_biases(
            offsets,
            heads,
            reverse_arcs,
            residual,
            excess,
            np.diff(problem_biases, prepend=0)[:, None] * sizes,
            distance,
            queue,
            out,
        )
    return sets


_UNREACHABLE = 2**32 - 1


@jit_fastmath
def _sweep_biases(
    offsets: np.ndarray,
    heads: np.ndarray,
    reverse_arcs: np.ndarray,
    residual: np.ndarray,
    excess: np.ndarray,
    excess_increments: np.ndarray,
    distance: np.ndarray,
    queue: np.ndarray,
    out: np.ndarray,
) -> None:
    """Push-relabel with global relabelling: push excess towards deficits until no excess can reach one."""
    for step in range(len(excess_increments)):
        for node in range(len(excess)):
            excess[node] += excess_increments[step, node]
        has_active_nodes = True
        while has_active_nodes:
            queue_length = 0
            for node in range(len(excess)):
                distance[node] = 0 if excess[node] < 0 else _UNREACHABLE
                queue[queue_length] = node
                queue_length += excess[node] < 0
            queue_index = deficit_count = 0
            while queue_index < queue_length:
                node = queue[queue_index]
                queue_index += 1
                deficit_count += distance[node] == 0
                for arc in range(offsets[node], offsets[node + 1]):
                    if distance[heads[arc]] == _UNREACHABLE and residual[reverse_arcs[arc]] > 0:
                        distance[heads[arc]], queue[queue_length] = distance[node] + 1, heads[arc]
                        queue_length += 1
            has_active_nodes = False
            for index in range(queue_length - 1, deficit_count - 1, -1):
                node = queue[index]
                if excess[node] <= 0:
                    continue
                has_active_nodes = True
                for arc in range(offsets[node], offsets[node + 1]):
                    if distance[heads[arc]] < distance[node]:
                        flow = min(excess[node], residual[arc])
                        excess[node] -= flow
                        residual[arc] -= flow
                        excess[heads[arc]] += flow
                        residual[reverse_arcs[arc]] += flow
        for node in range(len(excess)):
            out[step, node] = distance[node] == _UNREACHABLE


def find_seed_components(adjacency: sparse.csr_array, sets: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return (n, nodes) bool: the component of each of `sets` that contains its node in `seeds`, under `adjacency`."""
    out = np.zeros_like(sets)
    offsets, heads = adjacency.indptr.astype(np.uint32), adjacency.indices.astype(np.uint32)
    _flood_fill(offsets, heads, sets, seeds.astype(np.uint32), out)
    return out


@jit_fastmath
def _flood_fill(offsets: np.ndarray, heads: np.ndarray, sets: np.ndarray, seeds: np.ndarray, out: np.ndarray) -> None:
    stack = np.empty(sets.shape[1], np.uint32)
    for row in range(len(sets)):
        stack[0], stack_size = seeds[row], 1
        out[row, seeds[row]] = True
        while stack_size:
            stack_size -= 1
            node = stack[stack_size]
            for arc in range(offsets[node], offsets[node + 1]):
                if sets[row, heads[arc]] and not out[row, heads[arc]]:
                    out[row, heads[arc]], stack[stack_size] = True, heads[arc]
                    stack_size += 1
