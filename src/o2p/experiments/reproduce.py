"""The selection of every experiment whose data is on disk. Nothing is downloaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from o2p.config.loading import load_config
from o2p.config.overrides import get_override_key
from o2p.config.schemas import RunConfig
from o2p.errors import O2PError, UnusedKeyError
from o2p.pipelines.data_loader import get_default_root

# semantic_mkl is omitted: it downloads part models, and takes an hour of CPU time where these take minutes on VOC2007.
EXPERIMENT_NAMES = ("voc2007", "proposals", "table1", "table2", "table3", "table4", "table5", "ablations")
_WITH_VOC2007_FALLBACK = ("table1", "table2", "table3")


@dataclass(frozen=True)
class SelectedExperiment:
    name: str
    overrides: list[str]
    missing_data: str | None = None  # the directories whose absence skips it


def select_experiments(overrides: Sequence[str]) -> list[SelectedExperiment]:
    """Return each experiment with those of `overrides` that it uses. An override that none uses is an error.

    `data.root` may be the directory that holds all the datasets, or that of one VOC year or of Caltech101.
    """
    root_overrides = [override for override in overrides if get_override_key(override) == "data.root"]
    overrides = [override for override in overrides if override not in root_overrides]
    root = load_config(root_overrides).data.root
    if root and not Path(root).is_dir():
        raise O2PError(f"{root}: is not a directory; correct data.root")
    dataset_root = Path(root).absolute() if root else None
    if dataset_root and not (dataset_root / "JPEGImages").exists() and dataset_root.name != "101_ObjectCategories":
        overrides, dataset_root = [*overrides, f"datadir={dataset_root}"], None
    selected = [_select_experiment(name, overrides, dataset_root) for name in EXPERIMENT_NAMES]
    for override in overrides:
        if not any(override in experiment.overrides for experiment in selected):
            key = get_override_key(override)
            raise UnusedKeyError(f"{key} is not used by any of the experiments {', '.join(EXPERIMENT_NAMES)}", key)
    return selected


def _select_experiment(name: str, overrides: Sequence[str], dataset_root: Path | None) -> SelectedExperiment:
    config, used_overrides = _load_used_overrides(name, overrides)
    roots = [get_default_root(config, config.data)]
    if name in _WITH_VOC2007_FALLBACK:
        roots.append(get_default_root(config, load_config(["data=voc2007"]).data))
    roots = [dataset_root if dataset_root and dataset_root.name == root.name else root for root in roots]
    existing_roots, sbd = [root for root in roots if root.is_dir()], config.data.sbd
    if not existing_roots:
        return SelectedExperiment(name, used_overrides, " or ".join(map(str, roots)))
    if sbd and not (sbd_root := Path(sbd.root or get_default_root(config, sbd))).is_dir():
        return SelectedExperiment(name, used_overrides, str(sbd_root))
    return SelectedExperiment(name, [*used_overrides, f"data.root={existing_roots[0]}"])


def _load_used_overrides(name: str, overrides: Sequence[str]) -> tuple[RunConfig, list[str]]:
    # Only Table 4 trains on SBD, and setting its root would add it to the others.
    used = [
        f"experiment={name}",
        *(text for text in overrides if name == "table4" or "data.sbd" not in get_override_key(text)),
    ]
    while True:
        try:
            return load_config(used), used
        except UnusedKeyError as error:
            remaining = [override for override in used if get_override_key(override) != error.key]
            if remaining == used:
                raise
            used = remaining
