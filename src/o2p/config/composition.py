"""Composition of a config by Hydra, from the schemas, the config groups and an experiment's file."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir, version
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobRuntime
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from o2p.config.fields import find_nearest_key
from o2p.config.schemas import SCHEMAS, RunConfig
from o2p.errors import ConfigError

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The wheel holds configs/ and experiments/ under settings/, and a checkout holds them at its root.
_ROOT = _PACKAGE_DIRECTORY / "settings" if (_PACKAGE_DIRECTORY / "settings").is_dir() else _PACKAGE_DIRECTORY.parents[1]
CONFIG_DIRECTORY, EXPERIMENT_DIRECTORY = _ROOT / "configs", _ROOT / "experiments"
DEFAULT_EXPERIMENT, PRIMARY_CONFIG = "voc2007", "config"
JOB_NODE = "_job"  # a temporary copy of the settings, from which interpolations reach the `hydra` node
_HYDRA_LOCK = threading.RLock()


@dataclass(frozen=True)
class ExperimentFile:
    """The content of an experiment's YAML file, merged over that of the experiments that it extends."""

    path: Path
    group_choices: dict[str, Any]  # such as {"data": "shapes"}
    values: dict[str, Any]

    @property
    def kind(self) -> str:
        """The experiment kind, which selects the schema."""
        return self.values.get("kind", RunConfig.kind)


def list_experiment_names() -> list[str]:
    """Return the names of the bundled experiments."""
    return sorted(find_experiment_files())


def find_experiment_files(config_directories: Sequence[Path] = ()) -> dict[str, Path]:
    """Return the files, by name, of the bundled experiments and of `experiment/` in each of `config_directories`."""
    directories = [*(directory / "experiment" for directory in config_directories), EXPERIMENT_DIRECTORY]
    return {path.stem: path for directory in directories for path in directory.glob("*.yaml")}


def find_group_files(group: str, config_directories: Sequence[Path] = ()) -> dict[str, Path]:
    """Return the files, by name, of the options of a config `group`: the bundled ones and `config_directories`'."""
    directories = [*config_directories, CONFIG_DIRECTORY]
    return {path.stem: path for directory in directories for path in (directory / group).glob("*.yaml")}


def read_experiment_file(
    name_or_path: str, config_directories: Sequence[Path] = (), including_files: tuple[Path, ...] = ()
) -> ExperimentFile:
    """Read an experiment by its name in `find_experiment_files(config_directories)`, or by the path of its YAML file.

    An entry of the file's `defaults` is a group choice such as `override /data: shapes`, or an experiment to extend.
    `including_files` are the files that extend this one; a relative path starts at the last of them.
    """
    if name_or_path.endswith((".yaml", ".yml")):
        base_directory = including_files[-1].parent if including_files else Path.cwd()
        path = (base_directory / Path(name_or_path).expanduser()).resolve()
    elif name_or_path in (files := find_experiment_files(config_directories)):
        path = files[name_or_path]
    else:
        raise ConfigError(
            f"experiment={name_or_path} does not exist; the nearest name is {find_nearest_key(name_or_path, files)}. "
            f"Choose from {', '.join(sorted(files))}, or give the path of a .yaml file"
        )
    if path in including_files:
        raise ConfigError(f"{path}: extends itself through defaults; remove that entry")
    values = read_yaml_mapping(path)
    values.setdefault("name", path.stem)
    if isinstance(extensions := values.get("extensions"), list):
        values["extensions"] = [
            str(path.parent / name) if str(name).endswith(".py") and not name.startswith(("${", "~")) else name
            for name in extensions
        ]
    if not isinstance(defaults := values.pop("defaults", None) or [], list):
        raise ConfigError(f"{path}: defaults must be a list such as [demo], got {defaults!r}")
    group_choices: dict[str, Any] = {}
    inherited_values = OmegaConf.create()
    try:
        for entry in defaults:
            choices = entry if isinstance(entry, dict) else {"experiment": str(entry).removeprefix("/experiment/")}
            for prefixed_group, name in choices.items():
                if (group := str(prefixed_group).removeprefix("override ").lstrip("/")) != "experiment":
                    group_choices[group] = name
                elif name not in ("_self_", PRIMARY_CONFIG):
                    base = read_experiment_file(str(name), config_directories, (*including_files, path))
                    group_choices |= base.group_choices
                    inherited_values.merge_with(base.values)
        merged_values: Any = OmegaConf.to_container(OmegaConf.merge(inherited_values, values))
    except (OmegaConfBaseException, TypeError) as error:  # a list in one file is a mapping in another
        raise ConfigError(f"{path}: {convert_error(error)}") from None
    experiment = ExperimentFile(path, group_choices, merged_values)
    if str(experiment.kind) not in SCHEMAS:
        raise ConfigError(f"{path}: kind must be one of {', '.join(SCHEMAS)}, got {experiment.kind!r}")
    return experiment


