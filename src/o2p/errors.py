"""The exceptions that stand for invalid input, as opposed to a bug."""

from collections.abc import Callable, Iterable


class O2PError(ValueError):
    """An invalid file or setting. Its message has one line per cause: the file or key, the cause and the fix."""


class ConfigError(O2PError):
    """An unknown key or an invalid value in a run's config."""


class UnusedKeyError(ConfigError):
    """A valid `key` that the run would not read."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def map_collecting_errors[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `function` of each of `items`. All are tried first, so that one `O2PError` names every invalid item."""
    results, messages = [], []
    for item in items:
        try:
            results.append(function(item))
        except O2PError as error:
            messages.append(str(error))
    if messages:
        raise O2PError("\n".join(messages))
    return results
