"""Puts the facts from the GPU, compute-sanitizer, the source and the CPU device into one report."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from kbisect.blame.dataflow import in_failing_function
from kbisect.blame.suspects import suspects_of
from kbisect.commands.doctor.architecture import gencode_advice
from kbisect.hardware.case import Case
from kbisect.hardware.rates import rarest_ruled_out, tally
from kbisect.model import Cause, Diagnosis, Fix, Hazard, Pattern, Rates, Report, Suspect
from kbisect.report.document import shown
from kbisect.search.compose import CANNOT_REBUILD, save_partial, unreached, verdict_of
from kbisect.workbench import Workbench

_WITNESSES = {"cpu": "CPU device", "gpu": "GPU", "compute-sanitizer": "compute-sanitizer", "source": "source"}
_FAULTS = {
    Cause.ARCH: ("{kernel} has no code for this GPU.", ""),
    Cause.ENVIRONMENT: (
        "The driver cannot compile {kernel}.",
        "Update it, or build machine code for this card.",
    ),
    Cause.OOM: ("The GPU has no memory left to launch {kernel}.", "nvidia-smi lists what holds it."),
    Cause.LAUNCH: (
        "{kernel} never ran: CUDA refuses its launch.",
        "Change the launch. The kernel's code is not at fault.",
    ),
    Cause.MEMORY: (
        "{kernel} reaches outside the memory that it was given.",
        "Check its indices, and the sizes that were allocated.",
    ),
    Cause.LOGIC: ("{kernel} fails a check of its own.", "See why the data breaks that check."),
    Cause.HANG: ("{kernel} does not end.", "If it is only slow, raise --timeout."),
}


def compose(
    bench: Workbench, case: Case, fix: Fix | None, patterns: Sequence[Pattern], folder: Path
) -> Report:
    assert bench.card
    seen, search, opinion = case.seen, case.search, case.opinion
    fix = fix if case.is_fixed else None
    diagnosis = seen.obstacle or (_of_failure(bench, case, bool(fix)) if seen.failure else _latent(case))
    traces = ([seen.capture.trace] if seen.capture else []) + [run.trace for run in seen.runs]
    retests = [search.passed] if search and search.passed else []
    reached = {launch.name for trace in traces for launch in trace.launches} | {
        kernel for kernel, _ in (fix.summaries if fix else ())
    }
    return Report(
        test=seen.test.title,
        device="gpu",
        card=bench.card.name,
        verdict=verdict_of(diagnosis, seen.failure, bool(fix), bool(seen.obstacle)),
        failure=seen.failure,
        diagnosis=diagnosis,
        hazards=(*case.launch_errors, *(opinion.hazards if opinion else ()), *case.hazards),
        launches=traces[0].launches if traces else (),
        launches_dropped=traces[0].launches_dropped if traces else 0,
        trials=(*(opinion.trials if opinion else ()), *(search.trials if search else ())),
        later_failures=tuple(search.later) if search else (),
        untested=unreached(patterns, reached) if reached else (),
        notes=tuple(_notes(bench, case, fix, folder)),
        fix=fix,
        rates=Rates(
            tally(seen.runs),
            retests[0].tally if retests else None,
            bench.settings.confidence if case.is_proven_on_gpu else None,
        )
        if seen.runs
        else None,
    )


def _of_failure(bench: Workbench, case: Case, is_fixed: bool) -> Diagnosis:
    if case.search and case.search.obstacle:
        killed = case.search.obstacle
        return replace(
            killed, summary=f"{killed.summary} This was during a retest, so that patch is not judged."
        )
    if (explanation := case.explanation) and (is_fixed or not case.search):
        return _corroborated(case, explanation)
    if is_fixed and (mended := _mended(case)):
        summary = f"{mended[0].kernel_name} lacks synchronisation: with it added, the test stops failing."
        return Diagnosis(mended[0].cause, summary, "", _suspects(case, mended), tuple(mended))
    return _fault(bench, case) or _by_blocking(case) or _unknown(case, is_fixed)


def _corroborated(case: Case, diagnosis: Diagnosis) -> Diagnosis:
    def with_witnesses(suspect: Suspect) -> Suspect:
        others = [
            each
            for each in (*case.launch_errors, *case.hazards)
            if each.kernel_name == suspect.kernel.name and each.kind != "pattern"
        ]
        return replace(
            suspect, evidence=(*(f"CPU device: {each}" for each in suspect.evidence), *map(_told, others[:1]))
        )

    return replace(diagnosis, suspects=tuple(map(with_witnesses, diagnosis.suspects)))


def _mended(case: Case) -> list[Hazard]:
    """The hazards behind the patch, those nearest to the failure first."""
    assert case.search
    patched = {step.candidate.kernel for step in case.search.steps}
    known = (*case.search.mended, *(case.opinion.hazards if case.opinion else ()), *case.hazards)
    order = {launch.name: number for number, launch in enumerate(case.suspects)}
    mended = [
        each for each in known if each.kernel and each.kernel_name in patched and each.cause.is_ordering
    ]
    return sorted(mended, key=lambda each: order.get(each.kernel_name or "", len(order)))


def _fault(bench: Workbench, case: Case) -> Diagnosis | None:
    """What the GPU or memcheck saw go wrong. A race that a tool reports is no proof that it matters."""
    assert bench.card and case.seen.capture and case.seen.failure
    near = {each.name for each in in_failing_function(case.seen.capture.trace.launches, case.seen.failure)}
    faults = [
        *(each for each in case.hazards if each.cause == Cause.MEMORY and each.kernel_name in near),
        *(each for each in case.launch_errors if each.cause != Cause.LAUNCH or each.kernel_name in near),
    ]
    if not faults:
        return (
            Diagnosis(
                Cause.HANG,
                "The host code is stuck. No kernel launch is in progress.",
                "See what should end the wait.",
            )
            if case.seen.failure.kind == "hang"
            else None
        )
    cause = faults[0].cause
    summary, advice = _FAULTS[cause]
    return Diagnosis(
        cause,
        summary.format(kernel=faults[0].kernel_name),
        advice or gencode_advice(bench.card.architecture),
        _suspects(case, faults),
        tuple(faults),
    )


def _by_blocking(case: Case) -> Diagnosis | None:
    if not case.seen.otherwise or case.seen.conditions.blocking:
        return None
    return Diagnosis(
        Cause.STREAM,
        "The test fails only when launches may overlap with what follows them, "
        "which points to a missing wait between two streams, or between a stream and the host.",
        "Look at what uses each kernel's output next.",
    )


def _unknown(case: Case, is_fixed: bool) -> Diagnosis:
    leads = [*case.hazards, *(case.opinion.hazards if case.opinion else ())]
    if is_fixed:
        return Diagnosis(Cause.UNKNOWN, "Your patch stops the failure. kbisect could not tell its cause.")
    summary = (
        "The GPU shows the failure but not its cause."
        + " These kernels have hazards, but nothing shows that the failure depends on them." * bool(leads)
    )
    is_asked = case.opinion or case.why_no_opinion
    advice = (
        "Put a patch of your own in ./patches to have it tried."
        if is_asked
        else "Without --no-screen, the CPU device looks for the cause."
    )
    return Diagnosis(Cause.UNKNOWN, summary, advice, _suspects(case, leads))


def _latent(case: Case) -> Diagnosis | None:
    opinion = case.opinion
    if not opinion or not opinion.diagnosis or not (hazards := opinion.diagnosis.hazards or opinion.hazards):
        return None
    summary = (
        f"The test passes on this GPU, but {hazards[0].kernel_name or 'a copy'} has a hazard that another "
        "GPU, compiler or input can bring out."
    )
    return Diagnosis(
        hazards[0].cause, summary, opinion.diagnosis.advice, _suspects(case, hazards), tuple(hazards)
    )


def _told(hazard: Hazard) -> str:
    return f"{_WITNESSES[hazard.seen_by]}: {hazard.summary}"


def _suspects(case: Case, hazards: Sequence[Hazard]) -> tuple[Suspect, ...]:
    placed = {each.name: each.kernel for each in case.suspects}
    suspects = suspects_of([replace(each, summary=_told(each)) for each in hazards])
    return tuple(
        each if each.kernel.file else replace(each, kernel=placed.get(each.kernel.name) or each.kernel)
        for each in suspects
    )


def _notes(bench: Workbench, case: Case, fix: Fix | None, folder: Path) -> Iterator[str]:
    seen, search, opinion, settings = case.seen, case.search, case.opinion, bench.settings
    if seen.obstacle:
        return
    if not seen.failure:
        rate = rarest_ruled_out(len(seen.runs), settings.confidence)
        yield (
            f"{len(seen.runs)} runs can miss a failure that comes less often than {rate:.0%} of the time. "
            "--runs makes more."
        )
    elif not seen.failure.frame:
        yield "gdb did not catch the failure at a line of the test."
    if seen.otherwise:
        yield (
            f"{'Without' if seen.conditions.blocking else 'With'} CUDA_LAUNCH_BLOCKING=1 it failed in "
            f"{seen.otherwise} runs."
        )
    if seen.runs and not seen.runs[0].trace.is_complete:
        yield "No launch could be recorded. If the test is stripped, link it with -cudart shared."
    if case.why_no_opinion:
        yield f"The CPU device gave no opinion: {case.why_no_opinion}"
    elif opinion and opinion.failure and not case.explanation:
        yield (
            "On the CPU device the test "
            f"fails{f' at {opinion.failure.frame.place}' if opinion.failure.frame else ''} "
            f"({opinion.cause}), which this GPU may never show."
        )
    elif opinion and case.explanation and not search:
        yield from opinion.notes
    if seen.failure and not case.leads.sanitizer and not case.explanation:
        yield "compute-sanitizer is not installed. It would give more evidence."
    for why in dict.fromkeys(case.leads.gaps.values()):
        tools = ", ".join(tool for tool, each in case.leads.gaps.items() if each == why)
        yield f"compute-sanitizer left the test unchecked ({tools}): {why}"
    if case.wants_search and not bench.can_rebuild:
        yield CANNOT_REBUILD
    if search and search.passed and not search.passed.is_conclusive:
        yield (
            "The evidence from the GPU is too thin: "
            f"so rare a failure could stay away from {search.passed.tally.runs} runs by luck. Raise --runs."
        )
    if search and not fix and search.steps and (search.passed or search.later or (opinion and opinion.fix)):
        path = save_partial(bench, seen.test, search.steps, folder)
        left = (
            f": compute-sanitizer still reports {case.hazards_left[0].summary}" if case.hazards_left else ""
        )
        yield f"{shown(path)} may help, but is no proven fix{left}."