def read_yaml_mapping(path: Path) -> dict[str, Any]:
    """Return the mapping in the YAML file `path`, with its interpolations unresolved."""
    try:
        values: Any = OmegaConf.to_container(OmegaConf.load(path))
    except (OSError, UnicodeError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise ConfigError(f"{path}: cannot be read as a config ({' '.join(str(error).split())})") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path}: expected a YAML mapping of settings, got a list")
    return values


@contextmanager
def initialize_hydra() -> Iterator[ConfigStore]:
    """Initialize Hydra with o2p's config groups and schemas, and yield its store.

    Hydra's state is global and the caller may be a Hydra application itself, so that state is set aside and restored.
    """
    with _HYDRA_LOCK:
        store, global_hydra, runtime = ConfigStore.instance(), GlobalHydra.instance(), JobRuntime.instance()
        version_base = version.VersionBase.instance()
        outer_state = store.repo, global_hydra.hydra, runtime.conf, version_base.version_base
        store.repo = {name: node for name, node in store.repo.items() if name in ("hydra", "_dummy_empty_config_.yaml")}
        global_hydra.hydra, runtime.conf = None, OmegaConf.create()
        try:
            with initialize_config_dir(str(CONFIG_DIRECTORY), job_name="o2p", version_base="1.3"):
                yield store
        finally:
            GlobalHydra.set_instance(global_hydra)
            store.repo, global_hydra.hydra, runtime.conf, version_base.version_base = outer_state


@contextmanager
def select_experiment(experiment: ExperimentFile) -> Iterator[None]:
    """Initialize Hydra so that `PRIMARY_CONFIG` includes `experiment`. Hydra's errors become `ConfigError`."""
    defaults = [{f"override /{group}": name} for group, name in experiment.group_choices.items()]
    try:
        with initialize_hydra() as store:
            store.store("selected", SCHEMAS[experiment.kind], group="schema", package="_global_")
            store.store("selected", {"defaults": defaults, **experiment.values}, group="experiment", package="_global_")
            yield
    except MissingConfigException as error:
        group, _, name = (error.missing_cfg_file or "").rpartition("/")
        fix = f"choose from {', '.join(error.options or [])}" + ", or install its plugin" * group.startswith("hydra/")
        raise ConfigError(f"{group}={name} does not exist; {fix}") from None
    except (HydraException, OmegaConfBaseException) as error:
        raise convert_error(error) from None


def compose_config(experiment: ExperimentFile, overrides: Sequence[str]) -> DictConfig:
    """Return the unresolved config of `experiment`, with its `hydra` node, under `overrides` in Hydra's grammar."""
    with select_experiment(experiment):
        return compose(PRIMARY_CONFIG, list(overrides), return_hydra_config=True)


@contextmanager
def use_hydra_config(composed: DictConfig) -> Iterator[None]:
    """Within the block, the `${hydra:...}` resolver reads the `hydra` node of `composed`."""
    with _HYDRA_LOCK:
        hydra_config: Any = HydraConfig.instance()  # `set_config` would make the node read-only
        outer_config, hydra_config.cfg = hydra_config.cfg, composed
        try:
            yield
        finally:
            hydra_config.cfg = outer_config


def convert_error(error: BaseException) -> ConfigError:
    """Return a one-line `ConfigError` that names the key of a Hydra or OmegaConf error."""
    cause: BaseException | None = error
    while cause and not isinstance(cause, OmegaConfBaseException):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, OmegaConfBaseException) and cause.full_key:
        return ConfigError(f"{str(cause.full_key).removeprefix(f'{JOB_NODE}.')}: {str(cause).splitlines()[0]}")
    return ConfigError(str(error).splitlines()[0])
