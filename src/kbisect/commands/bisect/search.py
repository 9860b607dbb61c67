"""`kbisect bisect`: over commits, or over toolkits."""

import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kbisect.code.hunks import Hunk
from kbisect.commands.bisect.bumps import describe_bump
from kbisect.commands.bisect.commits import CommitSearch
from kbisect.commands.bisect.follower import Follower
from kbisect.commands.bisect.notebook import Notebook
from kbisect.engine.belief import search
from kbisect.model import Test
from kbisect.repair.library import Library
from kbisect.report.progress import Progress
from kbisect.support import cache
from kbisect.support.errors import CannotJudge
from kbisect.support.folders import state_folder
from kbisect.support.settings import Settings
from kbisect.workbench import Workbench
from kbisect.workspace.builds.inputs import Inputs
from kbisect.workspace.builds.toolkits import Toolkits
from kbisect.workspace.builds.versions import Versions, open_versions
from kbisect.workspace.git.repository import Repository
from kbisect.workspace.git.revisions import InTheWay, Revisions
from kbisect.workspace.lock import locked

_LOOKS_AT_PASSING_END = 2


@dataclass
class Bisection:
    subject: str  # commit or toolkit
    is_mending: bool
    candidates: dict[str, str]  # each with its title; several if those between could not be judged
    confidence: float
    notebook: Notebook
    merges: dict[str, str] = field(default_factory=dict)
    hunks: list[Hunk] = field(default_factory=list)
    hunks_are_blamed: bool = False
    notes: list[str] = field(default_factory=list)


def bisect_commits(
    test: Test, ends: tuple[str, str], is_mending: bool, settings: Settings, folder: Path, progress: Progress
) -> Bisection:
    """`ends` are the older and the newer revision."""
    repository = Repository(settings.root)
    old, new = _resolved(repository, ends)
    failing, passing = (old, new) if is_mending else (new, old)
    # Before any build, whose products would pass for the user's files.
    with locked(settings.root, progress.say), progress.step("Reading the commits"):
        revisions = Revisions(repository, old, new)
    with open_versions([test], settings, progress) as versions:
        library = Library(settings.directory, settings.patches)
        notebook = _open_notebook(versions, [old, new, is_mending], revisions.circumstances)
        if repository.is_submodule():  # its files may be included by way of others, which are not seen
            notebook.inputs |= Inputs(opaque_folders=frozenset({"."}))

        def build(commit: str) -> Workbench:
            bench = versions.build(revisions.prepare(commit))
            notebook.inputs |= versions.inputs()
            revisions.check_kept(notebook.inputs)
            return bench

        follower = Follower(notebook, build, repository.describe, progress.say)
        try:
            with revisions.explaining():
                if not notebook.target and not follower.take_target(failing, library, folder):
                    raise CannotJudge(f"{test.name} does not fail at {repository.describe(failing)}")
                _check_passing_end(follower, passing, repository.describe(passing))
            culprit = CommitSearch(revisions, follower, is_mending).run(old, new, settings.confidence)
            revisions.check_kept(notebook.inputs, culprit.candidates)
        except InTheWay:
            notebook.path.unlink(missing_ok=True)
            raise
        finally:
            revisions.clear_products()
        titles = {each: repository.describe(each) for each in culprit.candidates}
        bisection = Bisection(
            "commit",
            is_mending,
            titles,
            culprit.confidence,
            notebook,
            {each: repository.describe(each) for each in culprit.merges},
        )
        bisection.notes += versions.put_back()
    notebook.path.unlink(missing_ok=True)
    if len(culprit.candidates) == 1 and notebook.target:
        [commit] = culprit.candidates
        hunks = revisions.hunks(commit, notebook.inputs)
        blamed = [each for each in hunks if each.function in notebook.target.functions]
        bisection.hunks, bisection.hunks_are_blamed = blamed or hunks, bool(blamed)
        bisection.notes += [
            describe_bump(each, versions.first, is_mending)
            for each in revisions.bumps(commit, notebook.inputs)
        ]
    bisection.notes += revisions.notes()
    bisection.notes += revisions.absences(culprit.candidates)
    return bisection


