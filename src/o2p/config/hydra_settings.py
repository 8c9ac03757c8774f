"""The settings of Hydra itself: which of them o2p supports, and in which mode."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Override

from o2p.errors import ConfigError

_PLUGIN_KEYS = ("hydra.launcher", "hydra.sweeper", "hydra.callbacks")
_SWEEP_KEYS = (*_PLUGIN_KEYS, "hydra.sweep.dir", "hydra.sweep.subdir", "hydra.job.env_set", "hydra.job.env_copy")
_JOB_KEYS = ("hydra.job.name", "hydra.job.config")
_SUPPORTED_KEYS = ("hydra.run.dir", *_SWEEP_KEYS, *_JOB_KEYS)
_COMMAND_LINE_KEYS = ("hydra.mode", "hydra.searchpath")  # read before the experiment's file
_FIXED_VALUES = {"hydra.job.chdir": False, "hydra.output_subdir": None, "hydra.verbose": False}


def validate_hydra_overrides(overrides: Sequence[Override], is_sweep: bool) -> None:
    """Raise `ConfigError` for a `hydra` override with no effect in a single run or, if `is_sweep`, a sweep."""
    for override in overrides:
        if not override.is_hydra_override():
            continue
        key, value = override.key_or_group, override.value()
        if key not in _COMMAND_LINE_KEYS:
            validate_hydra_settings({key: value})
        if not is_sweep and (_is_within(key, _SWEEP_KEYS) or (key, value) == ("hydra.mode", "MULTIRUN")):
            raise ConfigError(f"{key} is used only by a sweep; use `o2p run --multirun`")
        if is_sweep and (key == "hydra.run.dir" or (key, value) == ("hydra.mode", "RUN")):
            raise ConfigError(f"{key}={value} is used only by a single run; remove it or --multirun")


def validate_hydra_settings(tree: Mapping[str, Any]) -> None:
    """Raise `ConfigError` for an unsupported key in `tree`, a nested mapping whose keys start with `hydra`."""
    for key, value in iterate_leaves(tree):
        if not _is_within(key, _SUPPORTED_KEYS) and (key, value) not in _FIXED_VALUES.items():
            raise ConfigError(
                f"{key}={value} is not supported; o2p supports {', '.join(_SUPPORTED_KEYS)} "
                f"and, on the command line, {' and '.join(_COMMAND_LINE_KEYS)}"
            )


def iterate_leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf of the nested mapping `tree`."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from iterate_leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def get_config_directories(overrides: Sequence[Override]) -> list[Path]:
    """Return the directories in the `hydra.searchpath` of `overrides`, which `--config-dir` sets."""
    entries = {override.key_or_group: override.value() for override in overrides}.get("hydra.searchpath", [])
    if not isinstance(entries, list):
        raise ConfigError(f"hydra.searchpath must be a list such as [my_configs], got {entries!r}")
    directories = [Path(str(entry).removeprefix("file://")) for entry in entries if not str(entry).startswith("pkg://")]
    if missing := [directory for directory in directories if not directory.is_dir()]:
        raise ConfigError(f"{missing[0]}: is not a directory; correct --config-dir or hydra.searchpath")
    return directories


def _is_within(key: str, sections: Sequence[str]) -> bool:
    return any(f"{key.replace('/', '.')}.".startswith(f"{section}.") for section in sections)
