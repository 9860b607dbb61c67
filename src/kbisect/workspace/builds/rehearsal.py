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

from kbisect.support import tools
from kbisect.support.entries import is_compiled
from kbisect.support.shell import Command, commands_in, variables_of
from kbisect.workspace.builds.recipes import SOURCE_SUFFIXES, is_compiler
from kbisect.workspace.builds.response_files import lacks_response_file

_GUARD = Path(__file__).with_suffix(".sh")
_MAKE = re.compile(r"(.*/)?g?make")
_ENTRY = re.compile(r"^([^\s#][^:\n]*):(.*)\n((?:#.*\n)*)((?:\t.*\n)*)", re.M)
_WRITES_NOTHING = re.compile(r"(\t[ \t@+-]*((touch|:|true)( [^;&|>\n]*)?)?\n)*")
_ONE_COMMAND = re.compile(r"\t[@+ ]*(cd \S+ *(&&|;) *)?((?![({](shell|file) )[^;&|\n])+\n")
_SETS_VARIABLES = ("export", "source", ".", "eval")
_DEEPEST = 8


@dataclass(frozen=True)
class Plan:
    commands: tuple[Command, ...] = ()
    is_whole: bool = False  # otherwise only watching the build shows all that it compiles
    targets: frozenset[Path] = frozenset()  # the files that make has a recipe for
    idle_products: frozenset[Path] = frozenset()  # that it makes only when they are missing
    makefiles: frozenset[Path] = frozenset()


class Make(NamedTuple):
    """One start of make."""

    words: tuple[str, ...]
    directory: Path
    environment: Mapping[str, str]


class _HeldLine(NamedTuple):
    directory: Path
    text: str
    environment: Mapping[str, str]


class _Entry(NamedTuple):
    """A file in make's database."""

    path: Path
    name: str
    prerequisites: str
    remarks: str
    recipe: str

    @property
    def is_idle(self) -> bool:
        """A program or a library that one plain command makes, and only when it is missing."""
        is_plain = re.fullmatch(r"[\w./+-]+", self.name) and _ONE_COMMAND.fullmatch(self.recipe)
        return bool(is_plain and not self.prerequisites.strip() and is_compiled(self.path))


def plan_of(commands: Iterable[Command]) -> Plan:
    known = tuple(commands)
    return Plan(known, not any(map(_hides_compiling, known)))


def _hides_compiling(command: Command) -> bool:
    """Behind the shell's expansions, in a response file that is still to be written, or in a wrapper."""
    program, *arguments = command.words
    if is_compiler(program):
        return not command.is_literal or lacks_response_file(arguments, command.directory)
    return (
        bool({"-c", "-dc"} & set(arguments))
        and "-o" in arguments
        and ".cu" in {Path(each).suffix for each in arguments}
    )


def rehearse(first: Make, seconds: float, edited: Set[Path]) -> Plan:
    """As if these files had just been edited or, if there are none, every source."""
    plans, pending = [], [(first, 0)]
    for make, depth in pending:
        plan, inner = _one_make(make, seconds, edited) if depth <= _DEEPEST else (Plan(), [])
        plans.append(plan)
        pending += [(each, depth + 1) for each in inner if (each, depth + 1) not in pending]
    return Plan(
        tuple(dict.fromkeys(command for plan in plans for command in plan.commands)),
        all(plan.is_whole for plan in plans),
        frozenset().union(*(plan.targets for plan in plans)),
        frozenset().union(*(plan.idle_products for plan in plans)),
        frozenset().union(*(plan.makefiles for plan in plans)),
    )


def database(make: Make, seconds: float) -> str:
    """Its variables and rules, as `make -p` prints them."""
    return _disarmed(make, ["-p"], seconds)[0]


def has_own_rule(make: Make, goal: str, seconds: float) -> bool:
    """Not if make would only guess, by a built-in rule, at a target that the makefile never names."""

    def remarks(*more: str) -> list[str]:
        entries = _ENTRY.findall(database(make._replace(words=(*make.words, *more)), seconds))
        return [remarks for name, _, remarks, _ in entries if name == goal]

    return not any("(built-in)" in each for each in remarks(goal)) or bool(remarks())


def _one_make(make: Make, seconds: float, edited: Set[Path]) -> tuple[Plan, list[Make]]:
    """With those that it would start."""
    known = database(make, seconds) if make.directory.is_dir() else ""
    if not (entered := re.search(r"^CURDIR := (.*)", known, re.M)):
        return Plan(), []  # its folder is still to be made
    folder = Path(entered[1].replace("$$", "$"))
    entries = [_Entry(Path(os.path.realpath(folder / each[0])), *each) for each in _ENTRY.findall(known)]
    existing = [each for each in entries if os.path.isfile(each.path)]
    # make takes a file for edited only by its own spelling of the name.
    options = [
        f"--what-if={each.name}"
        for each in existing
        if (each.path in edited if edited else each.name.endswith(SOURCE_SUFFIXES))
    ]
    if idle := {each.path: each.name for each in existing if each.is_idle and not edited}:
        names = " ".join(idle.values())
        options += [f"--eval={line}" for line in (f"{names}: .due", ".PHONY: .due", ".DEFAULT_GOAL :=")]
    text, held_back = _disarmed(make, options, seconds)
    # The recipe of an included file may be held back without being printed.
    silent = (command for line in held_back for command in commands_in(line.text, line.directory))
    plan, inner = plan_of([*commands_in(text, folder), *silent]), list(map(_makes_in, held_back))
    targets = frozenset(each.path for each in entries if not _WRITES_NOTHING.fullmatch(each.recipe))
    listed = re.search(r"^MAKEFILE_LIST :=(.*)", known, re.M)
    makefiles = frozenset(folder / name for name in (listed[1].split() if listed else ()))
    return (
        Plan(plan.commands, plan.is_whole and None not in inner, targets, frozenset(idle), makefiles),
        [each for makes in inner for each in makes or ()],
    )


def _makes_in(line: _HeldLine) -> list[Make] | None:
    """None if it starts make in a way that only running it would tell."""
    commands = list(commands_in(line.text.replace("\\\n", " ").replace("\n", ";"), line.directory))
    makes = [
        Make(each.words, each.directory, {**line.environment, **variables_of(each.settings)})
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
        yield _HeldLine(Path(directory), line, variables_of(settings))
