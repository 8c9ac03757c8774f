"""What `--cfg`, `--info` and shell completion show of a config."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import yaml
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from o2p.config.composition import (
    DEFAULT_EXPERIMENT,
    PRIMARY_CONFIG,
    find_experiment_files,
    find_group_files,
    read_experiment_file,
    select_experiment,
    use_hydra_config,
)
from o2p.config.fields import list_settings
from o2p.config.loading import ComposedRun, export_config, resolve_key
from o2p.config.schemas import SCHEMAS, RunConfig
from o2p.config.validation import list_config_groups
from o2p.errors import ConfigError, O2PError


def format_config(run: ComposedRun, config: RunConfig, part: str, resolve: bool, package: str | None = None) -> str:
    """Return as YAML the `part` (job, hydra or all) of `run`, whose validated config is `config`.

    Interpolations are shown as typed unless `resolve`. `package` is the dotted key of the one section to show.
    """
    unresolved: Any = OmegaConf.to_container(run.node, enum_to_str=True)
    tree = export_config(config) if resolve else _select_keys(unresolved, export_config(config))
    if part != "job":
        hydra = {key: value for key, value in unresolved["hydra"].items() if not key.endswith("help")}
        tree = {"hydra": _resolve_tree(run, hydra, "hydra") if resolve else hydra} | (tree if part == "all" else {})
    for name in package.split(".") if package else []:
        if not isinstance(tree, dict) or name not in tree:
            raise ConfigError(f"--package is {package}, which is not a key of the {part} config")
        tree = tree[name]
    return yaml.safe_dump(tree, sort_keys=False, allow_unicode=True).removesuffix("...\n")


def print_info(run: ComposedRun, topic: str) -> None:
    """Print Hydra's report on `topic`, such as `defaults` or `searchpath`, for the composition of `run`."""
    root_logger = logging.getLogger()
    outer_state = root_logger.handlers[:], root_logger.level
    try:
        with select_experiment(run.experiment), use_hydra_config(run.node):
            hydra = GlobalHydra.instance().hydra
            assert hydra
            hydra.show_info(topic, PRIMARY_CONFIG, run.hydra_overrides)
    finally:  # Hydra prints through a handler that it adds
        root_logger.handlers[:] = outer_state[0]
        root_logger.setLevel(outer_state[1])


def list_override_completions(overrides: Sequence[str]) -> list[str]:
    """Return the `key=` and `key=choice` words that are valid after `overrides`, which may choose an experiment."""
    names = [text.removeprefix("experiment=") for text in overrides if text.startswith("experiment=")]
    schema = SCHEMAS[read_experiment_file(DEFAULT_EXPERIMENT).kind]
    with suppress(O2PError, IndexError):
        schema = SCHEMAS[read_experiment_file(names[-1]).kind]
    choices = {
        key: list(setting.constraints.choices) for key, setting in list_settings(schema).items() if not setting.section
    }
    choices |= {group: sorted(find_group_files(group)) for group in list_config_groups(schema)}
    choices["experiment"] = sorted(find_experiment_files())
    return [f"{key}={choice}" for key, options in choices.items() for choice in options or [""]]


def _select_keys(tree: Any, template: Any) -> Any:
    if isinstance(tree, dict) and isinstance(template, dict):
        return {key: _select_keys(tree[key], value) for key, value in template.items()}
    return tree


def _resolve_tree(run: ComposedRun, tree: Any, key: str) -> Any:
    if isinstance(tree, dict):
        return {name: _resolve_tree(run, value, f"{key}.{name}") for name, value in tree.items()}
    if isinstance(tree, str) and "${" in tree:
        with suppress(ConfigError):  # a value such as hydra.job.num exists only in a running job
            return str(resolve_key(run.node, key))
    return tree
