"""Does a change fix the tests? They run before it, with it, and with all of it but its edits to them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from kbisect.blame.unchecked import why_unchecked
from kbisect.code import source
from kbisect.code.hunks import Hunk, hunks_of, overlay_of
from kbisect.commands.validate.change import Change
from kbisect.commands.validate.weakening import edits_test, effect_of
from kbisect.history.baseline import Baseline, Standing, State, compare, run_as_baseline, take_baseline
from kbisect.history.minimize import minimize
from kbisect.investigate import on_cpu
from kbisect.model import Fix, Hazard, Test
from kbisect.repair.library import Library
from kbisect.report.progress import Progress
from kbisect.support.entries import read_entry
from kbisect.support.errors import CannotJudge, CannotRun
from kbisect.support.settings import Settings
from kbisect.support.tools import first_error
from kbisect.workbench import Workbench
from kbisect.workspace.builds.side_ptx import DoesNotCompile
from kbisect.workspace.builds.versions import Versions, open_versions
from kbisect.workspace.tree import Overlay


class Result(StrEnum):
    """The worst first."""

    BREAKS = "breaks"
    DOES_NOT_FIX = "does-not-fix"
    ONLY_CHANGES_THE_TEST = "only-changes-the-test"
    FIXES_WITH_HAZARDS = "fixes-with-hazards"
    FIXES = "fixes"
    NOTHING_TO_FIX = "nothing-to-fix"


@dataclass(frozen=True)
class Comparison:
    baseline: Baseline
    after: Standing
    unedited: Standing | None  # with the rest of the change, if it edits the tests
    touched: frozenset[str]  # the kernels that it changes, or that were blamed

    @property
    def hazards(self) -> dict[str, list[Hazard]]:
        """One for each kernel and cause. A kernel that did not run before, or after, proves nothing."""
        before, standings = self.baseline.standing, [self.after, *filter(None, [self.unedited])]
        old = {(each.cause, each.kernel_name): each for each in reversed(before.hazards)}
        new = {
            (each.cause, each.kernel_name): each
            for standing in standings
            for each in reversed(standing.hazards)
        }
        launched = frozenset().union(*(each.launched for each in standings))
        is_added = {key: key not in old and (key[1] in before.launched or not before.failure) for key in new}
        return {
            "removed": [
                old[key]
                for key in old
                if key not in new and (key[1] in launched or (launched and not self.after.failure))
            ],
            "left": [new[key] for key in new if not is_added[key]],
            "added": [new[key] for key in new if is_added[key]],
        }

    @property
    def result(self) -> Result:
        before, after = self.baseline.standing.state, self.after.state
        if after == State.UNBUILT or (before == State.PASSES and after != State.PASSES):
            return Result.BREAKS
        if after == State.FAILS:
            return Result.DOES_NOT_FIX
        if before == State.PASSES:
            return Result.NOTHING_TO_FIX
        if after == State.UNCHECKED or (self.unedited and self.unedited.state == State.FAILS):
            return Result.ONLY_CHANGES_THE_TEST
        hazards = self.hazards
        is_fragile = self.after.fails_under or (self.unedited and self.unedited.fails_under)
        if (
            is_fragile
            or hazards["added"]
            or any(each.kernel_name in self.touched for each in hazards["left"])
        ):
            return Result.FIXES_WITH_HAZARDS
        return Result.FIXES


@dataclass
class Validation:
    change: Change
    comparisons: list[Comparison]
    test_edits: list[tuple[Hunk, str]]  # each with what it does
    hunk_count: int
    fix: Fix | None = None  # for the hazards that are left, on top of the change
    needed: list[Hunk] | None = None
    builds: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def result(self) -> Result:
        return min((each.result for each in self.comparisons), key=list(Result).index)


def validate(
    change: Change,
    tests: Sequence[Test],
    settings: Settings,
    folder: Path,
    progress: Progress,
    minimizes: bool,
) -> Validation:
    # The rules are loaded before the change is laid, and no diff is read after: it may bring its own.
    library = Library(settings.directory, settings.patches)
    library.diffs = []
    with open_versions(tests, replace(settings, apply=False), progress) as versions:
        validation = _Validator(versions, library, change, folder).run(minimizes)
        validation.notes += versions.put_back()
    validation.builds = versions.builds
    return validation


class _Validator:
    def __init__(self, versions: Versions, library: Library, change: Change, folder: Path) -> None:
        self._versions, self._library, self._change, self._folder = versions, library, change, folder
        self._say = versions.first.progress.say
        self._before: Overlay = {file: read_entry(file) for file in change.overlay}
        self._hunks = [
            hunk
            for file, entry in change.overlay.items()
            for hunk in hunks_of(file, self._before[file], entry)
        ]
        self._baselines: list[Baseline] = []
        self._screening: Workbench | None = None

    def run(self, minimizes: bool) -> Validation:
        self._say("Before the change:")
        bench = self._versions.build({})
        self._baselines = [take_baseline(bench, self._library, test, self._folder) for test in bench.tests]
        for report in (each.report for each in self._baselines if each.standing.state == State.UNCHECKED):
            raise CannotJudge(
                f"{report.test} cannot judge a change. {report.diagnosis and report.diagnosis.summary}"
            )
        failures = [each.report.failure for each in self._baselines if each.report.failure]
        edits = [each for each in self._hunks if edits_test(each, bench.tests, failures, bench.settings.root)]
        rest = [each for each in self._hunks if each not in edits]
        callers_of = source.callers_in(filter(None, map(source.read, bench.cuda_sources())))
        touched = {
            name
            for each in rest
            if each.function and each.is_in_device_function
            for name in (each.function, *callers_of(each.function))
        }

        unedited: Sequence[Standing | None] = [None] * len(self._baselines)
        if edits and failures:
            unedited = (
                self._standings("With the change, but the tests as they were:", rest)
                if rest
                else [each.standing for each in self._baselines]
            )
        after = self._standings("With the change:", self._hunks)
        comparisons = [
            Comparison(baseline, now, plain, frozenset(touched | _blamed(baseline)))
            for baseline, now, plain in zip(self._baselines, after, unedited, strict=True)
        ]
        validation = Validation(
            self._change, comparisons, [(each, effect_of(each, failures)) for each in edits], len(self._hunks)
        )
        if validation.result not in (Result.BREAKS, Result.FIXES):
            validation.fix = self._patch_what_is_left(comparisons, rest)
        if (
            minimizes
            and validation.result in (Result.FIXES, Result.FIXES_WITH_HAZARDS)
            and all(not each or each.state == State.PASSES for each in unedited)
        ):
            validation.needed = self._needed(rest)
        elif minimizes:
            validation.notes.append(
                "Nothing was minimized: that needs a change with which the unedited tests go from failing "
                "to passing."
            )
        return validation

    def _build(self, hunks: Sequence[Hunk]) -> Workbench:
        self._screening = None
        return self._versions.build(overlay_of(hunks, self._before, self._change.overlay))

    def _standings(self, title: str, hunks: Sequence[Hunk]) -> list[Standing]:
        self._say(title)
        try:
            bench = self._build(hunks)
        except DoesNotCompile as error:
            return [Standing(State.UNBUILT, f"({first_error(str(error))})")] * len(self._baselines)
        return [compare(bench, each) for each in self._baselines]

    def _patch_what_is_left(self, comparisons: Sequence[Comparison], rest: Sequence[Hunk]) -> Fix | None:
        """With the unedited tests where they build: a shrunken one may not show the hazard."""
        wanted = [
            each
            for each in comparisons
            if any(
                hazard.cause.is_ordering for status in ("left", "added") for hazard in each.hazards[status]
            )
        ]
        if not wanted:
            return None
        self._say("Looking for a patch for the hazards that are left:")
        try:
            is_plain = all(each.unedited and each.unedited.state != State.UNBUILT for each in wanted)
            bench = self._build(rest) if is_plain else self._versions.bench
            reports, _ = on_cpu(bench, self._library, self._folder, [each.baseline.test for each in wanted])
            return next((report.fix for report in reports if report.fix), None)
        except CannotJudge as error:
            self._say(f"  stopped: {error}")
        return None

    def _needed(self, hunks: Sequence[Hunk]) -> list[Hunk]:
        """Hunks in device code are tried by their PTX alone, and first, since they are the likeliest."""
        self._say("Minimizing:")
        device = [each for each in hunks if each.is_device_code]
        if device and self._suffices(device):
            needed = minimize(device, self._suffices)
            if self._suffices(needed, may_screen=False):
                return needed
        return minimize(hunks, lambda subset: self._suffices(subset, may_screen=False))

    def _suffices(self, hunks: Sequence[Hunk], may_screen: bool = True) -> bool:
        try:
            if may_screen and not self._screening and not self._versions.first.card:
                self._screening = self._build([])
            if may_screen and (bench := self._screening) and bench.can_screen:
                overlay = overlay_of(hunks, self._before, self._change.overlay)
                bench.screen({file: entry.data for file, entry in overlay.items() if entry})
            else:
                bench = self._build(hunks)
            runs = (run_as_baseline(bench, each)[0] for each in self._baselines)
            verdict = "fails" if any(run and (run.failed or why_unchecked(run)) for run in runs) else "passes"
        except (DoesNotCompile, CannotRun):
            verdict = "is skipped: it does not build or run"
        self._say(f"  a subset of {len(hunks)} {verdict}")
        return verdict == "passes"


def _blamed(baseline: Baseline) -> set[str]:
    diagnosis = baseline.report.diagnosis
    return (
        {each.kernel_name for each in diagnosis.hazards if each.kernel_name}
        if diagnosis and baseline.report.failure
        else set()
    )
