"""Finds the commit at which a failure comes or goes: along first parents, and then inside the merge."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from kbisect.commands.bisect.follower import Follower
from kbisect.engine.belief import Evidence, search
from kbisect.support.errors import CannotJudge
from kbisect.workspace.git.revisions import Revisions


@dataclass(frozen=True)
class Culprit:
    candidates: tuple[str, ...]  # oldest first; several if some could not be judged
    confidence: float
    merges: tuple[str, ...] = ()  # that brought it in, outermost first


class CommitSearch:
    def __init__(self, revisions: Revisions, follower: Follower, is_mending: bool) -> None:
        self._revisions, self._follower, self._is_mending = revisions, follower, is_mending
        self._repository = revisions.repository
        self._entered: set[str] = set()

    def run(self, old: str, new: str, confidence: float) -> Culprit:
        return self._descend([old, *self._repository.descendants(old, new)], 1 - confidence)

    def _descend(self, line: Sequence[str], risk: float) -> Culprit:
        """Half of the risk is kept for what may lie inside a merge."""
        has_merges = bool(self._repository.ask("rev-list", "-1", "--merges", line[-1], f"^{line[0]}"))
        risk /= 1 + has_merges
        found = self._along(line, risk)
        if len(found.candidates) > 1:
            return found
        [commit] = found.candidates
        before = line[line.index(commit) - 1]
        for side in self._sides(before, commit):
            inside = self._descend(side, risk)
            # If the branch is not where it changed, the merge itself is: the two sides clash.
            candidates = tuple(each for each in inside.candidates if not self._contains(before, each))
            if set(candidates) - {commit}:
                return Culprit(candidates, found.confidence * inside.confidence, (commit, *inside.merges))
            found = Culprit(found.candidates, found.confidence * inside.confidence)
        return found

    def _sides(self, before: str, merge: str) -> list[list[str]]:
        """Each merged branch, from the commit at which it forked."""
        if merge in self._entered:
            return []
        self._entered.add(merge)
        branches = [
            self._repository.first_parents(before, parent) for parent in self._repository.parents(merge)
        ]
        return [
            list(dict.fromkeys([before, *self._repository.parents(branch[0])[:1], *branch, merge]))
            for branch in branches
            if branch
        ]

    def _contains(self, tip: str, commit: str) -> bool:
        return not self._repository.first_parents(tip, commit)

    def _along(self, line: Sequence[str], risk: float) -> Culprit:
        follower, evidence, groups = self._follower, self._follower.notebook.evidence, [list(line)]

        def versions() -> list[Evidence]:
            groups[:] = self._groups(line)[:: -1 if self._is_mending else 1]
            return [_together([evidence[each] for each in group if each in evidence]) for group in groups]

        def run(place: int) -> None:
            """The commit that is built already, or else one that has been run before."""
            options = [*(each for each in groups[place] if each in evidence), *groups[place]]
            follower.run(follower.built if follower.built in options else options[0])

        answer = search(versions, run, 1 - risk, follower.patience)
        if answer.places.start == 0:
            end = line[-1] if self._is_mending else line[0]
            raise CannotJudge(
                f"the test fails in the same way at {self._repository.describe(end)}"
                if len(groups) > 1
                else "nothing that the test is built from differs between the two commits"
            )
        # Where the test is mended, the change lies at the start of the passing version.
        commits = {groups[place - self._is_mending][0] for place in answer.places}
        return Culprit(tuple(each for each in line if each in commits), answer.confidence)

    def _groups(self, line: Sequence[str]) -> list[list[str]]:
        """Runs of commits that are one and the same to the test."""
        inputs, groups = self._follower.notebook.inputs, [[line[0]]]
        for parent, commit in pairwise(line):
            if self._revisions.differ(parent, commit, inputs):
                groups.append([])
            groups[-1].append(commit)
        return groups


def _together(parts: Sequence[Evidence]) -> Evidence:
    passes, failures = sum(each.passes for each in parts), sum(each.failures for each in parts)
    why = next((each.why_skipped for each in parts if each.why_skipped), None)
    return Evidence(passes, failures, None if passes or failures else why)
