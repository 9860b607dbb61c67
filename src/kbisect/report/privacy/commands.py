"""Which words of a command line may be shown. One that is not known to be harmless is withheld."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kbisect.report.privacy.secrets import HIDDEN, is_number, is_opaque, is_secret_name

_HARMLESS = re.compile(
    r"(?i)true|false|on|off|yes|no|none|auto|all|tests?|check|clean|build|install|debug|release|relwithdebinfo"
    r"|cpu|gpu(:\d+)?|native|float|double|half|(b?f|fp|tf|float|u?int)\d\d?|(sm|compute)_\d+a?|c\+\+\d\d|"
)
# These choose among the project's own tests.
_SELECTOR = re.compile(r"--gtest_filter|--(dt-)?(test-case|test-suite|subcase)|--section|-k|-tc|-ts")
_HOST_OPTION = re.compile(r"-H|-w|--?hosts?|--(hostname|server|nodelist)")
_HOST = re.compile(r"([\w.-]+)(:\d+)?")
_OPERATOR = re.compile(r"&&|\|\||[;|&]")
_NAMED = re.compile(r"(-{0,2}[A-Za-z_][\w.-]*(?::[A-Z]+)?=)([^=].*)", re.S)
_OPTION = re.compile(r"--|--[A-Za-z][\w-]*|-[A-Za-z]|-np|-[a-oq-z][a-z_-]*")  # not -pPASSWORD
_WITH_VALUE = re.compile(r"(-[A-Za-z])(.+)", re.S)


class Word(NamedTuple):
    prefix: str  # such as --size=
    value: str
    is_kept: bool
    owner: str = ""  # the option or variable whose value it is

    @property
    def shown(self) -> str:
        return self.prefix + (self.value if self.is_kept else HIDDEN)

    @property
    def is_secret(self) -> bool:
        return not self.is_kept and is_secret_name(self.owner)

    @property
    def hosts(self) -> list[str]:
        if self.is_kept or not _HOST_OPTION.fullmatch(self.owner):
            return []
        return [found[1] for each in self.value.split(",") if (found := _HOST.fullmatch(each))]


def split(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return line.split()


def sifted(words: Sequence[str], directory: Path, has_program: bool = False) -> Iterator[Word]:
    """With `has_program`, they are a whole command, or several that the shell joins."""
    option, wants_program = "", has_program
    for word in words:
        owner, option = option, ""
        if has_program and _OPERATOR.fullmatch(word):
            wants_program = True
            yield Word("", word, True)
        elif is_secret_name(owner) and not word.startswith("--"):
            yield _value("", word, owner, directory)
        elif named := _NAMED.fullmatch(word):
            yield _value(named[1], named[2], named[1][:-1], directory)
        elif _OPTION.fullmatch(word):
            option, wants_program = word, False
            yield Word("", word, True)
        elif joined := _WITH_VALUE.fullmatch(word):
            yield _value(joined[1], joined[2], joined[1], directory)
        elif wants_program and re.fullmatch(r"[\w./+-]+", word):
            wants_program = False
            yield Word("", word, True)
        else:
            yield _value("", word, owner, directory)


def _value(prefix: str, value: str, owner: str, directory: Path) -> Word:
    if is_secret_name(owner):
        # --key-bits 128 and --pass 2 are no secrets.
        is_kept = is_number(value) and len(value) < 4
    elif _SELECTOR.fullmatch(owner):
        is_kept = not is_opaque(value) or owner.startswith("--")
    else:
        is_kept = is_number(value) or bool(_HARMLESS.fullmatch(value)) or _is_path(value, directory)
    return Word(prefix, value, is_kept, owner)


def _is_path(value: str, directory: Path) -> bool:
    """Of a file, or of one that is yet to be made."""
    path = directory / os.path.expanduser(value)
    is_new = re.fullmatch(r"[\w.~/-]+/[\w.-]+", value) and os.path.isdir(path.parent)
    return bool(is_new) or os.path.lexists(path)
