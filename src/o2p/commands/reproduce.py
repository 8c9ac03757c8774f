"""`o2p reproduce`: every table whose data is on disk."""

import argparse
from collections.abc import Sequence

from o2p.commands.arguments import add_overrides_argument

SUMMARY = "run every table whose data is on disk"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the parameters of `run_command` to `parser`."""
    add_overrides_argument(parser, "datadir=DIR")


def run_command(overrides: Sequence[str]) -> None:
    """Run each experiment with those of `overrides` that it uses, and print its tables and a summary."""
    from o2p.config.loading import load_config
    from o2p.experiments.reproduce import select_experiments
    from o2p.experiments.runner import run_experiment

    summary = []
    for experiment in select_experiments(overrides):
        name = experiment.name
        if experiment.missing_data:
            summary.append(
                f"{name}: skipped, since there is no {experiment.missing_data}; `make {name}` downloads its data"
            )
        else:
            result = run_experiment(load_config(experiment.overrides), experiment.overrides, name)
            print(f"\n{result.format_markdown()}")
            summary.append(f"{name}: written to {result.directory}")
    print("\n".join(summary))
