"""The stored form of a proposal generator, in its own file or inside a model."""

import json
from pathlib import Path

import numpy as np

from o2p.io.hdf5 import write_arrays
from o2p.proposals.boosted_trees import BoostedTrees
from o2p.proposals.feature_names import GUIDED_PROPOSAL_FEATURE_NAMES, PROPOSAL_FEATURE_NAMES
from o2p.proposals.generator import ProposalGenerator
from o2p.serialization.schema import Entries, InvalidEntryError, check_columns, get_array, load_entries

GENERATOR_FORMAT = 2
_FOLD_COUNT, _SPLIT_COUNT, _LEAF_COUNT = 2, 63, 64
_FOREST_NAMES = (*(f"boundaries_{index}" for index in range(7)), "foreground", "ranker")


def get_generator_columns(guided: bool) -> dict[str, list[str]]:
    """Return the ordered feature names of each forest, for a generator with or without a guide."""
    names = GUIDED_PROPOSAL_FEATURE_NAMES if guided else PROPOSAL_FEATURE_NAMES
    return {forest_name: list(names[forest_name]) for forest_name in _FOREST_NAMES}


def encode_generator(generator: ProposalGenerator, prefix: str = "") -> dict[str, np.ndarray]:
    """Return the entries `<prefix><forest>/{features,thresholds,leaves}`, each (folds, trees, nodes)."""
    entries = {}
    for name in _FOREST_NAMES:
        folds = generator.forests[name]
        entries[f"{prefix}{name}/features"] = np.stack([forest.features for forest in folds])
        entries[f"{prefix}{name}/thresholds"] = np.stack([forest.thresholds for forest in folds])
        entries[f"{prefix}{name}/leaves"] = np.stack([forest.leaves for forest in folds])
    return entries


def decode_generator(entries: Entries, prefix: str = "") -> ProposalGenerator:
    """Invert `encode_generator`. A missing or malformed entry raises `O2PError`."""
    return ProposalGenerator({name: _decode_folds(entries, prefix + name) for name in _FOREST_NAMES})


def _decode_folds(entries: Entries, name: str) -> list[BoostedTrees]:
    features = get_array(entries, f"{name}/features", (_FOLD_COUNT, None, _SPLIT_COUNT), np.uint8)
    thresholds = get_array(entries, f"{name}/thresholds", features.shape, np.float32)
    leaves = get_array(entries, f"{name}/leaves", (*features.shape[:2], _LEAF_COUNT), np.float32)
    return list(map(BoostedTrees, features, thresholds, leaves, strict=True))


def check_feature_indices(generator: ProposalGenerator, guided: bool) -> None:
    """Check that each split of `generator` indexes an existing column, because the tree kernel has no bounds check."""
    columns = get_generator_columns(guided)
    for name in _FOREST_NAMES:
        max_index = max(forest.features.max(initial=0) for forest in generator.forests[name])
        if max_index >= len(columns[name]):
            raise InvalidEntryError(f"an index in {name}/features", str(max_index), f"less than {len(columns[name])}")


def write_generator_file(path: Path, generator: ProposalGenerator, guided: bool) -> None:
    """Write `generator` to `path` in `GENERATOR_FORMAT`. `guided` is whether it was trained with a guide."""
    entries = {**encode_generator(generator), "columns": json.dumps(get_generator_columns(guided))}
    write_arrays(path, entries, "generator", GENERATOR_FORMAT, compress=True)


def read_generator_file(path: Path, guided: bool) -> ProposalGenerator:
    """Return the generator in `path`, of any format. `guided` is whether it is expected to take a guide."""
    with load_entries(path, "generator", GENERATOR_FORMAT) as (entries, format_number):
        if format_number >= 2:  # format 1 has the same columns, unnamed
            check_columns(entries, get_generator_columns(guided))
        generator = decode_generator(entries)
        check_feature_indices(generator, guided)
        return generator
