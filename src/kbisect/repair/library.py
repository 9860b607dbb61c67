"""The patches in effect: rules, built in or the user's, and the user's diffs."""

import re
import runpy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tree_sitter import Node

from kbisect import source
from kbisect.errors import CannotJudge
from kbisect.model import Candidate, Cause, Frame, Pattern
from kbisect.repair import edits
from kbisect.repair.edits import Edit
from kbisect.repair.problem import Problem
from kbisect.source import Source

RULE_VERSION = 1

_PACKAGE = Path(__file__).parents[1]
BUILT_IN = _PACKAGE / "patches" if (_PACKAGE / "patches").is_dir() else _PACKAGE.parents[1] / "patches"
_DEFAULT_COST = 50
_T = TypeVar("_T")


@dataclass(frozen=True)
class Sighting:
    """An unsafe pattern that a rule sees in source, and how it would mend it."""

    node: Node
    summary: str
    edits: Sequence[Edit] = ()
    cause: Cause = Cause.RACE


@dataclass(frozen=True)
class Rule:
    path: Path
    summary: str
    cost: int
    propose: Callable[[Problem], Iterable[Sequence[Edit]]]
    scan: Callable[[Source, Node], Iterable[Sighting]]

    @property
    def name(self) -> str:
        return self.path.stem.replace("_", "-")


class Library:
    def __init__(self, start: Path, folders: Sequence[Path] = ()) -> None:
        users = list(dict.fromkeys(each.resolve() for each in (start / "patches", *folders) if each.is_dir()))
        files = [path for folder in (BUILT_IN, *users) for path in sorted(folder.iterdir()) if path.is_file()]
        # Projects keep other scripts in ./patches, which must not be run.
        scripts = [
            path
            for path in files
            if path.suffix == ".py"
            and re.search(rb"(from|import) kbisect\b", path.read_bytes().replace(b"\0", b""))
        ]
        self.rules = sorted(
            {rule.name: rule for rule in map(_load, scripts)}.values(), key=lambda rule: rule.cost
        )
        self.diffs = [path for path in files if path.suffix.lower() in (".patch", ".diff")]

    def candidates(self, problem: Problem) -> Iterator[Candidate]:
        hazard = problem.hazard
        for rule in self.rules:
            for proposal in _guarded(
                rule, _mending(rule, hazard.frame) if hazard.kind == "pattern" else rule.propose, problem
            ):
                if files := edits.apply(proposal):
                    yield Candidate(
                        rule.name,
                        hazard.kernel_name,
                        files,
                        None,
                        hazard.cause != Cause.STREAM,
                        rule.summary,
                    )

    def sightings(self, files: Iterable[Path]) -> Iterator[tuple[Pattern, Sighting]]:
        texts = [text for text in map(source.read, files) if text]
        callers_of = source.callers_in(texts)
        for text in texts:
            for function in text.device_functions:
                name = source.declared_name(function)
                lines: set[int] = set()
                for rule in self.rules:
                    for sighting in _guarded(rule, rule.scan, text, function):
                        if (line := source.line_of(sighting.node)) not in lines:
                            lines.update(range(line, sighting.node.end_point[0] + 2))
                            yield (
                                Pattern(
                                    rule.name,
                                    name,
                                    Frame(name, str(text.path), line),
                                    sighting.summary,
                                    callers_of(name),
                                    sighting.cause,
                                ),
                                sighting,
                            )

    def patterns(self, files: Iterable[Path]) -> list[Pattern]:
        return [pattern for pattern, _ in self.sightings(files)]


def _load(path: Path) -> Rule:
    try:
        module = runpy.run_path(str(path))
    except Exception as error:
        raise CannotJudge(f"the rule {path} cannot be loaded: {error}") from None
    if module.get("VERSION", 1) > RULE_VERSION:
        raise CannotJudge(f"the rule {path} is for a newer kbisect")
    if not {"propose", "scan"} & module.keys():
        raise CannotJudge(f"the rule {path} defines neither propose() nor scan()")
    summary = (module["__doc__"] or "").strip().partition("\n")[0]
    return Rule(
        path,
        summary,
        module.get("COST", _DEFAULT_COST),
        module.get("propose", lambda _: ()),
        module.get("scan", lambda *_: ()),
    )


def _guarded(rule: Rule, function: Callable[..., Iterable[_T]], *arguments: object) -> list[_T]:
    try:
        return list(function(*arguments))
    except Exception as error:
        raise CannotJudge(f"the rule {rule.path} failed: {error!r}") from error


def _mending(rule: Rule, frame: Frame | None) -> Callable[[Problem], Iterator[Sequence[Edit]]]:
    def propose(_: Problem) -> Iterator[Sequence[Edit]]:
        text = source.read(frame.file) if frame else None
        if frame and text and (function := text.function_at(frame.line or 0)):
            yield from (
                each.edits for each in rule.scan(text, function) if source.line_of(each.node) == frame.line
            )

    return propose
