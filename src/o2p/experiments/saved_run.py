"""The files from which a run can be repeated: its resolved config and the image ids of its splits.

Output directories are shared, so they hold no absolute path. A run's paths are kept in the user's state directory
instead, in a file that the `paths_id` entry of run.json names.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import platformdirs
from omegaconf import OmegaConf

from o2p.config.composition import ExperimentFile, find_group_files, read_yaml_mapping
from o2p.config.fields import get_value, list_settings, set_value
from o2p.config.hydra_settings import iterate_leaves
from o2p.config.loading import export_config, load_config
from o2p.config.overrides import get_override_key, parse_override
from o2p.config.schemas import SCHEMAS, RunConfig
from o2p.config.validation import list_config_groups
from o2p.errors import ConfigError, O2PError
from o2p.io.atomic_write import write_atomically
from o2p.io.legacy_outputs import read_run_record
from o2p.io.output_directory import compute_short_digest, encode_text
from o2p.segmenter import BUNDLED_MODEL_NAMES

CONFIG_NAME, SPLITS_NAME = "config.yaml", "splits.json"
_INVOCATION_KEYS = ("out", "until", "redo")


def remove_absolute_paths(config: RunConfig) -> RunConfig:
    """Return a copy of `config` with each absolute path cut to its last component."""
    config = deepcopy(config)
    for key, value in _iterate_paths(config):
        set_value(config, key, _shorten_paths(value))
    return config


def shorten_overrides(overrides: Sequence[str]) -> list[str]:
    """Return `overrides` without those of Hydra itself, and with each absolute path cut to its last component."""
    shortened = []
    for text in overrides:
        if not (override := parse_override(text)).is_hydra_override():
            value = _shorten_paths(override.value())
            value_text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            shortened.append(text if value == override.value() else f"{override.key_or_group}={value_text}")
    return shortened


def save_local_paths(config: RunConfig) -> str:
    """Store the absolute paths of `config` in the user's state directory, if it is writable, and return their id."""

    def make_absolute(path: str) -> str:
        return path if path in BUNDLED_MODEL_NAMES else str(Path(path).expanduser().absolute())

    paths = {
        key: [make_absolute(name) if name.endswith(".py") else name for name in value]
        if isinstance(value, list)
        else make_absolute(value)
        for key, value in _iterate_paths(config)
        if key not in _INVOCATION_KEYS
    }
    paths_id = compute_short_digest(paths)
    with suppress(OSError):
        path = _get_paths_file(paths_id)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, json.dumps(paths).encode())
    return paths_id


def write_saved_run(directory: Path, config: RunConfig, split_ids: Mapping[str, Sequence[str]]) -> None:
    """Write the resolved `config` and the `split_ids` into `directory`, an empty directory from `stage_outputs`."""
    settings = export_config(remove_absolute_paths(config))
    settings = escape_interpolations({key: value for key, value in settings.items() if key not in _INVOCATION_KEYS})
    (directory / CONFIG_NAME).write_bytes(encode_text(OmegaConf.to_yaml(settings)))
    (directory / SPLITS_NAME).write_bytes(encode_text(json.dumps(split_ids, ensure_ascii=False) + "\n"))


def load_run_record(directory: Path) -> dict[str, Any]:
    """Return the content of run.json in `directory`. Raises `O2PError` if that is not a run's output directory."""
    if not (record := read_run_record(directory)):
        raise O2PError(f"{directory}: has no run.json written by o2p; give the output directory of a finished run")
    return record


def load_split_ids(directory: Path) -> dict[str, list[str]]:
    """Return the image ids of the `train` and `test` splits of the run in `directory`."""
    try:
        split_ids: dict[str, list[str]] = json.loads((directory / SPLITS_NAME).read_bytes())
    except ValueError as error:
        raise O2PError(f"{directory / SPLITS_NAME}: is not valid JSON ({error}); restore the file") from None
    return split_ids


def load_run_config(directory: Path, overrides: Sequence[str] = ()) -> RunConfig:
    """Return the config of the run whose output `directory` is given, changed by `overrides`.

    On the machine of that run, its paths are restored. `out`, `until` and `redo` are null unless they are overridden.
    The extensions that the config lists are imported, as those of an experiment's file are.
    """
    record, path = load_run_record(directory), directory / CONFIG_NAME
    if "paths_id" not in record or not path.is_file():
        raise O2PError(
            f"{directory}: has no {CONFIG_NAME} (o2p 0.2 saved none), and its run.json may omit choices such as "
            f"proposals=shipped; use `o2p run experiment={record['settings']['name']}` with that run's overrides"
        )
    values = read_yaml_mapping(path)
    if str(values.get("kind")) not in SCHEMAS:
        raise ConfigError(f"{path}: kind must be one of {', '.join(SCHEMAS)}, got {values.get('kind')!r}")
    if "experiment" in (keys := list(map(get_override_key, overrides))):
        raise ConfigError(f"experiment is set by {path}; remove that override, or use `o2p run`")
    try:
        local_paths = json.loads(_get_paths_file(record["paths_id"]).read_bytes())
    except OSError, ValueError:  # another machine or user
        local_paths = {}
        values.pop("workdir", None)
    for key, value in local_paths.items():
        parent, name = _find_parent(values, key)
        parent[name] = escape_interpolations(value)
    # An experiment's values take precedence over a group's, so those that an overridden group controls are removed.
    for group in set(keys) & set(list_config_groups(SCHEMAS[values["kind"]])):
        for key in _list_group_keys(group):
            parent, name = _find_parent(values, key)
            parent.pop(name, None)
    return load_config(overrides, ExperimentFile(path, {"data": None}, {"name": directory.name} | values))


def _list_group_keys(group: str) -> list[str]:
    """The keys that any option of `group` sets, and those that locate its files."""
    prefix = "" if group == "recipe" else f"{group}."
    options = map(read_yaml_mapping, find_group_files(group).values())
    keys = [key for option in options for key, _ in iterate_leaves(option, prefix)]
    return keys + {"data": ["data.root", "data.sbd"], "detector": ["detector.sha256"]}.get(group, [])


def _find_parent(values: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """The mapping that holds the dotted `key` (a detached one if its section is absent), and its name there."""
    *sections, name = key.split(".")
    for section in sections:
        values = values.get(section) or {}
    return values, name


def _get_paths_file(paths_id: str) -> Path:
    return platformdirs.user_state_path("o2p") / "paths" / f"{Path(paths_id).name}.json"


def _iterate_paths(config: RunConfig) -> Iterator[tuple[str, Any]]:
    for key, setting in list_settings(type(config)).items():
        if (setting.constraints.is_path or key == "extensions") and (value := get_value(config, key)):
            yield key, value


def _shorten_paths(tree: Any) -> Any:
    return _map_strings(lambda text: Path(text).name if Path(text).is_absolute() else text, tree)


def escape_interpolations(tree: Any) -> Any:
    """Return a copy of the nested `tree` in whose strings OmegaConf reads `${` literally."""
    return _map_strings(lambda text: re.sub(r"(\\*)\$\{", r"\1\1\\${", text), tree)


def _map_strings(function: Callable[[str], str], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _map_strings(function, value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_map_strings(function, element) for element in tree]
    return function(tree) if isinstance(tree, str) else tree
