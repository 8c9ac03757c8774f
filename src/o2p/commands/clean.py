"""`o2p clean`: removal of the cache."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from o2p.commands.arguments import add_overrides_argument

SUMMARY = "remove the caches, and nothing else"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the parameters of `run_command` to `parser`."""
    add_overrides_argument(parser, "workdir=DIR")


def run_command(overrides: Sequence[str]) -> None:
    """Remove the files that o2p wrote in the `workdir` of `overrides`, and print their count and size."""
    from o2p.config.loading import load_config
    from o2p.engine.limits import GB
    from o2p.engine.store import Store

    store = Store(Path(load_config(overrides).workdir))
    file_count, size = store.remove_files()
    print(f"Removed {file_count:,} cache files ({size / GB:.2f} GB) from {store.directory}")
