"""Shell completion of the commands, their options and the keys of a config."""

import argparse
import os
from typing import Any

_BASH_INSTALL = """COMP_WORDBREAKS=${COMP_WORDBREAKS//=}
_o2p_complete() { COMPREPLY=($(COMP_LINE=${COMP_LINE:0:$COMP_POINT} o2p --shell-completion query=bash)); }
complete -o nospace -o default -F _o2p_complete o2p"""
_SCRIPTS = {
    "install=bash": _BASH_INSTALL,
    "install=zsh": f"autoload -U +X bashcompinit && bashcompinit\n{_BASH_INSTALL}",
    "install=fish": "complete -c o2p -a '(COMP_LINE=(commandline -cp) o2p --shell-completion query=fish)'",
    "uninstall=bash": "complete -r o2p",
    "uninstall=zsh": "compdef -d o2p",
    "uninstall=fish": "complete -e -c o2p",
}
COMPLETION_REQUESTS = (*_SCRIPTS, "query=bash", "query=fish")


class CompletionAction(argparse.Action):
    """Prints a shell's script for `install=SHELL` or `uninstall=SHELL`, or the completions of `$COMP_LINE`."""

    def __call__(self, parser: argparse.ArgumentParser, namespace: Any, values: Any, option_string: Any = None) -> None:
        print(_SCRIPTS.get(values) or "\n".join(list_completions(parser, os.environ.get("COMP_LINE", ""))))
        parser.exit()


def list_completions(parser: argparse.ArgumentParser, line: str) -> list[str]:
    """Return the words that can replace the last, incomplete word of the command `line` of `parser`."""
    *words, prefix = line.split(" ")
    words = [word for word in words if word][1:]
    (subparsers,) = [action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    actions = (subparsers.get(words[0], parser) if words else parser)._actions
    if prefix.startswith("-"):
        candidates = [option for action in actions for option in action.option_strings]
    elif not words:
        candidates = list(subparsers)
    elif any(action.dest == "overrides" for action in actions):
        from o2p.config.inspection import list_override_completions

        candidates = list_override_completions(words)
        if "=" not in prefix:
            candidates = [f"{candidate.partition('=')[0]}=" for candidate in candidates]
    else:
        candidates = []
    return sorted({candidate for candidate in candidates if candidate.startswith(prefix)})
