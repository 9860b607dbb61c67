"""Puts one test's findings and trials together into its report."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path

from kbisect.examine import Finding
from kbisect.model import Cause, Diagnosis, Failure, Fix, Pattern, Report, Test, Verdict
from kbisect.report.document import shown
from kbisect.search.steps import Step, diff_of
from kbisect.search.trials import Attempt
from kbisect.workbench import Workbench
from kbisect.workspace import outputs

CANNOT_REBUILD = "No patch was tried, since kbisect found no way to rebuild the test. Give --build COMMAND."


def compose(
    bench: Workbench,
    finding: Finding,
    attempt: Attempt | None,
    fix: Fix | None,
    steps: Sequence[Step],
    patterns: Sequence[Pattern],
    folder: Path,
) -> Report:
    is_fixed = bool(fix and attempt and attempt.is_fixed)
    diagnosis = _with_later(
        finding.diagnosis, attempt, {step.candidate.kernel for step in steps} if is_fixed else set()
    )
    run = finding.decisive
    trace = finding.capture.trace if finding.capture else run.trace
    launches = trace.launches
    reached = {
        launch.name
        for each in (finding, *(attempt.later if attempt else ()))
        for launch in (*launches, *each.decisive.trace.launches)
    }
    return Report(
        test=finding.test.title,
        device="cpu",
        verdict=verdict_of(diagnosis, finding.failure, is_fixed, finding.is_unjudged),
        schedule=run.conditions.schedule,
        seed=run.conditions.seed,
        failure=finding.failure,
        diagnosis=diagnosis,
        hazards=finding.faults
        + tuple(each for each in (diagnosis.hazards if diagnosis else ()) if each.harmless),
        launches=launches,
        launches_dropped=trace.launches_dropped,
        trials=tuple(attempt.trials) if attempt else (),
        later_failures=tuple(each.failure for each in attempt.later if each.failure) if attempt else (),
        untested=unreached(patterns, reached) if launches else (),
        notes=tuple(_notes(bench, finding, attempt, is_fixed, steps, folder)),
        fix=fix if is_fixed else None,
    )


def verdict_of(
    diagnosis: Diagnosis | None, failure: Failure | None, is_fixed: bool, is_unjudged: bool
) -> Verdict:
    if not diagnosis:
        return Verdict.PASSED
    if not failure:
        return Verdict.DIAGNOSED if is_unjudged else Verdict.LATENT
    if is_fixed:
        return Verdict.FIXED
    return Verdict.UNDIAGNOSED if diagnosis.cause == Cause.UNKNOWN else Verdict.DIAGNOSED


def unreached(patterns: Sequence[Pattern], reached: Set[str | None]) -> tuple[Pattern, ...]:
    return tuple(each for each in patterns if not reached & {each.kernel, *each.callers})


def save_partial(bench: Workbench, test: Test, steps: Sequence[Step], folder: Path) -> Path:
    diff = diff_of(steps, bench.tree, bench.settings.root)
    return outputs.write(folder / f"partial-{test.program.name}.diff", diff)


def _with_later(
    diagnosis: Diagnosis | None, attempt: Attempt | None, patched: set[str | None]
) -> Diagnosis | None:
    """Adds the kernels behind later failures. What a confirmed fix changed outranks what it left alone."""
    if not diagnosis or not attempt:
        return diagnosis
    later = [
        suspect
        for each in attempt.later
        if each.diagnosis and each.diagnosis.cause.is_ordering
        for suspect in each.diagnosis.suspects
        if not patched or suspect.kernel.name in patched
    ]
    suspects = {each.kernel.name: each for each in reversed([*diagnosis.suspects, *later])}
    order = list(dict.fromkeys(each.kernel.name for each in [*diagnosis.suspects, *later]))
    ranked = tuple(suspects[name] for name in sorted(order, key=lambda name: name not in patched))
    if ranked and diagnosis.suspects and ranked[0] != diagnosis.suspects[0]:
        diagnosis = replace(
            diagnosis,
            summary=diagnosis.summary.replace(diagnosis.suspects[0].kernel.name, ranked[0].kernel.name),
        )
    return replace(diagnosis, suspects=ranked)


def _notes(
    bench: Workbench,
    finding: Finding,
    attempt: Attempt | None,
    is_fixed: bool,
    steps: Sequence[Step],
    folder: Path,
) -> Iterator[str]:
    if finding.capture and finding.failure:
        if len(finding.runs) > 1:
            yield (
                f"It passes in {finding.runs[0].conditions.schedule} order and fails in "
                f"{finding.decisive.conditions.schedule.partition(':')[0]} order."
            )
        if not finding.capture.conditions.blocking and finding.failure.frame:
            yield "It does not fail with CUDA_LAUNCH_BLOCKING=1."
    if finding.diagnosis and finding.diagnosis.cause.is_ordering and not bench.can_rebuild:
        yield CANNOT_REBUILD
    if not attempt or is_fixed:
        return
    if partial := attempt.passing or (
        attempt.steps if attempt.later and attempt.steps != list(steps) else []
    ):
        path = save_partial(bench, finding.test, partial, folder)
        if attempt.passing:
            yield (
                f"{shown(path)} makes the test pass, but the kernel keeps another hazard, "
                "so it is no proven fix."
            )
            return
        yield f"{shown(path)} clears this failure, but not the one after it."
    if (
        (last := attempt.later[-1] if attempt.later else attempt.dead_end)
        and last.failure
        and last.diagnosis
        and not last.diagnosis.cause.is_ordering
    ):
        yield (
            f"With the hazard patched the test still fails ({last.diagnosis.cause}): {last.diagnosis.summary}"
        )
