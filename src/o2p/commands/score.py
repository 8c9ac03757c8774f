"""`o2p score`: the IoU table of two directories of label maps."""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from o2p.errors import O2PError

if TYPE_CHECKING:
    from o2p.reporting.tables import Table

SUMMARY = "print the IoU table of two directories of label maps"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the parameters of `run_command` to `parser`."""
    parser.add_argument("prediction_directory", type=Path, metavar="PREDICTIONS")
    parser.add_argument("truth_directory", type=Path, metavar="TRUTH")
    parser.add_argument("--split", dest="split_file", type=Path, metavar="LIST", help="the ids to score (default: all)")
    parser.add_argument(
        "--classes",
        dest="class_file",
        type=Path,
        metavar="LIST",
        help="a class list (default: the one beside TRUTH, or VOC's)",
    )
    parser.add_argument(
        "--class-of-255", type=int, metavar="N", help="read 255 in the truth as this class, not as void"
    )
    parser.add_argument("--void", type=int, metavar="N", help="read this value in the truth as void")


def score_directories(
    prediction_directory: Path,
    truth_directory: Path,
    split_file: Path | None = None,
    class_file: Path | None = None,
    class_of_255: int | None = None,
    void: int | None = None,
) -> Table:
    """Return the IoU table of `o2p score`. The parameters are those of `count_directory_overlaps`."""
    from o2p.datasets.class_table import OptionNames
    from o2p.datasets.evaluation import count_directory_overlaps
    from o2p.reporting.iou_table import build_iou_table

    if class_of_255 is not None and not 0 <= class_of_255 <= 254:
        raise O2PError(f"--class-of-255 is {class_of_255}; it must be an integer from 0 to 254")

    def print_note(message: str) -> None:
        print(f"note: {message}", file=sys.stderr)

    options = OptionNames("--class-of-255", "--void")
    table, counts = count_directory_overlaps(
        prediction_directory, truth_directory, split_file, class_file, class_of_255, print_note, void, options
    )
    return build_iou_table(counts, table.names, f"IoU on {len(counts):,} images")


def run_command(**arguments: Any) -> None:
    """Print `score_directories` of these `arguments`."""
    print(score_directories(**arguments).to_markdown())
