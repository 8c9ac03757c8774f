"""Rewrite results/README.md from the stored runs, without running an experiment.

python scripts/update_results_index.py
"""

from o2p.experiments.run_directory import RESULTS
from o2p.reporting.index import update_index

if __name__ == "__main__":
    with update_index(RESULTS):
        pass
