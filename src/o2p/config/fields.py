"""Declaration, traversal and validation of config fields."""

import dataclasses
import difflib
import math
import operator
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args, get_origin

from o2p.errors import ConfigError

_BOUNDS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Constraints:
    """What a setting accepts, beyond its type. The bounds and choices of a list or dict apply to each element."""

    description: str = ""
    bounds: tuple[tuple[str, float], ...] = ()  # such as (">=", 1)
    choices: tuple[str, ...] = ()  # the accepted strings; in a numeric setting, the accepted alternatives to a number
    is_path: bool = False
    used_if: tuple[str, tuple[object, ...]] | None = None  # another key, and its values under which this one is read


def declare_setting(
    default: Any,
    description: str,
    *bounds: tuple[str, float],
    choices: tuple[str, ...] = (),
    is_path: bool = False,
    used_if: tuple[str, tuple[object, ...]] | None = None,
) -> Any:
    """Return a dataclass field with this `default`. The other parameters are the fields of `Constraints`."""
    metadata = {"constraints": Constraints(description, bounds, choices, is_path, used_if)}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=lambda: deepcopy(default), metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Setting:
    """One key of a schema: a value, or a section that holds further keys."""

    key: str
    annotation: Any
    constraints: Constraints

    @property
    def types(self) -> tuple[Any, ...]:
        """The alternatives of a union, or the one type."""
        return get_args(self.annotation) if get_origin(self.annotation) is type(int | str) else (self.annotation,)

    @property
    def section(self) -> type | None:
        """The dataclass of a section; None for a value."""
        return next((option for option in self.types if hasattr(option, "__dataclass_fields__")), None)

    @property
    def is_text(self) -> bool:
        """Whether every value but null is a string."""
        return set(self.types) <= {str, type(None)}


def list_settings(schema: type) -> dict[str, Setting]:
    """Return every section and value of the dataclass `schema`, by dotted key."""
    return _collect_settings(schema, "")


@cache
def _collect_settings(schema: type, prefix: str) -> dict[str, Setting]:
    settings = {}
    for field in dataclasses.fields(schema):
        setting = Setting(prefix + field.name, field.type, field.metadata.get("constraints", Constraints()))
        settings[setting.key] = setting
        if setting.section:
            settings |= _collect_settings(setting.section, f"{setting.key}.")
    return settings


def get_value(config: object, key: str) -> Any:
    """Return the value of a dotted `key`, or None if one of its sections is null."""
    for name in key.split("."):
        config = config and getattr(config, name)
    return config


def set_value(config: object, key: str, value: Any) -> None:
    """Assign `value` to a dotted `key`."""
    section, _, name = key.rpartition(".")
    setattr(get_value(config, section) if section else config, name, value)


def find_setting(schema: type, key: str) -> Setting | None:
    """Return the setting that holds `key`, which may name an element of a list or dict."""
    settings = list_settings(schema)
    if key in settings:
        return settings[key]
    parent = find_setting(schema, key.rpartition(".")[0]) if "." in key else None
    return parent if parent and {get_origin(option) for option in parent.types} & {list, dict} else None


def find_nearest_key(key: str, valid_keys: Iterable[str]) -> str:
    """Return the element of `valid_keys` that is most similar to `key`, as a whole or in its last component."""

    def compute_similarity(candidate: str) -> float:
        pairs = (key, candidate), (key.rpartition(".")[2], candidate.rpartition(".")[2])
        return sum(difflib.SequenceMatcher(None, first.lower(), second.lower()).ratio() for first, second in pairs)

    return max(valid_keys, key=compute_similarity)


def iterate_keys(schema: type, tree: Mapping[Any, Any], prefix: str = "") -> Iterator[str]:
    """Yield the dotted keys of a nested mapping, descending only into the sections of `schema`."""
    for name, value in tree.items():
        yield (key := f"{prefix}{name}")
        if isinstance(value, Mapping) and (setting := list_settings(schema).get(key)) and setting.section:
            yield from iterate_keys(schema, value, f"{key}.")


def is_setting_used(config: object, setting: Setting) -> bool:
    """Return whether a run with this `config` reads `setting`."""
    if setting.constraints.used_if is None:
        return True
    key, values = setting.constraints.used_if
    return key not in list_settings(type(config)) or get_value(config, key) in values


def validate_values(config: object) -> None:
    """Raise `ConfigError` for the first value of `config` that violates its field's constraints."""
    for key, setting in list_settings(type(config)).items():
        value, constraints = get_value(config, key), setting.constraints
        if value is None or not (constraints.bounds or constraints.choices):
            continue
        elements = list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]
        if not elements or not all(_is_valid(element, constraints) for element in elements):
            container = "a non-empty list, each element " if isinstance(value, list) else ""
            raise ConfigError(f"{key} must be {container}{describe_constraints(constraints)}, got {value!r}")


def describe_constraints(constraints: Constraints) -> str:
    """Return the accepted values as text, such as `>= 1 or auto`."""
    bounds = " and ".join(f"{symbol} {bound}" for symbol, bound in constraints.bounds)
    return " or ".join(filter(None, [bounds, *constraints.choices]))


def _is_valid(value: Any, constraints: Constraints) -> bool:
    if isinstance(value, str):
        return value in constraints.choices
    return math.isfinite(value) and all(_BOUNDS[symbol](value, bound) for symbol, bound in constraints.bounds)
