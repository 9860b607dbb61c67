"""The compiler commands of a build, read from its dry run."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

_COMPILER = re.compile(r"(.*-)?(nvcc|g\+\+|gcc|c\+\+|cc|clang\+\+|clang|mpicxx|mpic\+\+)(-[\d.]+)?$")
_SOURCE_SUFFIXES = (".cu", ".cc", ".cpp", ".cxx", ".c", ".C")
INPUT_FILES = r"[^-].*\.(cu|cc|cpp|cxx|c|C|o|a|so[\d.]*)$"
_DIRECTORY = re.compile(r"\S*make(?:\[\d+\])?: (Entering|Leaving) directory [`'](.*)'")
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
            if word.endswith(_SOURCE_SUFFIXES) and not word.startswith("-")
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


def parse_recipes(dry_run: str, start: Path) -> list[Recipe]:
    recipes = []
    for directory, words in shell_commands(dry_run, start):
        if words[1:3] == ["-E", "cmake_link_script"] and (directory / words[3]).is_file():
            recipes += parse_recipes((directory / words[3]).read_text(errors="surrogateescape"), directory)
        elif _COMPILER.match(Path(words[0]).name):
            compiler = str(directory / words[0]) if "/" in words[0] else words[0]
            recipes.append(Recipe(directory, (compiler, *_expand_response_files(words[1:], directory))))
    return list(dict.fromkeys(recipes))


def shell_commands(dry_run: str, start: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each with the folder that it runs in."""
    directories = [start]
    for line in dry_run.replace("\\\n", " ").splitlines():
        if change := _DIRECTORY.match(line):
            directories = (
                [*directories, Path(change[2])]
                if change[1] == "Entering"
                else directories[:-1] or directories
            )
            continue
        directory = directories[-1]
        for words in _commands(line):
            while words and (
                re.match(r"\w+=", words[0]) or Path(words[0]).name in ("ccache", "sccache", "env", "time")
            ):
                words = words[1:]
            if words[:1] == ["cd"] and len(words) == 2:
                directory = directory / words[1]
            elif words:
                yield directory, words


def _commands(line: str) -> Iterator[list[str]]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|<>")
    lexer.whitespace_split = True
    words: list[str] = []
    try:
        for word in lexer:
            if word.strip(";&|<>") or not word:
                words.append(word)
            else:
                yield words[:-1] if word[0] == ">" and words[-1:] == ["2"] else words
                words = [":"] if word[0] in "<>" else []  # what follows is a file, not a command
    except ValueError:
        return  # Not shell: a message with an apostrophe.
    yield words


def _expand_response_files(words: list[str], directory: Path) -> Iterator[str]:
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
