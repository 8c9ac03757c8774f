"""Text files that users type."""

from pathlib import Path
from typing import Any

from o2p.errors import O2PError

# Byte order marks, zero-width spaces, direction marks and soft hyphens, which concatenating and pasting leave.
_INVISIBLE_CHARACTERS = dict.fromkeys(map(ord, "\ufeff\u200b\u2060\u200e\u200f\u202a\u202c\xad"))


def read_text(path: Path) -> str:
    """Return the content of the UTF-8 file `path`. Raises `O2PError` if it is unreadable."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise O2PError(f"{path}: cannot be read ({error.strerror}); check the directory and the file name") from None
    except UnicodeDecodeError:
        raise O2PError(f"{path}: is not UTF-8 text; save it as UTF-8") from None


def read_lines(path: Path) -> list[str]:
    """Return the lines of `path`, without invisible characters."""
    return read_text(path).translate(_INVISIBLE_CHARACTERS).splitlines()


def read_entries(path: Path) -> list[str]:
    """Return the stripped lines of `path`, without blank lines and comments, which start with `# `."""
    return [line for line in map(str.strip, read_lines(path)) if line and not line.startswith("# ")]


def read_yaml(path: Path) -> Any:
    """Return the YAML or JSON document in `path`, with every scalar as a string: `007` and `no` are names."""
    import yaml

    try:
        return yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise O2PError(f"{path}: is not YAML ({' '.join(str(error).split())}); correct it") from None
