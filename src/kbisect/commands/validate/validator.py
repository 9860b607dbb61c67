"""Does a change fix the tests? They run before it, with it, and with all of it but its edits to them."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

from kbisect.code import source
from kbisect.code.hunks import Hunk, hunks_of, overlay_of
from kbisect.code.sources import Sources
from kbisect.commands.run import with_patches_saved
from kbisect.commands.setup import open_engine, require_a_build
from kbisect.commands.validate.change import Change
from kbisect.commands.validate.weakening import edits_test, effect_of
from kbisect.engine.compare import (
    Comparison,
    Result,
    Standing,
    State,
    Validation,
    first_standing,
    kernel_key,
    passes,
    seeing,
    standing,
)
from kbisect.engine.core import Engine
from kbisect.engine.interfaces import Progress
from kbisect.engine.investigate import investigate
from kbisect.engine.judge import Judge
from kbisect.engine.minimise import minimise
from kbisect.model import Definition, Patch, Report, Revision, Test, Variant, named
from kbisect.repair.library import Library
from kbisect.report.diagnoses import told
from kbisect.support.entries import read_entry
from kbisect.support.errors import CannotJudge, CannotRun, DoesNotCompile
from kbisect.support.settings import Settings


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
    with open_engine(tests, settings, progress, library) as (engine, builder):
        require_a_build(builder)
        validation = _Validator(engine, change, folder).run(tests, minimizes)
        validation.notes += builder.finish()
    validation.builds = builder.rebuilds.trials
    return validation


class _Validator:
    def __init__(self, engine: Engine, change: Change, folder: Path) -> None:
        self._engine, self._change, self._folder, self._say = engine, change, folder, engine.progress.say
        self._before = {file: read_entry(file) for file in change.overlay}
        self._hunks = tuple(
            hunk for file, new in change.overlay.items() for hunk in hunks_of(file, self._before[file], new)
        )
        self._with = cache(self._variant)
        self._judges: list[Judge] = []

    def run(self, tests: Sequence[Test], minimizes: bool) -> Validation:
        engine, change = self._engine, self._change
        self._say("Before the change:")
        reports = investigate(engine, base := engine.build(Variant()), tests, repairs=False)
        for report in reports:
            if report.diagnosis and report.finding.is_unjudged:
                raise CannotJudge(
                    f"{report.test} cannot judge a change. {' '.join(told(report.diagnosis, report))}"
                )
        self._judges = [Judge(engine, each.finding) for each in reports]
        failures = [each.failure for each in reports if each.failure]
        edits = [each for each in self._hunks if edits_test(each, tests, failures, engine.settings.root)]
        rest = tuple(each for each in self._hunks if each not in edits)
        before = [first_standing(engine, each) for each in reports]
        unedited: Sequence[Standing | None] = [None] * len(reports)
        if edits and failures:
            unedited = (
                self._standings("With the change, but the tests as they were:", rest) if rest else before
            )
        after = self._standings("With the change:", self._hunks)
        comparisons = [
            Comparison(report, old, new, plain, _touched(rest, report, new, base.sources))
            for report, old, new, plain in zip(reports, before, after, unedited, strict=True)
        ]
        effects = [(each, effect_of(each, failures)) for each in edits]
        validation = Validation(change.title, change.commit, comparisons, effects, len(self._hunks))
        if validation.result not in (Result.BREAKS, Result.FIXES):
            validation.fix = self._patch_what_is_left(comparisons, rest)
        is_fixing = validation.result in (Result.FIXES, Result.FIXES_WITH_HAZARDS)
        if minimizes and is_fixing and all(not each or each.state == State.PASSES for each in unedited):
            validation.needed = self._needed(rest)
        elif minimizes:
            validation.notes.append(
                "Nothing was minimized: that needs a change with which the unedited tests go from failing "
                "to passing."
            )
        return validation

    def _variant(self, hunks: tuple[Hunk, ...]) -> Variant:
        return Variant(Revision(overlay_of(hunks, self._before, self._change.overlay)))

    def _standings(self, title: str, hunks: tuple[Hunk, ...]) -> list[Standing]:
        self._say(title)
        first, *others = self._judges
        standings = [standing(first, self._with(hunks))]
        is_unbuilt = standings[0].state == State.UNBUILT
        return standings + [
            standings[0] if is_unbuilt else standing(each, self._with(hunks)) for each in others
        ]

    def _patch_what_is_left(self, comparisons: Sequence[Comparison], rest: tuple[Hunk, ...]) -> Patch | None:
        """With the unedited tests where they build: a shrunken one may not show the hazard."""
        wanted = [
            each
            for each in comparisons
            if any(
                hazard.cause.is_ordering for status in ("left", "added") for hazard in each.hazards[status]
            )
        ]
        if not wanted or not (engine := seeing(self._engine)):
            return None
        self._say("Looking for a patch for the hazards that are left:")
        is_plain = all(each.unedited and each.unedited.state != State.UNBUILT for each in wanted)
        try:
            base = engine.build(self._with(rest if is_plain else self._hunks))
            reports = investigate(engine, base, [each.report.finding.test for each in wanted])
        except CannotJudge as error:
            self._say(f"  stopped: {error}")
            return None
        return next((each.fix for each in with_patches_saved(reports, self._folder) if each.fix), None)

    def _needed(self, hunks: Sequence[Hunk]) -> list[Hunk]:
        """Hunks in device code are tried as edits, which need no rebuild, and first, as the likeliest."""
        self._say("Minimizing:")
        device = [each for each in hunks if each.is_device_code]
        if device and self._suffices(device, as_edits=True):
            needed = minimise(device, lambda subset: self._suffices(subset, as_edits=True))
            if self._suffices(needed):
                return needed
        return minimise(hunks, self._suffices)

    def _suffices(self, hunks: Sequence[Hunk], as_edits: bool = False) -> bool | None:
        variant = self._with(tuple(hunks))
        if as_edits:
            variant = Variant(
                edits={file: entry.data for file, entry in variant.revision.overlay.items() if entry}
            )
        try:
            is_enough = all(passes(judge, variant, whole=not as_edits) for judge in self._judges)
        except (DoesNotCompile, CannotRun):
            self._say(f"  a subset of {len(hunks)} is skipped: it does not build or run")
            return None
        self._say(f"  a subset of {len(hunks)} {'passes' if is_enough else 'fails'}")
        return is_enough


def _touched(
    hunks: Sequence[Hunk], report: Report, after: Standing, sources: Sources
) -> frozenset[str | None]:
    """The kernels that were blamed, that the hunks edit, or that call what they edit."""
    launched = [Definition(name) for name in after.launched if name]
    callers_of = source.callers_in(sources.with_device_code)
    edited = [each for each in hunks if each.is_in_device_function]
    callers = {name for each in edited for name in callers_of(each.function or "")}
    kernels = [kernel for each in edited for kernel in named(launched, each.qualified_name or "")]
    kernels += [each for each in launched if each.name in callers]
    blamed = report.diagnosis.hazards if report.diagnosis and report.failure else ()
    return frozenset(
        [*(each.qualified_name for each in kernels), *(kernel_key(each) for each in blamed if each.kernel)]
    )
