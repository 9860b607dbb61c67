"""Takes the names of the user and of their machine out of a text that is to be posted."""

import getpass
import os
import re
import socket
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

# As whole words, these are more often something else.
_COMMON = re.compile(r"root|user|test|admin|runner|build|main|host|localhost|cuda|gpu|node|data|.{0,2}", re.I)


def anonymous(facts: Any, root: Path) -> Any:
    """Every string in it, however deep."""
    return _mapped(facts, _scrubber(root))


def _scrubber(root: Path) -> Callable[[str], str]:
    host = socket.gethostname()
    names = [(host, "HOST"), (host.partition(".")[0], "HOST")]
    with suppress(KeyError, OSError):  # a container's user may have no name
        names.append((getpass.getuser(), "USER"))
    rules = [
        (rf"{re.escape(str(folder))}(?![\w.-])", stand_in)
        for folder, stand_in in ((root, "."), (Path(os.path.expanduser("~")), "~"))
        if folder != Path("/")
    ]
    rules.append((r"/(home|Users)/[^/\s]+", "~"))
    for name, stand_in in names:
        word = re.escape(name)
        rules.append(
            (
                rf"(?<=@){word}\b|\b{word}(?=@)"
                if _COMMON.fullmatch(name)
                else rf"(?<![^\W_]){word}(?![^\W_])",
                stand_in,
            )
        )

    def scrub(text: str) -> str:
        for pattern, stand_in in rules:
            text = re.sub(pattern, stand_in, text)
        return text

    return scrub


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(each, change) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_mapped(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
