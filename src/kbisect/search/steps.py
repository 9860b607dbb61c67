"""A patch in the making: a sequence of steps, any of which can be taken out again."""

import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kbisect.code.diffs import Files, changes, split_lines, unified_diff
from kbisect.code.editable import unwritable
from kbisect.code.sources import Sources
from kbisect.model import Candidate, Failure, Frame, Hazard
from kbisect.repair.diffs import candidate_from
from kbisect.rig import Run
from kbisect.support import tools
from kbisect.workbench import Workbench
from kbisect.workspace.tree import Tree


@dataclass(frozen=True)
class Step:
    candidate: Candidate
    before: Files  # the files that it changes, as they were
    witness: Run  # a run that showed the need for it
    clears_failure: bool = False


def files_of(steps: Sequence[Step]) -> dict[Path, bytes]:
    return {file: data for step in steps for file, data in step.candidate.files.items()}


def users_candidate(path: Path, steps: Sequence[Step], bench: Workbench) -> Candidate:
    """The user's diff, on top of the steps."""
    start, root = bench.settings.directory, bench.settings.root
    current = files_of(steps)
    sources = Sources(
        root, bench.toolkit, bench.sources(), lambda file: current.get(file) or file.read_bytes()
    )
    candidate = candidate_from(path, start, sources)
    if refusal := next(filter(None, (unwritable(file, root) for file in candidate.files)), None):
        return Candidate(path.name, None, {}, f"{refusal.file.name} {refusal.brief}")
    return candidate


def step_for(candidate: Candidate, steps: Sequence[Step], tree: Tree, witness: Run) -> Step:
    current = files_of(steps)
    return Step(
        candidate,
        {file: current[file] if file in current else tree.original(file) for file in candidate.files},
        witness,
    )


def diff_of(steps: Sequence[Step], tree: Tree, root: Path) -> bytes:
    files = files_of(steps)
    return unified_diff({file: tree.original(file) for file in files}, files, root)


def summaries_of(steps: Sequence[Step]) -> tuple[tuple[str | None, str], ...]:
    return tuple(dict.fromkeys((step.candidate.kernel, step.candidate.summary) for step in steps))


def left_in(kernels: Collection[str | None], hazards: Iterable[Hazard]) -> Hazard | None:
    """One that keeps a patch to these kernels from being a fix."""
    return next((each for each in hazards if each.kernel_name in kernels and each.bars_a_fix), None)


def without(steps: Sequence[Step], index: int) -> list[Step] | None:
    """Nothing if a later step builds on that one."""
    state = {**files_of(steps[:index]), **steps[index].before}
    kept = list(steps[:index])
    for step in steps[index + 1 :]:
        before = {file: state.get(file, data) for file, data in step.before.items()}
        merged = {
            file: _merge(step.before[file], before[file], data) for file, data in step.candidate.files.items()
        }
        if None in merged.values():
            return None
        files = {file: data for file, data in merged.items() if data is not None}
        kept.append(replace(step, before=before, candidate=replace(step.candidate, files=files)))
        state |= files
    return kept


def by_hunk(step: Step) -> Iterator[Step]:
    for file, data in step.candidate.files.items():
        lines, new = split_lines(step.before[file]), split_lines(data)
        hunks = changes(step.before[file], data)
        for _, first, last, new_first, new_last in reversed(hunks):
            before = b"".join(lines)
            lines[first:last] = new[new_first:new_last]
            is_alone = len(hunks) == len(step.candidate.files) == 1
            yield Step(
                replace(step.candidate, files={file: b"".join(lines)}),
                {file: before},
                step.witness,
                step.clears_failure and is_alone,
            )


def _merge(base: bytes, ours: bytes, theirs: bytes) -> bytes | None:
    if base == ours:
        return theirs
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch) / name for name in ("ours", "base", "theirs")]
        for path, data in zip(paths, (ours, base, theirs), strict=True):
            path.write_bytes(data)
        return (
            None if tools.attempt(["git", "merge-file", "-q", *paths]).returncode else paths[0].read_bytes()
        )


def persists(target: Hazard, hazards: Sequence[Hazard], step: Step) -> bool:
    """Is the hazard still there after the step, though its lines have moved?"""
    origins = {file: _origins(step.before[file], data) for file, data in step.candidate.files.items()}

    def came_from(new: Frame, old: Frame) -> bool:
        origin = origins.get(Path(new.file or "").resolve())
        return new.file == old.file and (
            old.line in origin(new.line or 0) if origin else new.line == old.line
        )

    def matches(hazard: Hazard) -> bool:
        if (
            hazard.cause != target.cause and hazard.kind != target.kind
        ) or hazard.kernel_name != target.kernel_name:
            return False
        if hazard.kind.endswith("-order"):
            return {each.launch.name for each in hazard.accesses} == {
                each.launch.name for each in target.accesses
            }
        return len(hazard.accesses) == len(target.accesses) and any(
            all(
                all(map(came_from, new.frames[::-1], old.frames[::-1]))
                for new, old in zip(order, target.accesses, strict=True)
            )
            for order in (hazard.accesses, hazard.accesses[::-1])
        )

    return any(map(matches, hazards))


def _origins(old: bytes, new: bytes) -> Callable[[int], range]:
    hunks = changes(old, new)

    def origin(line: int) -> range:
        shift = 0
        for _, first, last, new_first, new_last in hunks:
            if new_first < line <= new_last:
                return range(first + 1, last + 1)
            shift = last - new_last if new_last < line else shift
        return range(line + shift, line + shift + 1)

    return origin


def edits_check(step: Step, failure: Failure | None) -> bool:
    if (
        not failure
        or not failure.frame
        or (file := Path(failure.frame.file or "").resolve()) not in step.before
    ):
        return False
    return any(
        first < failure.line <= last
        for _, first, last, _, _ in changes(step.before[file], step.candidate.files[file])
    )
