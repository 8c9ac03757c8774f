"""`o2p compare`: finished runs in one table, with paired intervals."""

import argparse
from collections.abc import Sequence
from pathlib import Path

SUMMARY = "compare segmentation runs on the same test images, with paired intervals"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the parameters of `run_command` to `parser`."""
    parser.add_argument("paths", nargs="+", type=Path, metavar="RUN_DIRECTORY", help="the first is the reference")
    parser.add_argument(
        "--out", dest="output_directory", type=Path, metavar="DIR", help="also write comparison.csv, .md and .tex here"
    )


def run_command(paths: Sequence[Path], output_directory: Path | None = None) -> None:
    """Print the comparison of the runs in `paths`, and write it to `output_directory` if one is given."""
    from o2p.experiments.comparison import compare_runs
    from o2p.io.output_directory import check_output_directory, encode_text, stage_outputs

    table = compare_runs(paths)
    print(table.to_markdown())
    if output_directory:
        files = {
            "comparison.csv": table.to_csv(),
            "comparison.md": table.to_markdown(),
            "comparison.tex": table.to_latex(),
        }
        check_output_directory(output_directory, files)
        with stage_outputs(output_directory, keep_others=True) as staging:
            for name, text in files.items():
                (staging / name).write_bytes(encode_text(text))
        print(f"Written to {output_directory}")
