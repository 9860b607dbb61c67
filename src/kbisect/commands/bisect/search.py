"""`kbisect bisect`: over commits, or over toolkits."""

import json
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from kbisect.commands.bisect.bumps import describe_bump
from kbisect.commands.bisect.commits import CommitSearch
from kbisect.commands.bisect.follower import Follower
from kbisect.commands.bisect.notebook import Notebook
from kbisect.commands.setup import open_engine, require_a_build
from kbisect.engine.belief import search
from kbisect.engine.core import Engine
from kbisect.engine.interfaces import Artifact
from kbisect.model import Revision, Test, Variant
from kbisect.report.bisection import Bisection
from kbisect.report.progress import Progress
from kbisect.support import cache
from kbisect.support.errors import CannotJudge
from kbisect.support.folders import state_folder
from kbisect.support.settings import Settings
from kbisect.workspace.builds.inputs import Inputs
from kbisect.workspace.builds.versions import compiled_files, inputs
from kbisect.workspace.git.repository import Repository
from kbisect.workspace.git.revisions import InTheWay, Revisions
from kbisect.workspace.lock import locked

_LOOKS_AT_PASSING_END = 2


def bisect_commits(
    test: Test, ends: tuple[str, str], is_mending: bool, settings: Settings, progress: Progress
) -> Bisection:
    """`ends` are the older and the newer revision."""
    repository = Repository(settings.root)
    old, new = _resolved(repository, ends)
    failing, passing = (old, new) if is_mending else (new, old)
    # Before any build, whose products would pass for the user's files.
    with locked(settings.root, progress.say), progress.step("Reading the commits"):
        revisions = Revisions(repository, old, new)
    with open_engine([test], settings, progress) as (engine, builder):
        require_a_build(builder)
        users, notebook = (
            builder.project,
            _open_notebook(engine, test, [old, new, is_mending], revisions.circumstances),
        )
        if repository.is_submodule():  # its files may be included by way of others, which are not seen
            notebook.inputs |= Inputs(opaque_folders=frozenset({"."}))

        def build(commit: str) -> Artifact:
            artifact = engine.build(Variant(Revision(revisions.prepare(commit))))
            notebook.inputs |= inputs(builder.project)
            revisions.check_kept(notebook.inputs)
            return artifact

        follower = Follower(engine, notebook, build, repository.describe)
        try:
            with revisions.explaining():
                if not notebook.target and not follower.take_target(failing):
                    raise CannotJudge(f"{test.name} does not fail at {repository.describe(failing)}")
                _check_passing_end(follower, passing, repository.describe(passing))
            culprit = CommitSearch(revisions, follower, is_mending).run(old, new, settings.confidence)
            revisions.check_kept(notebook.inputs, culprit.candidates)
        except InTheWay:
            notebook.path.unlink(missing_ok=True)
            raise
        finally:
            revisions.clear_products()
        warnings = builder.finish()
    titles = {each: repository.describe(each) for each in culprit.candidates}
    bisection = _concluded(notebook, "commit", is_mending, titles, culprit.confidence, warnings)
    bisection.merges = {each: repository.describe(each) for each in culprit.merges}
    if len(culprit.candidates) == 1 and notebook.target:
        [commit] = culprit.candidates
        hunks = revisions.hunks(commit, notebook.inputs)
        blamed = [each for each in hunks if each.function in notebook.target.functions]
        bisection.hunks, bisection.hunks_are_blamed = blamed or hunks, bool(blamed)
        bisection.notes += [
            describe_bump(each, users, is_mending) for each in revisions.bumps(commit, notebook.inputs)
        ]
    bisection.notes += [*revisions.notes(), *revisions.absences(culprit.candidates)]
    return bisection


def bisect_toolkits(test: Test, homes: Sequence[str], settings: Settings, progress: Progress) -> Bisection:
    """Finds the first that behaves like the last."""
    with open_engine([test], settings, progress) as (engine, builder), closing(builder.toolkits):
        require_a_build(builder)
        files = compiled_files(builder.project) if builder.project.builds else builder.project.sources(None)
        notebook = _open_notebook(engine, test, [*homes, cache.digest(*map(Path.read_bytes, sorted(files)))])
        follower = Follower(
            engine, notebook, lambda home: engine.build(Variant(Revision(toolkit=Path(home)))), str
        )
        if not notebook.target and not any(map(follower.take_target, (homes[-1], homes[0]))):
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
        notes = builder.finish()
    found = {line[place - is_mending] for place in answer.places}
    notes += [
        "Nothing showed nvcc's output, so kbisect could not check that the kernels were compiled "
        f"with {each}."
        for each in sorted(builder.toolkits.unverified)
    ]
    return _concluded(
        notebook,
        "toolkit",
        is_mending,
        {each: each for each in homes if each in found},
        answer.confidence,
        notes,
    )


def _concluded(
    notebook: Notebook,
    subject: str,
    is_mending: bool,
    titles: dict[str, str],
    confidence: float,
    notes: list[str],
) -> Bisection:
    assert notebook.target
    notebook.path.unlink(missing_ok=True)
    return Bisection(
        subject,
        is_mending,
        titles,
        confidence,
        notebook.target.report,
        notebook.evidence,
        notebook.builds,
        notes,
    )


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
    engine: Engine, test: Test, subject: list[Any], checkout: Mapping[str, object] | None = None
) -> Notebook:
    settings, device = engine.settings, engine.device
    question = {
        "subject": subject,
        "test": [*test.launcher, str(test.program), *test.arguments],
        "build": settings.build,
        "device": (device.card or device).name,
        "schedule": [settings.schedule, settings.seed],
        "timeout": settings.timeout,
    }
    path = state_folder(settings.root) / f"bisect-{cache.digest(json.dumps(question))}.json"
    notebook = Notebook.open(path, question | ({"checkout": checkout} if checkout else {}))
    if notebook.target:
        engine.progress.say(f"Going on with an interrupted search, after {notebook.builds} builds.")
    return notebook


def _check_passing_end(follower: Follower, version: str, title: str) -> None:
    evidence = follower.notebook.evidence[version]
    for _ in range(_LOOKS_AT_PASSING_END - evidence.passes):
        if not evidence.failures and not evidence.why_skipped:
            follower.run(version)
    if evidence.failures or evidence.why_skipped:
        follower.notebook.path.unlink(missing_ok=True)
        raise CannotJudge(f"{title} must pass, but {evidence.why_skipped or 'it fails in the same way'}")
