"""`o2p status`: what a run has cached, and what is left."""

import argparse
from collections.abc import Sequence

from o2p.commands.arguments import add_overrides_argument

SUMMARY = "show what is cached, what is left and the disk space that it takes"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the parameters of `run_command` to `parser`."""
    add_overrides_argument(parser, "experiment=voc2007")


def run_command(overrides: Sequence[str]) -> None:
    """Print the cache status of the run that `overrides` describe."""
    from o2p.config.loading import load_config
    from o2p.experiments.runner import get_cache_status

    print(get_cache_status(load_config(overrides)).to_markdown())
