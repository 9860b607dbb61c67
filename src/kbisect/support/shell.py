"""Reads lines of shell as the commands that they would run."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

LAUNCHERS = ("ccache", "sccache", "buildcache", "distcc", "icecc")

_OPERATORS = ";&|<>()"
_LEADERS = (*LAUNCHERS, "env", "time", "exec", "if", "then", "else", "do", "{", "!")
_LOOP = re.compile(r"\b(for (\w+) in ([^;$`]*));\s*do\b(.*?)\bdone\b")
_CONSTANT = re.compile(r"""(?:^|;)\s*(\w+)=("[\w ./+-]*"|'[\w ./+-]*'|[\w./+-]*)(?=\s*;)""")
_COMPUTED_JOBS = re.compile(r" (?:-j ?|--jobs=)(?:\$\([^()]*\)|`[^`]*`|\$\{?\w+\}?)")
# A quoted text, an escaped character, or the start of something that only running the line would tell.
_EXPANSION = re.compile(r"""'[^']*'|"(?:\\.|[^"\\$`])*"|\\.|(`|\$[\w({])""")


class Command(NamedTuple):
    directory: Path
    words: tuple[str, ...]
    settings: tuple[str, ...] = ()  # each NAME=value before it
    is_literal: bool = True  # the shell fills in nothing on its line

    @property
    def paths(self) -> set[Path]:
        """What its arguments would name, if they were files."""
        return {Path(os.path.realpath(self.directory / word)) for word in self.words[1:]}


def commands_in(text: str, directory: Path) -> Iterator[Command]:
    """Each line starts in `directory`, as a line of a makefile does."""
    for line in text.replace("\\\n", " ").splitlines():
        line = _LOOP.sub(_unrolled, _with_constants(_COMPUTED_JOBS.sub("", line)))
        yield from _commands_of_line(line, directory)


def variables_of(settings: Iterable[str]) -> dict[str, str]:
    """From words of the form NAME=value."""
    return dict(each.partition("=")[::2] for each in settings)


def _with_constants(line: str) -> str:
    """As in `list='a b'; for each in $list`."""
    for found in _CONSTANT.finditer(line):
        if len(re.findall(rf"\b{found[1]}=|\b(?:for|read) {found[1]}\b", line)) == 1:
            line = _filled_in(line, found[1], found[2].strip("\"'"))
    return line


def _filled_in(text: str, name: str, value: str) -> str:
    return value.join(re.split(rf"\${name}\b|\$\{{{name}\}}", text))


def _unrolled(loop: re.Match[str]) -> str:
    head, name, values, body = loop.groups()
    return ";".join([head, *(_filled_in(body, name, value) for value in values.split())])


def _commands_of_line(line: str, directory: Path) -> Iterator[Command]:
    is_literal = not any(found[1] for found in _EXPANSION.finditer(line))
    outer: list[Path] = []  # of the subshells that are open
    for words, operator in _split(line):
        settings = []
        while words and (re.match(r"\w+=", words[0]) or Path(words[0]).name in _LEADERS):
            settings.append(words.pop(0))
        if words[:1] == ["cd"] and len(words) == 2:
            directory = directory / words[1]
        elif words:
            yield Command(
                directory, tuple(words), tuple(each for each in settings if "=" in each), is_literal
            )
        for sign in operator:
            if sign == "(":
                outer.append(directory)
            elif sign == ")" and outer:
                directory = outer.pop()


def _split(line: str) -> Iterator[tuple[list[str], str]]:
    """Each command's words, and the operator after it. A redirection is a command, `<` or `>`."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=_OPERATORS)
    lexer.whitespace_split = True
    words: list[str] = []
    try:
        for word in lexer:
            if word.strip(_OPERATORS) or not word:
                words.append(word)
            else:
                yield words[:-1] if word[0] == ">" and words[-1:] == ["2"] else words, word
                words = [word[0]] if word[0] in "<>" else []
    except ValueError:
        return  # Not shell: a message with an apostrophe.
    yield words, ""
