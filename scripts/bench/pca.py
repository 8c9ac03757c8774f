"""Non-centred PCA against scikit-learn's TruncatedSVD, on real descriptors."""

import numpy as np
import pandas as pd
from bench.common import load_training_rows, time_call
from sklearn.decomposition import TruncatedSVD

from o2p.jit.threads import limit_threads
from o2p.learning.pca import PCABasis
from o2p.reporting.tables import Table

TARGET = 3.0
CASES = [(4000, 2500), (2000, 1250), (600, 375)]  # rows, and directions kept: the paper's number, then the same share


def _format_energy(rows: np.ndarray, components: np.ndarray) -> str:
    captured, total = (np.square(x).sum(dtype=np.float64) for x in (rows @ components.T, rows))
    return f"{captured / total:.4%}"


@limit_threads()
def run_benchmark(overrides: list[str]) -> Table:
    all_rows, results = load_training_rows(overrides, CASES[0][0])[0], []
    for count, dims in CASES:
        rows = all_rows[:: len(all_rows) // count][:count].copy()
        ours, basis = time_call(PCABasis.fit, [rows], dims)
        theirs, peer = time_call(TruncatedSVD(dims, random_state=0).fit, rows)
        energies = _format_energy(rows, basis.components), _format_energy(rows, peer.components_)
        results.append([f"{count:,} x {rows.shape[1]:,} to {dims:,}", ours, theirs, theirs / ours, TARGET, *energies])
    columns = ["problem", "o2p, s", "TruncatedSVD, s", "ratio", "target", "energy, o2p", "energy, TruncatedSVD"]
    note = (
        "One thread, on the eSIFT-F rows of proposals. Energy is the share of the rows' sum of squares that the "
        "directions capture. Both work in float32; TruncatedSVD has its default, randomised solver."
    )
    return Table("Non-centred PCA", pd.DataFrame(results, columns=columns), [note], digits=2)
