"""`o2p run`: one experiment, or a sweep over its settings."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from o2p.commands.arguments import add_overrides_argument
from o2p.errors import ConfigError, O2PError

SUMMARY = "run an experiment, reusing what is cached"
_INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the parameters of `run_command` to `parser`."""
    add_overrides_argument(parser, "experiment=voc2007 data.root=DIR train.C=1")
    add_argument = parser.add_argument
    add_argument("-m", "--multirun", action="store_true", help="run every combination, as in train.C=1,3")
    add_argument("-c", "--cfg", dest="config_part", choices=["job", "hydra", "all"], help="print the config and stop")
    add_argument("--resolve", action="store_true", help="with --cfg, resolve interpolations")
    add_argument("-p", "--package", metavar="KEY", help="with --cfg, print only this section")
    add_argument("-i", "--info", nargs="?", const="all", choices=_INFO_TOPICS, help="print Hydra's report and stop")
    add_argument(
        "-cd", "--config-dir", dest="config_directory", type=Path, metavar="DIR", help="a directory of further configs"
    )
    add_argument("-cn", "--config-name", metavar="NAME", help="the experiment: NAME.yaml in --config-dir, or a name")


def run_command(
    overrides: Sequence[str],
    multirun: bool = False,
    config_part: str | None = None,
    resolve: bool = False,
    package: str | None = None,
    info: str | None = None,
    config_directory: Path | None = None,
    config_name: str | None = None,
) -> None:
    """Run the experiment of `overrides` and print its tables; with `multirun`, every combination of their values.

    With `config_part` or `info`, the validated config is printed and nothing runs. The options are Hydra's.
    """
    if (resolve or package) and not config_part:
        raise ConfigError("--resolve and --package apply to the printed config; add --cfg job")
    overrides = [*_convert_config_options(config_directory, config_name, overrides), *overrides]
    multirun = multirun or "hydra.mode=MULTIRUN" in overrides
    if config_part or info:
        _print_configs(overrides, multirun, config_part, resolve, package, info)
    elif multirun:
        _print_sweep(overrides)
    else:
        from o2p.config.loading import load_config

        config = load_config(overrides)
        from o2p.experiments.runner import run_experiment

        result = run_experiment(config, overrides)
        print(f"\n{result.format_markdown()}\nWritten to {result.directory}")


def _convert_config_options(directory: Path | None, name: str | None, overrides: Sequence[str]) -> list[str]:
    """Return the overrides that are equivalent to `--config-dir` and `--config-name`."""
    from o2p.config.composition import PRIMARY_CONFIG
    from o2p.config.overrides import get_override_key, quote_text

    converted = []
    if directory:
        directory = directory.expanduser().absolute()
        converted.append(f"hydra.searchpath=[{quote_text(f'file://{directory}')}]")
    if name and directory and (path := directory / f"{name.removesuffix('.yaml')}.yaml").is_file():
        converted.append(f"experiment={quote_text(str(path))}")
    elif name and name != PRIMARY_CONFIG:
        converted.append(f"experiment={name}")
    if repeated := set(map(get_override_key, converted)) & set(map(get_override_key, overrides)):
        raise ConfigError(f"{min(repeated)} is already set by --config-dir or --config-name; remove one of them")
    return converted


def _print_configs(
    overrides: Sequence[str], multirun: bool, part: str | None, resolve: bool, package: str | None, info: str | None
) -> None:
    from o2p.config.inspection import format_config, print_info
    from o2p.config.loading import compose_run, load_config

    if multirun:
        from o2p.experiments.sweep import plan_sweep

        plan = plan_sweep(overrides)
        runs, configs = plan.runs, plan.configs
    else:
        runs, configs = [compose_run(overrides)], [load_config(overrides)]
    if info:
        print_info(runs[0], info)
    if part:
        documents = [format_config(*pair, part, resolve, package) for pair in zip(runs, configs, strict=True)]
        print("---\n".join(documents), end="")


def _print_sweep(overrides: Sequence[str]) -> None:
    from o2p.experiments.sweep import run_sweep

    result = run_sweep(overrides)
    for table in result.tables:
        print(f"\n{table.to_markdown()}", end="")
    if result.directory:
        print(f"\nWritten to {result.directory / 'sweep.csv'}")
    if failures := [f"run {row.name} failed: {row.error}" for row in result.rows if row.error]:
        raise O2PError("\n".join(failures))