def bisect_toolkits(
    test: Test, homes: Sequence[str], settings: Settings, folder: Path, progress: Progress
) -> Bisection:
    """Finds the first that behaves like the last."""
    with open_versions([test], settings, progress) as versions, ExitStack() as environment:
        library = Library(settings.directory, settings.patches)
        sources = cache.digest(*(file.read_bytes() for file in sorted(versions.units())))
        notebook, toolkits = _open_notebook(versions, [*homes, sources]), Toolkits(versions, environment)
        follower = Follower(notebook, toolkits.build, str, progress.say)
        if not notebook.target and not any(
            follower.take_target(each, library, folder) for each in (homes[-1], homes[0])
        ):
            raise CannotJudge(f"{test.name} passes with both {homes[0]} and {homes[-1]}")
        is_mending = not notebook.evidence[homes[-1]].failures
        line = homes[::-1] if is_mending else homes
        _check_passing_end(follower, line[0], line[0])
        answer = search(
            lambda: [notebook.evidence[each] for each in line],
            lambda place: follower.run(line[place]),
            settings.confidence,
            follower.patience,
        )
        if answer.places.start == 0:
            raise CannotJudge(f"the test fails in the same way with {line[0]}")
        found = {line[place - is_mending] for place in answer.places}
        bisection = Bisection(
            "toolkit",
            is_mending,
            {each: each for each in homes if each in found},
            answer.confidence,
            notebook,
        )
        environment.close()
        bisection.notes += versions.put_back()
    notebook.path.unlink(missing_ok=True)
    bisection.notes += [
        f"The build hides nvcc's output, so kbisect could not check that it used {each}."
        for each in sorted(toolkits.unverified)
    ]
    return bisection


def _resolved(repository: Repository, ends: tuple[str, str]) -> tuple[str, str]:
    old, new = map(repository.commit, ends)
    if not old or not new:
        raise CannotJudge(f"there is no commit {ends[bool(old)]}")
    if old == new:
        raise CannotJudge("the two ends are the same commit")
    if (base := repository.merge_base(old, new)) == new:
        raise CannotJudge(
            f"{ends[0]} is newer than {ends[1]}. --good and --bad find the commit that broke a test; "
            "--broken and --fixed, the one that mended it."
        )
    if base != old:
        raise CannotJudge(f"{ends[0]} is no ancestor of {ends[1]}. Start from where they part: {base[:9]}")
    return old, new


def _open_notebook(
    versions: Versions, subject: list[Any], checkout: Mapping[str, object] | None = None
) -> Notebook:
    bench = versions.first
    [test], settings = bench.tests, bench.settings
    question = {
        "subject": subject,
        "test": [*test.launcher, str(test.program), *test.arguments],
        "build": settings.build,
        "device": bench.card.name if bench.card else "cpu",
        "schedule": [settings.schedule, settings.seed],
        "timeout": settings.timeout,
    }
    path = state_folder(settings.root) / f"bisect-{cache.digest(json.dumps(question))}.json"
    notebook = Notebook.open(path, question | ({"checkout": checkout} if checkout else {}))
    if notebook.target:
        bench.progress.say(f"Going on with an interrupted search, after {notebook.builds} builds.")
    return notebook


def _check_passing_end(follower: Follower, version: str, title: str) -> None:
    evidence = follower.notebook.evidence[version]
    for _ in range(_LOOKS_AT_PASSING_END - evidence.passes):
        if not evidence.failures and not evidence.why_skipped:
            follower.run(version)
    if evidence.failures or evidence.why_skipped:
        follower.notebook.path.unlink(missing_ok=True)
        raise CannotJudge(f"{title} must pass, but {evidence.why_skipped or 'it fails in the same way'}")
