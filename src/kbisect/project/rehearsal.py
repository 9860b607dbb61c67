"""What make would do after an edit to its sources, learnt without letting it run any recipe.

`make -n` alone is not safe: it runs every line with `$(MAKE)` or `+`, and the recipes of included files. Here
the shell holds those lines back, and each make that they would start is rehearsed in turn. Nothing is forced
with `-B`, since make calls `$(shell ...)` and `$(file ...)` even in a recipe that it only prints.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from kbisect import tools
from kbisect.project.recipes import SOURCE_SUFFIXES, is_compiler
from kbisect.project.shell import Command, commands_in

_GUARD = Path(__file__).with_suffix(".sh")
_MAKE = re.compile(r"(.*/)?g?make")
_ENTRY = re.compile(r"^([^\s#][^:\n]*):.*\n(?:#.*\n)*(\t)?", re.M)  # of the database: a file, and its recipe
_SETS_VARIABLES = ("export", "source", ".", "eval")
_DEEPEST = 8


@dataclass(frozen=True)
class Plan:
    commands: tuple[Command, ...] = ()
    is_whole: bool = False  # otherwise only watching the build shows all that it compiles
    targets: frozenset[Path] = frozenset()  # the files that make has a recipe for


class Make(NamedTuple):
    """One start of make."""

    words: tuple[str, ...]
    directory: Path
    environment: Mapping[str, str]


class _HeldLine(NamedTuple):
    directory: Path
    text: str
    environment: Mapping[str, str]


def plan_of(commands: Iterable[Command], is_whole: bool = True, targets: Iterable[Path] = ()) -> Plan:
    known = tuple(dict.fromkeys(commands))
    is_literal = all(each.is_literal for each in known if is_compiler(each.words[0]))
    return Plan(known, is_whole and is_literal, frozenset(targets))


def rehearse(first: Make, seconds: float, edited: Set[Path]) -> Plan:
    """As if these files had just been edited or, if there are none, every source."""
    commands: list[Command] = []
    targets: set[Path] = set()
    pending, is_whole = [(first, 0)], True
    for make, depth in pending:
        if depth > _DEEPEST or not (found := _after_an_edit(make, seconds, edited)):
            is_whole = False
            continue
        printed, held_back = found
        commands += printed.commands
        targets |= printed.targets
        for line in held_back:
            commands += commands_in(line.text, line.directory)  # that of an included file may not be printed
            is_whole &= (inner := _makes_in(line)) is not None
            pending += [(each, depth + 1) for each in inner or () if (each, depth + 1) not in pending]
    return plan_of(commands, is_whole, targets)


def database(make: Make, seconds: float) -> str:
    """Its variables and rules, as `make -p` prints them."""
    return _disarmed(make, ["-p"], seconds)[0]


def _after_an_edit(make: Make, seconds: float, edited: Set[Path]) -> tuple[Plan, list[_HeldLine]] | None:
    """None if its folder is still to be made."""
    known = database(make, seconds) if make.directory.is_dir() else ""
    if not (entered := re.search(r"^CURDIR := (.*)", known, re.M)):
        return None
    folder = Path(entered[1].replace("$$", "$"))
    entries = [(name, Path(os.path.realpath(folder / name)), tab) for name, tab in _ENTRY.findall(known)]
    # make takes a file for edited only by its own spelling of the name.
    what_ifs = [
        f"--what-if={name}"
        for name, path, _ in entries
        if (path in edited if edited else name.endswith(SOURCE_SUFFIXES)) and os.path.isfile(path)
    ]
    text, held_back = _disarmed(make, what_ifs, seconds)
    return plan_of(commands_in(text, folder), targets=(path for _, path, tab in entries if tab)), held_back


def _makes_in(line: _HeldLine) -> list[Make] | None:
    """None if it starts make in a way that only running it would tell."""
    commands = list(commands_in(line.text.replace("\\\n", " ").replace("\n", ";"), line.directory))
    makes = [
        Make(each.words, each.directory, {**line.environment, **_variables(each.settings)})
        for each in commands
        if _MAKE.fullmatch(each.words[0])
    ]
    if not makes:
        return None if re.search(r"\bg?make\b(?![./-])", line.text) else []
    is_plain = all(each.is_literal and each.words[0] not in _SETS_VARIABLES for each in commands)
    return makes if is_plain else None


def _disarmed(make: Make, options: Sequence[str], seconds: float) -> tuple[str, list[_HeldLine]]:
    """What make prints, and the lines that it would have run all the same."""
    with tempfile.TemporaryDirectory(prefix="kbisect-") as scratch, _GUARD.open() as opened:
        output, notes = Path(scratch, "output"), Path(scratch, "notes")
        notes.touch()
        guard = f"{Path('/proc/self').resolve()}/fd/{opened.fileno()}"  # make would split a path with spaces
        # The first holds against the makefile's `override`, the second against a target's own setting.
        bonds = (f"--eval=%: override .SHELLFLAGS := {guard}", f".SHELLFLAGS={guard}")
        quiet = ("-nk", "-j1", "--no-print-directory")
        words = [word for word in make.words if word != "--"]  # or our options would pass for targets
        # The guard knows a recipe by its output, which therefore must be no pipe.
        tools.attempt(
            ["/bin/sh", "-c", 'exec "$@" >"$0"', output, *words, *quiet, *bonds, *options],
            make.directory,
            env={**make.environment, "KBISECT_HELD_BACK": str(notes)},
            seconds=seconds,
        )
        return os.fsdecode(output.read_bytes()), list(_read_notes(notes))


def _read_notes(notes: Path) -> Iterator[_HeldLine]:
    for note in os.fsdecode(notes.read_bytes()).split("\0\0")[:-1]:
        directory, line, *settings = note.split("\0")
        yield _HeldLine(Path(directory), line, _variables(settings))


def _variables(settings: Iterable[str]) -> dict[str, str]:
    return dict(each.partition("=")[::2] for each in settings)
