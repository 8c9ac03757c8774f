"""What Tables 1 and 2 share: a classifier for each method and mask type, beside the published accuracy."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from o2p.config.schemas import RegionTableConfig
from o2p.engine.graph import JobGraph
from o2p.engine.store import Shard
from o2p.experiments.published_data import is_complete_voc
from o2p.pipelines.classification.regions import MASK_TYPES, RegionSVMSpec, classify_regions
from o2p.pipelines.splits import SegmentationSplits
from o2p.reporting.claims import INTERVAL_NOTE, BootstrapEstimate, build_bound_claim
from o2p.reporting.report import Report
from o2p.reporting.tables import Table
from o2p.reporting.verdicts import Evidence


class RegionTable:
    """The rows of a table of region accuracies. `descriptors` has a shard per training image, then per test image."""

    def __init__(
        self, graph: JobGraph, config: RegionTableConfig, splits: SegmentationSplits, descriptors: list[Shard]
    ) -> None:
        self._graph, self._config, self._splits = graph, config, splits
        self._train, self._test = descriptors[: len(splits.train)], descriptors[len(splits.train) :]
        self._results: dict[tuple[str, str], Shard] = {}
        self.method_names: list[str] = []

    def add_method(self, name: str, variant: str, candidate_cs: Sequence[float], chi2: bool = False) -> None:
        """Plan the row `name`: an SVM per mask type on the descriptor `variant`, with C from `candidate_cs`.

        The kernel is linear, or with `chi2` that of SVR-SEGM.
        """
        self.method_names.append(name)
        for mask_type in MASK_TYPES:
            spec = RegionSVMSpec(variant, mask_type, tuple(candidate_cs), self._config.svm.folds, chi2)
            self._results[name, mask_type] = self._graph.add_job(
                classify_regions, self._train, self._test, spec, len(self._splits.class_names)
            )

    def build_report(
        self, reference: str, build_claims: Callable[[Self], list[dict[str, Any]]], notes: Sequence[str] = ()
    ) -> Report:
        """Return the table against the method `reference`, with further `notes`.

        On complete VOC splits, the report has the claims of `build_claims(self)` and the accuracy of `reference`.
        """
        table = self._build_table(reference)
        table.notes += notes
        if not is_complete_voc(self._config.data, len(self._train), len(self._test)):
            return Report([table])
        return Report([table], claims=[self._build_accuracy_claim(reference), *build_claims(self)])

    def estimate_accuracy(self, name: str, mask_type: str = "exact") -> BootstrapEstimate:
        """Return the mean class accuracy of the method `name` on test masks of `mask_type`."""
        return BootstrapEstimate.from_counts(self._results[name, mask_type]["counts"])

    def compute_gains(
        self, better: str, worse: str, mask_types: tuple[str, str] = ("exact", "exact")
    ) -> tuple[float, BootstrapEstimate]:
        """Return the published and the measured gain of the method `better` over `worse`, each on its `mask_types`."""
        first, second = zip((better, worse), mask_types, strict=True)
        return (
            self._get_published(*first) - self._get_published(*second),
            self.estimate_accuracy(*first) - self.estimate_accuracy(*second),
        )

    def _build_accuracy_claim(self, name: str) -> dict[str, Any]:
        data, published_split = self._config.data, self._config.published.split
        is_comparable = f"{data.name} {data.train} -> {data.test}" == published_split and not data.sbd
        return build_bound_claim(
            f"{name} reaches its accuracy",
            (self._get_published(name, "exact"), None),
            self.estimate_accuracy(name),
            Evidence.DIRECT if is_comparable else Evidence.INVALID,
            "" if is_comparable else f"The published figure is on {published_split}.",
        )

    def _get_published(self, name: str, mask_type: str) -> float:
        accuracies = dict(zip(MASK_TYPES, self._config.published.accuracy.get(name, []), strict=False))
        return accuracies.get(mask_type, np.nan)

    def _build_table(self, reference: str) -> Table:
        rows, published = [], self._config.published
        for mask_type in MASK_TYPES:
            reference_accuracy = self.estimate_accuracy(reference, mask_type)
            for name in self.method_names:
                accuracy = self.estimate_accuracy(name, mask_type)
                difference = "" if name == reference else (accuracy - reference_accuracy).format_difference()
                rows.append(
                    {
                        "method": name,
                        "masks": mask_type,
                        "accuracy": accuracy.value,
                        "95% interval": accuracy.format_interval(),
                        f"against {reference}": difference,
                        "C": f"{self._results[name, mask_type]['C']:g}",
                        f"published ({published.split})": self._get_published(name, mask_type),
                    }
                )
        notes = [
            "Mean of the per-class accuracies on ground-truth regions, in percent, by one-vs-all SVMs. Where C has "
            f"several choices, cross-validation on the training images picks one for each row. {INTERVAL_NOTE}",
            f"Ours is {self._splits.name}; the published column is {published.split}. {published.note}",
        ]
        return Table(self._splits.name, pd.DataFrame(rows), notes)
