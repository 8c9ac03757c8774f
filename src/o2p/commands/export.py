"""`o2p export`: a run's proposals, scores and descriptors in one HDF5 file."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from o2p.commands.arguments import add_overrides_argument

SUMMARY = "write a run's proposals, class scores and descriptors to one HDF5 file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the parameters of `run_command` to `parser`."""
    parser.add_argument("run_directory", type=Path, metavar="RUN_DIRECTORY")
    parser.add_argument("--out", dest="path", type=Path, required=True, metavar="FILE")
    parser.add_argument("--descriptors", action="store_true", help="include the descriptors, 10 MB per image")
    add_overrides_argument(parser, "data.test=trainval")


def run_command(run_directory: Path, path: Path, descriptors: bool, overrides: Sequence[str]) -> None:
    """Call `export_run` with these parameters, and print the image count."""
    from o2p.experiments.export import export_run

    print(f"Wrote {export_run(run_directory, path, descriptors, overrides):,} images to {path}")
