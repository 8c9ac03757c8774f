"""`o2p rerun`: repetition of a finished run."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from o2p.commands.arguments import add_overrides_argument

SUMMARY = "repeat a finished run, and report differences in data or versions"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the parameters of `run_command` to `parser`."""
    parser.add_argument("directory", type=Path, metavar="RUN_DIRECTORY", help="the output directory of the run")
    add_overrides_argument(parser, "data.root=DIR out=DIR")


def run_command(directory: Path, overrides: Sequence[str]) -> None:
    """Print the tables of `rerun_experiment(directory, overrides)`."""
    from o2p.experiments.rerun import rerun_experiment

    result = rerun_experiment(directory, overrides)
    print(f"\n{result.format_markdown()}\nWritten to {result.directory}")
