"""Files that hold more of a compiler's arguments: @file, and nvcc's --options-file."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

_FLAGS = ("--options-file", "-optf")
_IN_ONE_WORD = re.compile(rf"@(.+)|(?:{'|'.join(_FLAGS)})=(.+)", re.S)
_DEEPEST = 8  # one may name itself


def expanded_arguments(
    words: Sequence[str], directory: Path, texts: Mapping[str, str] | None = None, depth: int = 0
) -> Iterator[str]:
    """`texts` are of those that may be gone by now. One that cannot be read stays as it was given."""
    for given, names in _with_names(words):
        inner = [_words_in(name, directory, texts or {}) for name in names if depth < _DEEPEST]
        if inner and None not in inner:
            for each in inner:
                yield from expanded_arguments(each or (), directory, texts, depth + 1)
        else:
            yield from given


def lacks_response_file(words: Sequence[str], directory: Path) -> bool:
    return any(names for _, names in _with_names(list(expanded_arguments(words, directory))))


def _with_names(words: Sequence[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Each argument, and the files that it names."""
    remaining = iter(words)
    for word in remaining:
        if word in _FLAGS and (value := next(remaining, None)):
            yield [word, value], value.split(",")
        elif found := _IN_ONE_WORD.fullmatch(word):
            yield [word], [found[1]] if found[1] else found[2].split(",")
        else:
            yield [word], []


def _words_in(name: str, directory: Path, texts: Mapping[str, str]) -> list[str] | None:
    with suppress(OSError, ValueError):
        if name in texts:
            return shlex.split(texts[name])
        if (file := directory / name).is_file():
            return shlex.split(os.fsdecode(file.read_bytes()))
    return None
