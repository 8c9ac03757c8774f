"""The `key=value` overrides that a user types, and their translation to Hydra's grammar."""

import re
from functools import cache

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from o2p.config.fields import Setting, list_settings
from o2p.config.schemas import SCHEMAS
from o2p.errors import ConfigError

_UNQUOTED_LIST = re.compile(r"""\[([^][\\'"]+)]""")
_BARE_INTERPOLATION = re.compile(r"(?<!\\)\$\{(\w+)}")
_SWEEP_FUNCTION = re.compile(r"(choice|range|glob|sort|shuffle)\(.*\)")
_TEXT_LIST_KEYS = ("data.classes", "extensions", "hydra.searchpath")
_HYDRA_PATH_KEYS = ("hydra.run.dir", "hydra.sweep.dir", "hydra.sweep.subdir")


@cache
def list_all_settings() -> dict[str, Setting]:
    """Return the settings of every experiment kind, by dotted key."""
    return {key: setting for schema in SCHEMAS.values() for key, setting in list_settings(schema).items()}


def get_override_key(override: str) -> str:
    """Return the key of `override`, without its `+`, `++` or `~` prefix."""
    return override.partition("=")[0].lstrip("+~")


def quote_text(text: str) -> str:
    """Return `text` as a string literal of Hydra's override grammar."""
    return QuotedString(text, Quote.single).with_quotes()


def quote_override(override: str) -> str:
    """Return `override` with its paths and names quoted, so that Hydra reads them as typed.

    Unquoted, Hydra's grammar rejects accents and `=`, and reads the split name `1_1` as the integer 11. A comma is part
    of a path, and separates the values of a sweep in any other setting.
    """
    prefixed_key, _, value = override.partition("=")
    key = get_override_key(override)
    setting = list_all_settings().get(key)
    if key in _TEXT_LIST_KEYS and (match := _UNQUOTED_LIST.fullmatch(value)) and "${" not in value:
        return f"{prefixed_key}=[{','.join(quote_text(name.strip()) for name in match[1].split(','))}]"
    is_path = key in _HYDRA_PATH_KEYS or (setting is not None and setting.constraints.is_path)
    is_text = is_path or key == "experiment" or (setting is not None and setting.is_text)
    if not is_text or not value or (value[0] in "'\"" and value[-1] == value[0]):
        return override
    if is_path:
        values = [_BARE_INTERPOLATION.sub(_escape_unknown_key, value)]
    elif "${" in value:
        values = [value]
    elif key == "experiment" and value.endswith((".yaml", ".yml")):
        values = re.split(r"(?:(?<=\.yaml)|(?<=\.yml)),", value)
    elif _SWEEP_FUNCTION.fullmatch(value):
        return override
    else:
        values = value.split(",")
    return f"{prefixed_key}={','.join(text if text == 'null' else quote_text(text) for text in values)}"


def _escape_unknown_key(match: re.Match[str]) -> str:
    """In a path, `${name}` is part of a file name unless `name` is a setting."""
    return match[0] if match[1] in list_all_settings() else f"\\{match[0]}"


def parse_override(override: str) -> Override:
    """Parse one override as the user typed it. Raises `ConfigError` if it is malformed."""
    try:
        return OverridesParser.create().parse_overrides([quote_override(override)])[0]
    except HydraException:
        raise ConfigError(f"{override}: expected key=value; quote a value that has special characters") from None


def unquote_override(override: str) -> str:
    """Return `override` without the quotes of a simple value, which `quote_override` would restore."""
    unquoted = re.sub(r"^([^=]+)='([\w.-]+)'$", r"\1=\2", override)
    return unquoted if quote_override(unquoted) == override else override
