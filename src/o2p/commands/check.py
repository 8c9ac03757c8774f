"""`o2p check`: how a dataset is read, with no training."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from o2p.commands.arguments import add_overrides_argument
from o2p.errors import O2PError

SUMMARY = "show how a dataset is read: its pairs, splits, classes and invalid files"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the parameters of `run_command` to `parser`."""
    parser.add_argument("root", type=Path, metavar="DIR", help="the dataset, as in data.root")
    add_overrides_argument(parser, "data.masks=annotations data.void=11")
    parser.add_argument(
        "--out",
        dest="output_directory",
        type=Path,
        metavar="DIR",
        help="write the dataset there as images/, masks/ and classes.txt, with a contact sheet",
    )


def run_command(root: Path, overrides: Sequence[str], output_directory: Path | None) -> None:
    """Print `check_dataset` of these arguments. Raises `O2PError`, with one line per problem, if there are any."""
    from o2p.pipelines.dataset_check import CONTACT_SHEET_NAME, check_dataset

    report = check_dataset(root, overrides, output_directory)
    print(*report.notes, "", sep="\n")
    print(report.table.to_markdown())
    if output_directory:
        print(f"Written to {output_directory}; the overlays are in {CONTACT_SHEET_NAME}.")
    if report.problems:
        raise O2PError("\n".join(report.problems))
    print("No problems were found.")
