"""The patches in effect: rules, built in or the user's, and the user's diffs."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kbisect.code import source
from kbisect.code.editable import out_of_bounds
from kbisect.model import DIFF_SUFFIXES, Candidate, Cause, Frame, Hazard, Pattern, Refusal
from kbisect.repair import edits
from kbisect.repair.edits import Edit
from kbisect.repair.problem import Problem
from kbisect.repair.rule import Rule, Sighting, load_rule
from kbisect.support.folders import project_root

__all__ = ["BUILT_IN", "Library", "Sighting", "mend_within"]

_PACKAGE = Path(__file__).parents[1]
BUILT_IN = _PACKAGE / "patches" if (_PACKAGE / "patches").is_dir() else _PACKAGE.parents[1] / "patches"


class Library:
    def __init__(self, start: Path, folders: Sequence[Path] = ()) -> None:
        self._start = start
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
            {rule.name: rule for rule in map(load_rule, scripts)}.values(), key=lambda rule: rule.cost
        )
        self.diffs = [path for path in files if path.suffix.lower() in DIFF_SUFFIXES]

    def candidates(self, problem: Problem) -> Iterator[Candidate]:
        hazard = problem.hazard
        for rule in self.rules:
            for proposal in (
                _mending(rule, hazard.frame) if hazard.kind == "pattern" else rule.propose(problem)
            ):
                is_allowed = all(self._allows(rule, edit, problem) for edit in proposal)
                if is_allowed and (files := edits.apply(proposal)):
                    yield Candidate(
                        rule.name,
                        hazard.kernel_name,
                        files,
                        None,
                        hazard.cause != Cause.STREAM,
                        rule.summary,
                    )

    def _allows(self, rule: Rule, edit: Edit, problem: Problem) -> bool:
        """A hazard can lead a sound rule to a file that is not the user's. Anywhere else, it is broken."""
        path = edit.source.path.resolve()
        is_inside = not out_of_bounds(path, project_root(self._start))
        if not (
            is_inside or rule.path.parent == BUILT_IN or edit.source.macro or _leads_to(problem.hazard, path)
        ):
            raise rule.broken(f"edits {path}, which is outside the project's sources")
        return problem.may_edit(str(edit.source.path))

    def sightings(self, files: Iterable[Path]) -> Iterator[tuple[Pattern, Sighting]]:
        texts = [text for text in map(source.read, files) if text]
        callers_of = source.callers_in(texts)
        for text in texts:
            for function in text.device_functions:
                name = source.declared_name(function)
                lines: set[int] = set()
                for rule in self.rules:
                    for sighting in rule.scan(text, function):
                        if (line := source.line_of(sighting.node)) not in lines:
                            lines.update(range(line, sighting.node.end_point[0] + 2))
                            frame, callers = Frame(name, str(text.path), line), callers_of(name)
                            yield (
                                Pattern(rule.name, name, frame, sighting.summary, callers, sighting.cause),
                                sighting,
                            )

    def patterns(self, files: Iterable[Path]) -> list[Pattern]:
        return [pattern for pattern, _ in self.sightings(files)]


def mend_within(root: Path, sightings: Iterable[Sighting]) -> tuple[dict[Path, bytes], list[Refusal]]:
    """The mended files, and those that are left out because no patch may reach them."""
    wanted = [edit for sighting in sightings for edit in sighting.edits]
    refusals = {edit.source.path: out_of_bounds(edit.source.path, root) for edit in wanted}
    allowed = (edit for edit in wanted if not refusals[edit.source.path])
    return edits.apply(allowed), [each for each in refusals.values() if each]


def _leads_to(hazard: Hazard, path: Path) -> bool:
    stacks = (stack for access in hazard.accesses for stack in (access.frames, access.launch.stack()))
    frames = (hazard.frame, *hazard.host_stack, *(frame for stack in stacks for frame in stack))
    return any(frame and frame.file and os.path.realpath(frame.file) == str(path) for frame in frames)


def _mending(rule: Rule, frame: Frame | None) -> list[Sequence[Edit]]:
    text = source.read(frame.file) if frame else None
    if not (frame and text and (function := text.function_at(frame.line or 0))):
        return []
    return [each.edits for each in rule.scan(text, function) if source.line_of(each.node) == frame.line]
