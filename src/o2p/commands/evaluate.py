"""`o2p evaluate`: a trained model scored on any split or dataset."""

import argparse
from collections.abc import Sequence

from o2p.commands.arguments import add_overrides_argument

SUMMARY = "score a trained model on any split, without its training images"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the parameters of `run_command` to `parser`."""
    parser.add_argument("model", metavar="MODEL", help="classic, deep, or a run's model.h5")
    add_overrides_argument(parser, "data.root=DIR data.test=val out=DIR")


def run_command(model: str, overrides: Sequence[str]) -> None:
    """Evaluate `model` on the data that `overrides` select, and print its table."""
    from o2p.experiments.evaluation import evaluate_model

    result = evaluate_model(model, overrides)
    print(f"\n{result.format_markdown()}\nWritten to {result.directory}")
