"""Arguments that several commands share."""

import argparse


def add_overrides_argument(parser: argparse.ArgumentParser, example: str) -> None:
    """Add the `overrides` argument, a list of `key=value` strings, to `parser`. Its help shows `example`."""
    parser.add_argument("overrides", nargs="*", metavar="key=value", help=f"such as {example}")
