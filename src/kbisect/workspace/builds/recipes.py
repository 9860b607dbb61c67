"""The compiler commands of a build."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kbisect.support.shell import Command, commands_in

_COMPILER = re.compile(r"(.*-)?(nvcc|g\+\+|gcc|c\+\+|cc|clang\+\+|clang|mpicxx|mpic\+\+)(-[\d.]+)?$")
SOURCE_SUFFIXES = (".cu", ".cc", ".cpp", ".cxx", ".c", ".C")
INPUT_FILES = r"[^-].*\.(cu|cc|cpp|cxx|c|C|o|a|so[\d.]*)$"
_DEPENDENCY_FLAGS = {
    "-MD": 0,
    "-MMD": 0,
    "-MP": 0,
    "-MF": 1,
    "-MT": 1,
    "-MQ": 1,
    "--generate-dependencies-with-compile": 0,
    "--dependency-output": 1,
}


@dataclass(frozen=True)
class Recipe:
    directory: Path
    words: tuple[str, ...]

    @property
    def is_nvcc(self) -> bool:
        return self.words[0].endswith("nvcc")

    @property
    def links(self) -> bool:
        return not {
            "-c",
            "--compile",
            "-dc",
            "--device-c",
            "-dlink",
            "--device-link",
            "-M",
            "-MM",
            "-E",
            "-ptx",
            "-cubin",
        } & set(self.words)

    @cached_property
    def output(self) -> Path | None:
        for flag, value in zip(self.words, self.words[1:], strict=False):
            if flag in ("-o", "--output-file"):
                return self.path(value)
        return self.path("a.out" if self.links else self.sources[0].stem + ".o") if self.sources else None

    @cached_property
    def sources(self) -> list[Path]:
        return [
            self.path(word)
            for word in self.words[1:]
            if word.endswith(SOURCE_SUFFIXES) and not word.startswith("-")
        ]

    @property
    def cuda_sources(self) -> list[Path]:
        all_cuda = re.search(r" -x[ =]?cu\b", " ".join(self.words))
        return [
            path
            for path in self.sources
            if self.is_nvcc
            and (all_cuda or path.suffix == ".cu")
            and not {"-M", "-MM", "-E"} & set(self.words)
        ]

    def path(self, word: str) -> Path:
        return Path(os.path.normpath(self.directory / word))

    def without(self, flags: dict[str, int], pattern: str = "$^") -> list[str]:
        """The command less its outputs, the flags (each with its number of values) and matching words."""
        flags = {"-o": 1, "--output-file": 1, **_DEPENDENCY_FLAGS, **flags}
        kept, skip = [], 0
        for word in self.words:
            if skip:
                skip -= 1
            elif word in flags:
                skip = flags[word]
            elif word.partition("=")[0] not in flags and not re.match(pattern, word):
                kept.append(word)
        return kept


def recipes_of(commands: Iterable[Command]) -> list[Recipe]:
    recipes = []
    for command in commands:
        directory, words = command.directory, command.words
        if words[1:3] == ("-E", "cmake_link_script") and (script := directory / words[3]).is_file():
            recipes += recipes_of(commands_in(script.read_text(errors="surrogateescape"), directory))
        elif is_compiler(words[0]) and command.is_literal:
            compiler = str(directory / words[0]) if "/" in words[0] else words[0]
            recipes.append(Recipe(directory, (compiler, *_expand_response_files(words[1:], directory))))
    return list(dict.fromkeys(recipes))


def is_compiler(program: str) -> bool:
    return bool(_COMPILER.match(Path(program).name))


def _expand_response_files(words: Sequence[str], directory: Path) -> Iterator[str]:
    remaining = iter(words)
    for word in remaining:
        name = (
            next(remaining, "")
            if word in ("--options-file", "-optf")
            else word[1:]
            if word.startswith("@")
            else None
        )
        if name and (directory / name).is_file():
            yield from shlex.split((directory / name).read_text(errors="surrogateescape"))
        else:
            yield word


def sources_behind(program: str, recipes: Sequence[Recipe]) -> set[Path]:
    """Those that are linked into a program of this name, other than through an archive."""
    makers = {recipe.output: recipe for recipe in recipes}
    pending = [recipe for recipe in recipes if recipe.output and recipe.output.name == program]
    found: set[Path] = set()
    while pending:
        recipe = pending.pop()
        found.update(recipe.sources)
        inputs = {recipe.path(word) for word in recipe.words[1:]} - {recipe.output}
        pending += [makers.pop(path) for path in inputs if path in makers]
    return found


def with_siblings(files: Iterable[Path], recipes: Sequence[Recipe]) -> set[Path]:
    """With the sources that one command compiles beside them: its rule may name only some."""
    wanted = set(files)
    return wanted.union(*(each.sources for each in recipes if wanted.intersection(each.sources)))
