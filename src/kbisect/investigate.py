"""The pipeline: reproduce, capture, blame, try patches, confirm, report."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kbisect.device import Conditions, Trace
from kbisect.examine import Finding, examine, reproduce
from kbisect.hardware.inquiry import on_gpu
from kbisect.model import Cause, Diagnosis, Fix, Outcome, Report, Test, Trial, Verdict
from kbisect.repair.library import Library
from kbisect.report.progress import Progress
from kbisect.rig import Run
from kbisect.search.compose import compose
from kbisect.search.minimise import minimise
from kbisect.search.stage import Stage
from kbisect.search.steps import Step, diff_of, files_of, left_in, summaries_of
from kbisect.search.trials import Attempt, Search
from kbisect.search.untried import with_reasons
from kbisect.support.errors import CannotRun, Obstacle
from kbisect.support.settings import Settings
from kbisect.workbench import Workbench, open_workbench
from kbisect.workspace import outputs
from kbisect.workspace.builds.side_ptx import DoesNotCompile


def investigate(tests: Sequence[Test], settings: Settings, folder: Path, progress: Progress) -> list[Report]:
    """One report for each test. They share one fix, which is written into `folder`."""
    library = Library(settings.directory, settings.patches)
    try:
        with open_workbench(tests, settings, progress) as bench:
            bench.prepare()
            ask_cpu = partial(on_cpu, bench, library, folder)
            reports, steps = on_gpu(bench, library, folder, ask_cpu) if bench.card else ask_cpu(tests)
            warnings = bench.finish(files_of(steps) if settings.apply else None)
            reports = with_reasons(reports, bench)
    except Obstacle as obstacle:
        return [Report(test.title, "gpu", Verdict.DIAGNOSED, diagnosis=obstacle.diagnosis) for test in tests]
    return [
        replace(
            report,
            notes=(*report.notes, *warnings),
            trial_rebuilds=bench.trial_rebuilds,
            other_rebuilds=bench.other_rebuilds,
            screenings=bench.screenings,
        )
        for report in reports
    ]


def on_cpu(
    bench: Workbench, library: Library, folder: Path, tests: Sequence[Test]
) -> tuple[list[Report], list[Step]]:
    """The reports, and the steps of their fix."""
    bench.prepare_cpu_device()
    findings = _examine_all(bench, tests)
    patterns = library.patterns(bench.texts())
    stage = Stage(bench)
    attempts, steps = _repair(bench, library, stage, findings)
    fix = _confirm(bench, stage, findings, attempts, steps, folder) if steps else None
    reports = [
        compose(bench, each, attempt, fix, steps, patterns, folder)
        for each, attempt in zip(findings, attempts, strict=True)
    ]
    return reports, steps if fix else []


def _examine_all(bench: Workbench, tests: Sequence[Test]) -> list[Finding]:
    """One test that cannot run does not cost a suite the answers for the others."""
    findings = []
    for test in tests:
        no_run = Run(test, Conditions(), None, "", Trace())
        try:
            obstacle = None if bench.card else bench.obstacle_to(test)
            findings.append(Finding((no_run,), None, obstacle) if obstacle else examine(bench, test))
        except CannotRun as error:
            if len(tests) == 1:
                raise
            findings.append(Finding((no_run,), None, Diagnosis(Cause.ENVIRONMENT, str(error))))
    return findings


def _repair(
    bench: Workbench, library: Library, stage: Stage, findings: Sequence[Finding]
) -> tuple[list[Attempt | None], list[Step]]:
    """Each test starts from the patch that mended those before it."""
    attempts: list[Attempt | None] = []
    steps: list[Step] = []
    any_fails = any(each.failure for each in findings)
    for finding in findings:
        has_lead = finding.diagnosis and (
            any(each.cause.is_ordering for each in finding.diagnosis.hazards)
            or (finding.failure and library.diffs)
        )
        is_wanted = bench.can_rebuild and has_lead and (finding.failure or not any_fails)
        attempts.append(attempt := Search(bench, library, stage, finding, steps).run() if is_wanted else None)
        if attempt and attempt.is_fixed:
            steps = attempt.steps
    return attempts, steps


def _confirm(
    bench: Workbench,
    stage: Stage,
    findings: Sequence[Finding],
    attempts: Sequence[Attempt | None],
    steps: list[Step],
    folder: Path,
) -> Fix | None:
    """Trims the patch, then has the project's own build make it, and runs every test that should now pass."""
    mended = [
        (each, attempt)
        for each, attempt in zip(findings, attempts, strict=True)
        if attempt and attempt.is_fixed
    ]
    tests = [
        each.test
        for each, attempt in zip(findings, attempts, strict=True)
        if (attempt and attempt.is_fixed) or not (each.failure or each.is_unjudged)
    ]
    must_be_clean = {
        hazard.kernel_name
        for each, _ in mended
        if not each.failure
        for hazard in each.faults
        if hazard.cause.is_ordering
    }
    steps[:] = minimise(bench, stage, steps, tests, must_be_clean)
    kernels = {step.candidate.kernel for step in steps}
    problem: tuple[Outcome, str] | None = None
    try:
        stage.show(steps, rebuild=True)
        runs = [run for test in tests for run in reproduce(bench, test)]
        hazards = [each for run in runs for each in run.trace.faults if each.kernel_name in kernels]
        if failed := next((run for run in runs if run.failed), None):
            problem = Outcome.BROKE, f"with the whole patch built, {failed.test.name} fails"
        elif left := left_in(kernels, hazards):
            problem = Outcome.STILL_HAZARDOUS, f"the tests pass with the whole patch, but: {left.summary}"
    except DoesNotCompile as error:
        problem = Outcome.BUILD_FAILED, str(error)
    for _, attempt in mended:
        last = (
            attempt.trials[-1]
            if attempt.trials
            else Trial(
                steps[-1].candidate.patch,
                steps[-1].candidate.kernel,
                Outcome.FIXED,
                "mended by the patch for another test",
            )
        )
        attempt.trials[-1:] = [
            replace(last, rebuilt=True, outcome=problem[0], detail=problem[1])
            if problem
            else replace(last, rebuilt=True)
        ]
        attempt.is_fixed = not problem
        attempt.passing = steps if problem and problem[0] == Outcome.STILL_HAZARDOUS else attempt.passing
    if problem:
        return None
    diff = diff_of(steps, bench.tree, bench.settings.root)
    path = outputs.write(folder / "fix.diff", diff)
    schedules = tuple(dict.fromkeys(run.conditions.schedule.partition(":")[0] for run in runs))
    return Fix(
        path,
        diff,
        ("cpu",),
        schedules,
        bench.settings.apply,
        summaries_of(steps),
        tuple({each.kernel_name: each for each in hazards}.values()),
    )
