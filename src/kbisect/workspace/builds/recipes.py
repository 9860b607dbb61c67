"""The compiler commands of a build."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kbisect.support.shell import Command, commands_in
from kbisect.workspace.builds.response_files import expanded_arguments

_COMPILER = re.compile(r"(.*-)?(nvcc|g\+\+|gcc|c\+\+|cc|clang\+\+|clang|mpicxx|mpic\+\+)(-[\d.]+)?$")
SOURCE_SUFFIXES = (".cu", ".cc", ".cpp", ".cxx", ".c", ".C")
INPUT_FILES = r"[^-].*\.(cu|cc|cpp|cxx|c|C|o|a|so[\d.]*)"
_OUTPUTS = r"-o|--output-file|-M[FTQ]|--dependency-output"  # each with a value
_LISTS_DEPENDENCIES = r"-MM?D|-MP|--generate-dependencies-with-compile"
_PREPROCESSES = r"-MM?|-E"
COMPILES_ONLY = r"-c|--compile|-dc|--device-c"


@dataclass(frozen=True)
class Recipe:
    directory: Path
    words: tuple[str, ...]
    arguments: tuple[str, ...] = field(default=(), compare=False)  # as given, with response files unread

    @property
    def is_nvcc(self) -> bool:
        return self.words[0].endswith("nvcc")

    @property
    def links(self) -> bool:
        return not self.has(
            rf"{_PREPROCESSES}|{COMPILES_ONLY}|-dlink|--device-link|--?ptx|--?cubin|--?fatbin"
        )

    @cached_property
    def output(self) -> Path | None:
        for flag, value in zip(self.words, self.words[1:], strict=False):
            if flag in ("-o", "--output-file"):
                return self.path(value)
        return self.path("a.out" if self.links else self.sources[0].stem + ".o") if self.sources else None

    @property
    def dependency_file(self) -> Path | None:
        """In which it lists the files that it reads."""
        if named := re.search(r"\0(?:-MF|--dependency-output)[\0=]?([^\0]+)", "\0".join(self.words)):
            return self.path(named[1])
        return self.output.with_suffix(".d") if self.output and self.has(_LISTS_DEPENDENCIES) else None

    @cached_property
    def sources(self) -> list[Path]:
        return [
            self.path(word)
            for word in self.words[1:]
            if word.endswith(SOURCE_SUFFIXES) and not word.startswith("-")
        ]

    @property
    def cuda_sources(self) -> list[Path]:
        if not self.is_nvcc or self.has(_PREPROCESSES):
            return []
        all_cuda = re.search(r" -x[ =]?cu\b", " ".join(self.words))
        return [path for path in self.sources if all_cuda or path.suffix == ".cu"]

    def has(self, flags: str) -> bool:
        return any(map(re.compile(flags).fullmatch, self.words))

    def path(self, word: str) -> Path:
        return Path(os.path.normpath(self.directory / word))

    def without(self, alone: str, with_value: str) -> list[str]:
        """Less its outputs, the words that match `alone`, and the flags that match `with_value`."""
        alone, with_value = f"{_LISTS_DEPENDENCIES}|{alone}", f"{_OUTPUTS}|{with_value}"
        kept, remaining = [], iter(self.words)
        for word in remaining:
            if re.fullmatch(with_value, word):
                next(remaining, None)
            elif not re.fullmatch(f"{alone}|({with_value})=.*", word):
                kept.append(word)
        return kept


def recipes_of(commands: Iterable[Command]) -> list[Recipe]:
    recipes = []
    for command in with_link_scripts(commands):
        directory, words = command.directory, command.words
        if is_compiler(words[0]) and command.is_literal:
            compiler = str(directory / words[0]) if "/" in words[0] else words[0]
            expanded = expanded_arguments(words[1:], directory)
            recipes.append(Recipe(directory, (compiler, *expanded), words[1:]))
    return list(dict.fromkeys(recipes))


def with_link_scripts(commands: Iterable[Command]) -> Iterator[Command]:
    """CMake keeps the commands that link in files of their own."""
    for command in commands:
        directory, words = command.directory, command.words
        if words[1:3] == ("-E", "cmake_link_script") and (script := directory / words[3]).is_file():
            yield from commands_in(script.read_text(errors="surrogateescape"), directory)
        else:
            yield command


def is_compiler(program: str) -> bool:
    return bool(_COMPILER.match(Path(program).name))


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
