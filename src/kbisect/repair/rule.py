"""One rule's file: loaded, called, and held to what a rule may return."""

import reprlib
import runpy
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from tree_sitter import Node

from kbisect.code.source import Source
from kbisect.model import Cause, Hazard, Kind
from kbisect.repair.edits import Edit
from kbisect.repair.problem import Problem
from kbisect.support.errors import CannotJudge

RULE_VERSION = 1

_DEFAULT_COST = 50
_DEFAULT_HANDLES = (Cause.RACE, Cause.BARRIER, Cause.STREAM)
_MAX_ANSWERS = 1000  # to one call: a generator may never end


class BrokenRule(CannotJudge):
    """It raised, or gave what no rule may give."""


@dataclass(frozen=True)
class Sighting:
    """An unsafe pattern that a rule sees in source, and how it would mend it."""

    node: Node
    summary: str
    edits: Sequence[Edit] = ()
    cause: Cause = Cause.RACE


class Guess(list[Edit]):
    """Edits that only a failing test can confirm."""


@dataclass(frozen=True)
class Rule:
    path: Path
    summary: str = ""
    cost: float = _DEFAULT_COST
    proposer: Callable[[Problem], Any] | None = None
    scanner: Callable[[Source, Node], Any] | None = None
    handled: frozenset[str] = frozenset()  # causes and kinds

    @property
    def name(self) -> str:
        return self.path.stem.replace("_", "-")

    def handles(self, hazard: Hazard) -> bool:
        """What is no hazard, a rule gets only if it names that kind."""
        return hazard.kind in self.handled or (
            hazard.cause in self.handled and hazard.kind != Kind.WRONG_RESULT
        )

    def propose(self, problem: Problem) -> list[list[Edit]]:
        with self.guarded("failed"):
            return [self._edits(each) for each in self._answers(self.proposer, problem)]

    def scan(self, text: Source, function: Node) -> list[Sighting]:
        with self.guarded("failed"):
            return [self._sighting(each, text) for each in self._answers(self.scanner, text, function)]

    def broken(self, how: str) -> BrokenRule:
        return BrokenRule(f"the rule {self.path} {' '.join(how.split())}")

    @contextmanager
    def guarded(self, words: str) -> Iterator[None]:
        try:
            with redirect_stdout(sys.stderr):  # standard output may be a JSON report
                yield
        except CannotJudge:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f" (line {frame.lineno})" for frame in frames if frame.filename == str(self.path)]
            raise self.broken(f"{words}: {type(error).__name__}: {error}{''.join(lines[-1:])}") from error

    def _answers(self, function: Callable[..., Any] | None, *arguments: object) -> list[object]:
        if (answers := function(*arguments) if function else None) is None:
            return []
        if not isinstance(answers, Iterable):
            raise self.broken(f"returns {reprlib.repr(answers)}, where it should yield its answers")
        return list(islice(answers, _MAX_ANSWERS))

    def _edits(self, answer: object) -> list[Edit]:
        edits = list(answer) if isinstance(answer, Iterable) else None
        if edits is None or not all(isinstance(each, Edit) for each in edits):
            raise self.broken(f"gives {reprlib.repr(answer)}, which is no list of edits")
        for edit in edits:
            if not _is_sound(edit):
                raise self.broken(
                    f"gives an edit that fits no source: {reprlib.repr((edit.start, edit.end, edit.text))}"
                )
        return Guess(edits) if isinstance(answer, Guess) else edits

    def _sighting(self, answer: object, text: Source) -> Sighting:
        match answer:
            case Sighting(node=Node(), summary=str()):
                edits = self._edits(answer.edits)
                if other := {each.source.path for each in edits} - {text.path}:
                    raise self.broken(f"edits {min(other)}, which is outside the file that it scans")
                return replace(answer, edits=edits, cause=Cause(answer.cause))
        raise self.broken(f"gives {reprlib.repr(answer)}, which is no Sighting of a node with a summary")


def _is_sound(edit: object) -> bool:
    match edit:
        case Edit(Source(path=Path(), data=bytes(data)), int(start), int(end), str(text)):
            text.encode(errors="surrogateescape")  # raises here, where the rule is known
            return 0 <= start <= end <= len(data)
    return False


def load_rule(path: Path) -> Rule:
    rule = Rule(path)
    with rule.guarded("cannot be loaded"):
        module = runpy.run_path(str(path))
    version, cost = module.get("VERSION", 1), module.get("COST", _DEFAULT_COST)
    if not isinstance(version, int) or not isinstance(cost, int | float):
        raise rule.broken("needs numbers for VERSION and COST")
    if version > RULE_VERSION:
        raise rule.broken("is for a newer kbisect")
    functions = module.get("propose"), module.get("scan")
    if not any(map(callable, functions)):
        raise rule.broken("defines neither propose() nor scan()")
    handled = module.get("HANDLES", _DEFAULT_HANDLES)
    if not isinstance(handled, tuple | list | set) or not all(each in (*Cause, *Kind) for each in handled):
        raise rule.broken('needs a list of causes and kinds for HANDLES, such as ("race", "out-of-bounds")')
    summary = str(module.get("__doc__") or "").strip().partition("\n")[0]
    return Rule(path, summary, cost, *functions, frozenset(handled))
