"""From the overrides that a user types to a validated, typed config."""

import dataclasses
from collections.abc import Iterable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

from hydra._internal.config_loader_impl import get_overrides_dirname
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from o2p.config.composition import (
    DEFAULT_EXPERIMENT,
    JOB_NODE,
    ExperimentFile,
    compose_config,
    convert_error,
    find_group_files,
    read_experiment_file,
    use_hydra_config,
)
from o2p.config.fields import find_setting, get_value, is_setting_used, iterate_keys, list_settings, set_value
from o2p.config.hydra_settings import get_config_directories, validate_hydra_overrides, validate_hydra_settings
from o2p.config.overrides import get_override_key, parse_override, quote_text, unquote_override
from o2p.config.schemas import SCHEMAS, RunConfig, SegmentationConfig
from o2p.config.validation import (
    EXTENSION_KINDS,
    list_config_groups,
    validate_config,
    validate_keys,
    validate_keys_used,
)
from o2p.errors import ConfigError
from o2p.registry import list_extension_names, load_extensions

_VOC_YEARS = ("voc2007", "voc2011", "voc2012")


@dataclasses.dataclass(frozen=True)
class ComposedRun:
    """A run's config as Hydra composes it, before its interpolations are resolved and its values validated."""

    experiment: ExperimentFile
    hydra_overrides: list[str]  # in Hydra's grammar
    node: DictConfig  # includes the `hydra` node
    extension_choices: dict[str, list[str]]  # for each group whose choice is not a file, the names of its files


def load_config(overrides: Sequence[str] = (), experiment: ExperimentFile | None = None) -> RunConfig:
    """Return the config that `overrides`, such as `["experiment=table1", "seed=1"]`, describe.

    Its class is the schema of the experiment's kind. Interpolations are resolved, and the extensions that it lists are
    imported. `experiment` replaces the default experiment. Raises `O2PError` for an unknown or unused key and for an
    invalid value.
    """
    run = compose_run(overrides, experiment)
    config = resolve_run(run)
    validate_keys_used([config], map(get_override_key, overrides))
    if not config.out and (directory := resolve_key(run.node, "hydra.run.dir")):
        config.out = str(Path(directory).expanduser())
    return config


def compose_run(
    typed_overrides: Sequence[str], experiment: ExperimentFile | None = None, is_sweep: bool = False
) -> ComposedRun:
    """Validate the keys of `typed_overrides` and compose them over their experiment, by default `experiment`.

    `is_sweep` is whether the run is one job of a `--multirun`, which determines the valid `hydra` keys.
    """
    all_overrides = [_parse_single_value(override) for override in typed_overrides]
    validate_hydra_overrides(all_overrides, is_sweep)
    directories = get_config_directories(all_overrides)
    names = [_resolve_choice(override) for override in all_overrides if override.key_or_group == "experiment"]
    overrides = [override for override in all_overrides if override.key_or_group != "experiment"]
    if names or not experiment:
        experiment = read_experiment_file(names[-1] if names else DEFAULT_EXPERIMENT, directories)
    schema = SCHEMAS[experiment.kind]
    _validate_experiment_keys(experiment)
    validate_keys(schema, _iterate_override_keys(schema, overrides), experiment.values["name"])

    lines, extension_choices = [], {}
    for override in overrides:
        if (group := override.key_or_group) in list_config_groups(schema) and not isinstance(override.value(), dict):
            name, files = _resolve_choice(override), find_group_files(group, directories)
            if is_extension := group in EXTENSION_KINDS and name not in files:
                extension_choices[group] = sorted(files)
            lines.append(f"{group}{'.type' * is_extension}={quote_text(name)}")
        else:
            lines.append(_format_override(schema, override))
    node = compose_config(experiment, lines)
    is_data_chosen = any(override.key_or_group in ("data", "data.type") for override in overrides)
    if not is_data_chosen and resolve_key(node, "any_voc_year") and (root := resolve_key(node, "data.root")):
        year = Path(root).absolute().name.lower()
        if year in _VOC_YEARS:
            lines = [f"data={year}", *lines]
            node = compose_config(experiment, lines)
    task_overrides = [
        dataclasses.replace(override, input_line=unquote_override(text))
        for override, text in zip(all_overrides, typed_overrides, strict=True)
        if not override.is_hydra_override()
    ]
    node.hydra.overrides.task = [override.input_line for override in task_overrides]
    named_overrides = [one for one in task_overrides if "override_dirname" not in str(one.input_line)]  # no recursion
    node.hydra.job.override_dirname = get_overrides_dirname(named_overrides, **node.hydra.job.config.override_dirname)
    return ComposedRun(experiment, lines, node, extension_choices)


