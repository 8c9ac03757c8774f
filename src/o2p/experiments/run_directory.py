"""A run's identity (its data content and resolved config), and the output directory that follows from it."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from o2p.config.composition import list_experiment_names
from o2p.config.fields import get_value, list_settings
from o2p.config.loading import export_config
from o2p.config.overrides import get_override_key
from o2p.config.schemas import RunConfig, SegmentationConfig
from o2p.engine.graph import JobGraph
from o2p.engine.store import Shard, Store
from o2p.errors import ConfigError
from o2p.experiments.definition import get_experiment
from o2p.experiments.run_log import LOG_NAME
from o2p.experiments.saved_run import CONFIG_NAME, SPLITS_NAME
from o2p.io.legacy_outputs import read_run_record
from o2p.io.output_directory import (
    check_output_directory,
    compute_short_digest,
    list_outputs,
    sanitize_name,
    select_output_directory,
)

RESULTS = Path("results")
OUTPUTS = Path("outputs")
_LOCATION_KEYS = ("data.root", "data.sbd.root", "datadir")  # a run that overrides only these is still the official one
_NON_RESULT_KEYS = ("compute", "workdir", "datadir", "out", "until", "redo", "extensions", "title", "published")
# Checked before any work. Publishing checks the files that a run did write, so an omission loses no file.
_COMMON_PATTERNS = ("run.json", "table.csv", "table.md", "table.tex", "report.html", CONFIG_NAME, SPLITS_NAME, LOG_NAME)


def list_output_patterns(config: RunConfig) -> list[str]:
    """Return the glob patterns of the files that the run of `config` writes."""
    submission = ["submission.tar.gz"] * (isinstance(config, SegmentationConfig) and config.submission)
    return [*_COMMON_PATTERNS, *get_experiment(config.kind).output_patterns, *submission]


def check_requested_directory(directory: Path, config: RunConfig) -> None:
    """Raise `O2PError` unless the run of `config` can write `directory` without replacing a user's file or an input."""
    check_output_directory(directory, list_output_patterns(config))
    outputs = [directory.resolve() / name for name in list_outputs(directory)]  # publishing deletes these
    for key, setting in list_settings(type(config)).items():
        path = setting.constraints.is_path and key != "out" and get_value(config, key)
        if path and Path(path).resolve() in outputs:
            raise ConfigError(f"{key} is {path}, which this run would replace; set out to another directory")


def compute_data_digest(graph: JobGraph) -> str:
    """Return a digest of the images and annotations that `graph` reads: the inputs of its `check` jobs."""
    digest = hashlib.sha256()
    for job in graph.jobs.values():
        if job.stage.name == "check":
            for chunk in _iterate_content(job.args, graph.store):
                digest.update(chunk + b"\0")
    return digest.hexdigest()[:16]


def select_default_directory(
    config: RunConfig, data_summary: Mapping[str, Any], overrides: Sequence[str], original_directory: Path | None = None
) -> Path:
    """Return the checked output directory of a run whose `overrides` gave `config` and do not set `out`.

    If the run repeats the one in `original_directory`, the result is never that directory.
    """
    settings = _select_result_settings(config)
    name, run_id = sanitize_name(config.name), compute_short_digest([data_summary, settings])
    official_choices = [f"experiment={name}" for name in list_experiment_names()]
    if original_directory:
        directory = OUTPUTS / f"{name}-rerun-{compute_short_digest([run_id, original_directory.resolve().name])}"
    elif config.data.type == "custom" and config.kind != "domains":
        directory = OUTPUTS / f"{sanitize_name(Path(config.data.root or '').resolve().name)}-{run_id}"
    elif any(text not in official_choices and get_override_key(text) not in _LOCATION_KEYS for text in overrides):
        directory = OUTPUTS / f"{name}-{run_id}"
    elif (record := read_run_record(RESULTS / name)) and not _is_same_run(record, data_summary, settings):
        directory = RESULTS / f"{name}-{sanitize_name(data_summary['name'].lower())}-{run_id}"
    else:
        directory = RESULTS / name
    return select_output_directory(directory, list_output_patterns(config))


def _is_same_run(record: Mapping[str, Any], data: Mapping[str, Any], config: Mapping[str, Any]) -> bool:
    """Compares the keys that both sides have: o2p 0.2 recorded no content digest, and releases add config keys."""
    return _shared_keys_match(record["data"], data) and _shared_keys_match(record["settings"], config)


def _shared_keys_match(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return all(_shared_keys_match(first[key], second[key]) for key in first.keys() & second.keys())
    return bool(first == second)


def _select_result_settings(config: RunConfig) -> dict[str, Any]:
    """Return the settings that affect results. The dataset's content stands for its location."""
    settings = export_config(config)
    for source in (settings["data"], settings["data"].get("sbd") or {}):
        source.pop("root", None)
        source.pop("archives", None)
    return {key: value for key, value in settings.items() if key not in _NON_RESULT_KEYS}


def _iterate_content(value: Any, store: Store) -> Iterator[bytes]:
    """The leaves of a job's arguments. Field names and cache keys are omitted, since they vary between releases."""
    if isinstance(value, Shard):
        return
    if isinstance(value, Path):
        yield store.get_digest(value).encode()
    elif dataclasses.is_dataclass(value):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value) if field.compare]
        yield from _iterate_content(fields, store)
    elif isinstance(value, Mapping):
        yield from _iterate_content(sorted(value.items()), store)
    elif isinstance(value, list | tuple):
        for element in value:
            yield from _iterate_content(element, store)
    else:
        yield ascii(value.tolist() if isinstance(value, np.ndarray | np.generic) else value).encode()
