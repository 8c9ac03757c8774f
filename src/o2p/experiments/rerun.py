"""Repetition of a finished run from its output directory."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from o2p.errors import ConfigError
from o2p.experiments.run_record import describe_environment
from o2p.experiments.runner import RunDataLoader, RunResult, run_experiment
from o2p.experiments.saved_run import load_run_config, load_run_record, load_split_ids


def rerun_experiment(directory: Path, overrides: Sequence[str] = ()) -> RunResult:
    """Repeat the run whose output `directory` is given, changed by `overrides`, and return the result.

    The results go to `out` or to a directory in outputs/, never to `directory`. Each difference from that run in
    data, library versions or processor is printed before the first job and is a note of the report.
    """
    config, record = load_run_config(directory, overrides), load_run_record(directory)
    split_ids = load_split_ids(directory)
    if config.out and Path(config.out).resolve() == directory.resolve():
        raise ConfigError(f"out is {config.out}, the run to repeat; set out to another directory")

    def report_differences(loader: RunDataLoader) -> None:
        for difference in (*_compare_data(record, split_ids, loader), *_compare_environment(record)):
            loader.add_note(f"Unlike in the original run, {difference}.")

    all_overrides = [*record["overrides"], *overrides]
    return run_experiment(config, all_overrides, review_data=report_differences, original_directory=directory)


def _compare_data(
    record: Mapping[str, Any], split_ids: Mapping[str, list[str]], loader: RunDataLoader
) -> Iterator[str]:
    for split, ids in loader.split_ids.items():
        original_ids = split_ids.get(split, [])
        changes = {"adds": set(ids) - set(original_ids), "lacks": set(original_ids) - set(ids)}
        for verb, changed_ids in changes.items():
            if changed_ids:
                yield f"the {split} split {verb} {len(changed_ids):,} of its images, such as {min(changed_ids)}"
        if ids != original_ids and not any(changes.values()):
            yield f"the {split} split has another order"
    if loader.split_ids == split_ids and loader.data_summary["digest"] != record["data"]["digest"]:
        yield "the images or annotations have other content"


def _compare_environment(record: Mapping[str, Any]) -> Iterator[str]:
    def select_entries(environment: Mapping[str, Any]) -> dict[str, Any]:
        hardware = {name: environment["hardware"].get(name) for name in ("processor", "blas_kernel")}
        return {**environment["versions"], "commit": environment["commit"], **hardware}

    original = select_entries(record)
    for name, value in select_entries(describe_environment()).items():
        if value and original.get(name) not in (None, value):
            yield f"{name} is {value}, not {original[name]}"