def resolve_run(run: ComposedRun) -> RunConfig:
    """Return the typed, validated config of `run`, and import the extensions that it lists."""
    config = _instantiate_config(run.node)
    if config.kind != run.experiment.kind:
        raise ConfigError(f"kind is set by the experiment's file, got kind={config.kind}; use experiment= instead")
    load_extensions(config.extensions)
    for group, file_names in run.extension_choices.items():
        extension_names = list_extension_names(EXTENSION_KINDS[group])
        if (name := get_value(config, f"{group}.type")) not in extension_names:
            raise ConfigError(
                f"{group}={name} does not exist; choose from {', '.join([*file_names, *extension_names])}"
            )
    validate_config(config)
    return config


def resolve_key(node: DictConfig, key: str) -> Any:
    """Return the value of the dotted `key` in the composed `node`, with its interpolations resolved."""
    try:
        with use_hydra_config(node):
            return OmegaConf.select(node, key)
    except OmegaConfBaseException as error:
        raise ConfigError(f"{key}: {str(error).splitlines()[0]}") from None


def load_typed_config[Config: RunConfig](schema: type[Config], overrides: Sequence[str]) -> Config:
    """Return `load_config(overrides)`, which must have this `schema`."""
    config = load_config(overrides)
    if not isinstance(config, schema):
        raise ConfigError(
            f"experiment={config.name} has kind {config.kind}; expected the settings of {schema.__name__}"
        )
    return config


def derive_config[Config: RunConfig](config: Config, overrides: Sequence[str]) -> Config:
    """Return a copy of `config` with every value that `overrides` change in the default segmentation config."""
    default, changed = load_config(), load_config(overrides)
    derived = deepcopy(config)
    for key, setting in list_settings(SegmentationConfig).items():
        if not setting.section and get_value(changed, key) != get_value(default, key):
            set_value(derived, key, get_value(changed, key))
    validate_config(derived)
    return derived


def export_config(config: RunConfig) -> dict[str, Any]:
    """Return `config` as nested dicts, without the settings of the backends that it does not select."""
    tree = dataclasses.asdict(config)
    for key, setting in reversed(list_settings(type(config)).items()):
        used_if = setting.constraints.used_if
        if used_if and used_if[0].endswith(".type") and not is_setting_used(config, setting):
            *sections, name = key.split(".")
            node = tree
            for section in sections:
                node = node[section]
            del node[name]
    return tree


def _resolve_choice(override: Override) -> str:
    """A group's choice precedes composition, so it can use resolvers such as `oc.env` but not other keys."""
    return str(resolve_key(OmegaConf.create({override.key_or_group: str(override.value())}), override.key_or_group))


def _parse_single_value(text: str) -> Override:
    override = parse_override(text)
    if override.is_sweep_override():
        raise ConfigError(f"{text}: has several values; add --multirun, or write a list as [a,b]")
    if override.is_delete():
        key = override.key_or_group
        raise ConfigError(f"{key} cannot be deleted; set a value with {key}=VALUE, or omit it for the default")
    return override


def _validate_experiment_keys(experiment: ExperimentFile) -> None:
    schema = SCHEMAS[experiment.kind]
    try:
        entries = [*experiment.group_choices.items(), *experiment.values.items()]
        validate_hydra_settings({key: value for key, value in entries if str(key).startswith("hydra")})
        keys = [*experiment.group_choices, *iterate_keys(schema, experiment.values)]
        keys = [key for key in keys if not key.startswith("hydra")]
        validate_keys(schema, keys, experiment.values["name"])
    except ConfigError as error:
        raise ConfigError(f"{experiment.path}: {error}") from None


def _iterate_override_keys(schema: type[RunConfig], overrides: Sequence[Override]) -> Iterable[str]:
    for override in overrides:
        if not override.is_hydra_override():
            yield from iterate_keys(schema, {override.key_or_group: override.value()})


def _format_override(schema: type[RunConfig], override: Override) -> str:
    """Return `override` in Hydra's grammar. Its key is known to be valid, so a `+` or `++` prefix changes nothing."""
    key, value = override.key_or_group, override.value()
    if override.is_hydra_override():
        return str(override.input_line)
    if not (setting := find_setting(schema, key)):
        raise ConfigError(f"{key} is a config group, got {value!r}; give the name of one of its options")
    if setting.section and not isinstance(value, dict | None):
        example = next(iter(list_settings(setting.section)))
        raise ConfigError(f"{key} is a section, got {value!r}; set one of its keys, such as {key}.{example}")
    return f"{'++' * (setting.key != key)}{key}={override.get_value_element_as_str()}"


def _instantiate_config(composed: DictConfig) -> RunConfig:
    settings = deepcopy(composed)
    with open_dict(settings):
        del settings["hydra"]
    try:
        with open_dict(composed):
            composed[JOB_NODE] = settings
        with use_hydra_config(composed):
            config = OmegaConf.to_object(composed[JOB_NODE])
    except OmegaConfBaseException as error:
        raise convert_error(error) from None
    finally:
        with open_dict(composed):
            del composed[JOB_NODE]
    assert isinstance(config, RunConfig)
    for key, setting in list_settings(type(config)).items():
        if setting.constraints.is_path and (path := get_value(config, key)):
            set_value(config, key, str(Path(path).expanduser()))
    return config
