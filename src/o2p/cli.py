"""The `o2p` command: discovery of its subcommands, argument parsing and exit codes.

A subcommand is a module of `o2p.commands` that defines `SUMMARY`, `add_arguments(parser)` and `run_command`, whose
parameters are the parsed arguments. It imports numerical libraries inside `run_command`, so that `--help` is quick.
"""

import argparse
import pkgutil
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from o2p import commands
from o2p.commands.completion import COMPLETION_REQUESTS, CompletionAction
from o2p.commands.terminal import handle_signals, tolerate_closed_streams
from o2p.errors import O2PError
from o2p.jit.compile_notice import enable_compile_notice


class _VersionAction(argparse.Action):
    """Reads the version only when it is requested, since importing `importlib.metadata` is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib import metadata

        print(f"o2p {metadata.version('o2p')}")
        parser.exit()


def discover_commands() -> dict[str, ModuleType]:
    """Return the modules of `o2p.commands` that define `run_command`, by command name."""
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    modules = {name: import_module(f"{commands.__name__}.{name}") for name in names}
    return {name: module for name, module in modules.items() if hasattr(module, "run_command")}


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of `o2p`, with one subparser per command."""
    parser = argparse.ArgumentParser("o2p", description="Semantic segmentation with second-order pooling.")
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, default=argparse.SUPPRESS, help="print the version"
    )
    parser.add_argument(
        "-sc",
        "--shell-completion",
        action=CompletionAction,
        choices=COMPLETION_REQUESTS,
        default=argparse.SUPPRESS,
        metavar="install=SHELL",
        help='for bash, zsh or fish, as in eval "$(o2p -sc install=bash)"',
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="command")
    for name, module in discover_commands().items():
        module.add_arguments(subparsers.add_parser(name, help=module.SUMMARY, description=module.SUMMARY))
    return parser


def _parse_arguments(argv: Sequence[str] | None) -> dict[str, Any]:
    parser = build_parser()
    namespace, remaining = parser.parse_known_args(argv)
    arguments = vars(namespace)
    # Overrides and paths may stand on both sides of an option.
    if remaining and (not {"overrides", "paths"} & arguments.keys() or any(word.startswith("-") for word in remaining)):
        parser.error(f"unrecognised arguments: {' '.join(remaining)}")
    if "overrides" in arguments:
        arguments["overrides"] += remaining
    elif remaining:
        arguments["paths"] += map(Path, remaining)
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (by default the process's arguments), and return its exit code."""
    arguments = _parse_arguments(argv)
    command, is_resumable = arguments.pop("command"), "overrides" in arguments
    with tolerate_closed_streams(), handle_signals() as received_signals:
        try:
            with enable_compile_notice():
                import_module(f"o2p.commands.{command}").run_command(**arguments)
        except (O2PError, OSError) as error:
            for line in str(error).splitlines():
                print(f"o2p: error: {line}", file=sys.stderr)
            return 1
        except MemoryError as error:
            cause = f" ({' '.join(str(error).split())})" if str(error) else ""
            hint = ", or lower compute.workers or compute.memory" * is_resumable
            print(f"o2p: error: out of memory{cause}; raise the process's memory limit{hint}", file=sys.stderr)
            return 1
        except KeyboardInterrupt:
            print("o2p: stopped" + "; the same command resumes from here" * is_resumable, file=sys.stderr)
            return 128 + (signal.SIGTERM if received_signals else signal.SIGINT)
    return 0
