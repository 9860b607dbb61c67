"""The GPU shows the failure, the CPU device explains it and screens patches, and the GPU confirms."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from kbisect.devices.gpu import sanitizer
from kbisect.hardware.case import Case
from kbisect.hardware.compose import compose
from kbisect.hardware.leads import Leads
from kbisect.hardware.observe import observe
from kbisect.hardware.rates import until_failure
from kbisect.hardware.search import GpuSearch, Result
from kbisect.model import Cause, Fix, Outcome, Report, Test, Trial
from kbisect.repair.library import Library
from kbisect.search.steps import Step, diff_of, files_of, summaries_of
from kbisect.support.errors import CannotJudge
from kbisect.workbench import Workbench
from kbisect.workspace import outputs

OnCpu = Callable[[Sequence[Test]], tuple[list[Report], list[Step]]]

# A second opinion is not worth the whole of a long --timeout on a test that the GPU ends at once.
_CPU_SECONDS, _CPU_SLOWDOWN = 60, 100


def on_gpu(
    bench: Workbench, library: Library, folder: Path, on_cpu: OnCpu
) -> tuple[list[Report], list[Step]]:
    """The reports, and the steps of their fix."""
    cases = [Case(observe(bench, test), Leads(bench, library)) for test in bench.tests]
    for case in cases:
        _gather_leads(bench, case)
    patterns = library.patterns(bench.texts())
    screened = _second_opinion(bench, [case for case in cases if case.wants_opinion], on_cpu)
    steps = screened
    for case in cases:
        if case.wants_search and bench.can_rebuild:
            case.search = GpuSearch(bench, library, case.leads, case.seen, steps).run(case.hazards)
            steps = case.search.steps if case.is_fixed else steps
    fix = _confirm(bench, cases, steps, screened, folder)
    return [compose(bench, case, fix, patterns, folder) for case in cases], steps if fix else []


def _gather_leads(bench: Workbench, case: Case) -> None:
    if not (capture := case.seen.capture):
        return
    case.suspects = case.leads.suspects(capture)
    is_plain = any(each.cause != Cause.MEMORY for each in capture.trace.faults)
    if case.leads.sanitizer and case.suspects and not is_plain:
        bench.add_lines()
    case.hazards = case.leads.of(case.seen.test, case.suspects, () if is_plain else sanitizer.TOOLS)


def _second_opinion(bench: Workbench, cases: Sequence[Case], on_cpu: OnCpu) -> list[Step]:
    if not cases or not bench.settings.screen:
        return []
    bench.progress.say("Asking the CPU device, which can see hazards.")
    slowest = max(run.seconds for case in cases for run in case.seen.runs)
    timeout = min(bench.settings.timeout, _CPU_SECONDS + round(_CPU_SLOWDOWN * slowest))
    bench.cpu = replace(bench.cpu, rig=replace(bench.cpu.rig, timeout=timeout))
    try:
        reports, steps = on_cpu([case.seen.test for case in cases])
    except CannotJudge as error:
        for case in cases:
            case.why_no_opinion = str(error)
        return []
    for case, report in zip(cases, reports, strict=True):
        if report.diagnosis and report.cause in (Cause.ENVIRONMENT, Cause.UNCHECKED):
            case.why_no_opinion = report.diagnosis.summary
        else:
            case.opinion = report
    return steps


def _confirm(
    bench: Workbench, cases: Sequence[Case], steps: list[Step], screened: list[Step], folder: Path
) -> Fix | None:
    """Every test that should pass has to, with the whole patch."""
    screened_fix = next((case.opinion.fix for case in cases if case.opinion and case.opinion.fix), None)
    outputs.discard(screened_fix.path if screened_fix else folder / "fix.diff")
    if not any(case.is_fixed for case in cases):
        return None
    for case in cases:
        is_retested = case.search and case.search.steps == steps
        is_passing = not case.seen.failure and not case.seen.obstacle
        if (is_passing or case.is_fixed) and not is_retested and (problem := _spoils(bench, case, steps)):
            last = steps[-1].candidate
            for mended in [each for each in cases if each.is_fixed]:
                trials = mended.search.trials if mended.search else []
                broke = Trial(last.patch, last.kernel, Outcome.BROKE, problem, True, "gpu")
                mended.search = Result(steps, trials=[*trials, broke])
            return None
    diff = diff_of(steps, bench.tree, bench.settings.root)
    path = outputs.write(folder / "fix.diff", diff)
    devices = {"cpu": steps == screened, "gpu": any(case.is_proven_on_gpu for case in cases)}
    schedules = screened_fix.schedules if screened_fix and devices["cpu"] else ()
    return Fix(
        path,
        diff,
        tuple(name for name in devices if devices[name]),
        schedules,
        bench.settings.apply,
        summaries_of(steps),
    )


def _spoils(bench: Workbench, case: Case, steps: Sequence[Step]) -> str | None:
    test = case.seen.test
    bench.rebuild(files_of(steps))
    with bench.progress.step(f"Retesting {test.name} on the GPU"):
        retest = until_failure(partial(bench.gpu.repeat, test, case.seen.conditions), bench.settings.runs)
    return f"with the whole patch, {test.name} fails on the GPU" if retest.failure else None
