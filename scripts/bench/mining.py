"""Mining in four chunks against one batch."""

from copy import deepcopy

import pandas as pd
from bench.common import load_voc2007

from o2p.engine.runner import GraphRunner
from o2p.pipelines.segmentation.plan import plan_segmentation
from o2p.pipelines.segmentation.prediction import read_counts
from o2p.reporting.claims import BootstrapEstimate
from o2p.reporting.tables import Table


def run_benchmark(overrides: list[str]) -> Table:
    loader, splits = load_voc2007(overrides)
    graph, plans = loader.create_graph(), []
    for chunk_count in (1, 4):
        config = deepcopy(loader.config)
        config.train.chunks = chunk_count
        plans.append(plan_segmentation(graph, config, splits))
    GraphRunner(graph).execute_jobs()
    one, four = (BootstrapEstimate.from_counts(read_counts(plan.scores)) for plan in plans)
    frame = pd.DataFrame(
        [[one.value, four.value, (four - one).value, (four - one).format_interval(2)]],
        columns=["one batch", "4 chunks", "difference", "95% interval"],
    )
    return Table("Mining", frame, [f"Mean IoU, {splits.name}. The target is a difference within 0.5."], digits=2)
