"""Checks of a config's keys and values, all of which precede any work."""

from collections.abc import Iterable, Sequence

from o2p.config.fields import find_nearest_key, find_setting, get_value, is_setting_used, list_settings, validate_values
from o2p.config.overrides import list_all_settings
from o2p.config.schemas import (
    ProposalRunConfig,
    RunConfig,
    SemanticMKLConfig,
    Table1Config,
    Table3Config,
    TrainingRunConfig,
    VariantsConfig,
)
from o2p.config.sections import DATASET_TYPES, PROPOSAL_TYPES
from o2p.descriptors.region_descriptors import LEARNED_DESCRIPTORS, PAPER_DESCRIPTORS, Features
from o2p.engine.limits import parse_size
from o2p.errors import ConfigError, UnusedKeyError
from o2p.registry import ExtensionKind, get_extension

BUILT_IN_TYPES = {"data": DATASET_TYPES, "proposals": PROPOSAL_TYPES}
EXTENSION_KINDS: dict[str, ExtensionKind] = {"data": "dataset", "proposals": "proposals"}
_GROUPS = ("data", "compute", "proposals", "boxes", "detector")


def list_config_groups(schema: type[RunConfig]) -> list[str]:
    """Return the config groups that an experiment with this `schema` can choose from."""
    has_recipe = issubclass(schema, TrainingRunConfig) and not issubclass(schema, VariantsConfig)
    return [group for group in _GROUPS if group in list_settings(schema)] + ["recipe"] * has_recipe


def validate_keys(schema: type[RunConfig], keys: Iterable[str], experiment_name: str) -> None:
    """Raise `ConfigError`, naming the nearest valid key, for the first of `keys` that `schema` lacks."""
    groups = list_config_groups(schema)
    for key in keys:
        if key in groups or find_setting(schema, key):
            continue
        nearest = f"the nearest valid key is {find_nearest_key(key, [*list_settings(schema), *groups, 'experiment'])}"
        if key == "recipe" or any(key == known or known.startswith(f"{key}.") for known in list_all_settings()):
            raise UnusedKeyError(f"{key} is not used by experiment={experiment_name}; {nearest}", key)
        raise ConfigError(f"{key} is not a setting; {nearest}")


def validate_keys_used(configs: Sequence[RunConfig], keys: Iterable[str]) -> None:
    """Raise `UnusedKeyError` for the first of `keys` that no run reads, such as `compute.address` without Dask."""
    for key in keys:
        settings = [(config, setting) for config in configs if (setting := find_setting(type(config), key))]
        if not settings or any(is_setting_used(*pair) for pair in settings):
            continue
        config, setting = settings[0]
        assert setting.constraints.used_if
        other_key, values = setting.constraints.used_if
        if isinstance(config, VariantsConfig) and other_key in ("boxes.use", "inference.rule", "pixel.enabled"):
            continue
        expected = " or ".join(str(value).lower() for value in values)
        actual = str(get_value(config, other_key)).lower().replace("none", "null")
        raise UnusedKeyError(f"{key} is not used when {other_key} is {actual}; it needs {other_key}={expected}", key)


def validate_config(config: RunConfig) -> None:
    """Raise `O2PError` if a value is out of range, names no implementation, or contradicts another."""
    validate_values(config)
    if config.compute.memory != "auto":
        parse_size("compute.memory", config.compute.memory)
    parse_size("compute.descriptor_cache", config.compute.descriptor_cache)
    _validate_type("data", config.data.type)
    if isinstance(config, ProposalRunConfig):
        _validate_type("proposals", config.proposals.type)
    if pooling := get_value(config, "features.pooling") if "features.pooling" in list_settings(type(config)) else None:
        Features(pooling=pooling)
    for name in config.extra_poolings if isinstance(config, Table1Config) else []:
        Features(pooling=name)
    if isinstance(config, TrainingRunConfig):
        _validate_training(config)
    if isinstance(config, SemanticMKLConfig) and config.vlat.dims % config.vlat.words:
        raise ConfigError(f"vlat.dims must be a multiple of vlat.words ({config.vlat.words}), got {config.vlat.dims}")


def _validate_type(section: str, name: str) -> None:
    if name not in BUILT_IN_TYPES[section]:
        get_extension(EXTENSION_KINDS[section], name, BUILT_IN_TYPES[section])


def _validate_training(config: TrainingRunConfig) -> None:
    features = Features(tuple(config.features.descriptors))
    names = [*PAPER_DESCRIPTORS, *LEARNED_DESCRIPTORS, *features.descriptors]
    if unknown := [name for name in config.pca.dims if name not in names]:
        nearest = find_nearest_key(unknown[0], names)
        raise ConfigError(f"pca.dims.{unknown[0]} is not a setting; the nearest valid key is pca.dims.{nearest}")
    if config.inference.dense and config.inference.rule != "vote":
        raise ConfigError(f"inference.dense=true needs inference.rule=vote, got {config.inference.rule}")
    if config.uses_pixel_classifier and not config.pixel.regions and config.kind not in ("segmentation", "domains"):
        raise ConfigError(f"experiment={config.name} studies the region stage, so it needs pixel.regions=true")
    if isinstance(config, Table3Config) and features.learned:
        raise ConfigError(
            f"experiment={config.name} times the hand-made descriptors, but features.descriptors is "
            f"{config.features.descriptors}; use recipe=paper or recipe=classic"
        )
