"""The cause of a failure: each kind of cause is asked in turn, those that explain others first."""

import re
from dataclasses import replace

from kbisect.blame.experiments import Effect, Lab
from kbisect.blame.numerics import blame_nan, blame_roundoff, rounding_note
from kbisect.blame.ordering import blame_ordering
from kbisect.blame.suspects import suspects_of
from kbisect.code.symbols import plain_name
from kbisect.model import Cause, Diagnosis, Hazard, Stack, Suspect

_FATAL = ("wild-access", "misaligned", "stack-overflow", "bad-operand")
_CUDA_ERROR = re.compile(
    r"cudaError|CUDA_ERROR_|cudaSuccess|cudaGet(Last)?Error|CUDA error|invalid (configuration|"
    r"argument|value|device)|illegal|out of memory",
    re.I,
)
_OUT_OF_MEMORY = 2
_MAX_SUSPECTS = 4


def diagnose(lab: Lab) -> Diagnosis:
    causes = (
        _hang,
        _out_of_memory,
        _launch,
        _crash,
        blame_ordering,
        _memory,
        _api_error,
        _uninitialized,
        blame_nan,
        _device_assert,
        _empty_launch,
        _unplaced,
        _host,
        blame_roundoff,
    )
    return next(filter(None, (cause(lab) for cause in causes)), None) or _logic(lab)


def _from_hazards(
    lab: Lab, hazards: list[Hazard], summary: str, advice: str, reason: str = ""
) -> Diagnosis | None:
    if not hazards:
        return None
    top = hazards[0]
    words = {
        "kernel": top.kernel_name or "A library call",
        "place": top.frame.place if top.frame else "that place",
    }
    suspects = suspects_of(hazards, lab.reachable, {top.kernel_name: reason} if reason else None)
    return Diagnosis(top.cause, summary.format(**words), advice.format(**words), suspects, tuple(hazards))


def _of_cause(lab: Lab, cause: Cause) -> list[Hazard]:
    return [each for each in lab.trace.faults if each.cause == cause]


def _reports_cuda_error(lab: Lab) -> bool:
    failure = lab.failure
    return bool(
        _CUDA_ERROR.search(
            " ".join([failure.message, failure.expression or "", *map(str, failure.values.values())])
        )
    )


def _hang(lab: Lab) -> Diagnosis | None:
    if stuck := _of_cause(lab, Cause.HANG):
        in_step = {"kernel_schedules": {stuck[0].kernel_name: "lockstep"}}
        if stuck[0].reach and lab.effect(**in_step) is Effect.MOVES:
            race = replace(stuck[0], cause=Cause.RACE)
            summary = (
                "{kernel} can hang: one thread changes a flag before another "
                "has seen the value that it waits for."
            )
            return _from_hazards(
                lab, [race], summary, "", "with this kernel's warps in lock-step, it does not hang there"
            )
        divergent = [each for each in _of_cause(lab, Cause.BARRIER) if each.kernel == stuck[0].kernel]
        return _from_hazards(
            lab, divergent, "{kernel} never ends: its threads wait at a barrier that others do not reach.", ""
        ) or _from_hazards(
            lab,
            stuck,
            "{kernel} never ends.",
            "See what should end the wait at {place}, and who is meant to set it.",
        )
    if lab.failure.kind == "hang":
        where = lab.failure.stack[0].place if lab.failure.stack else "an unknown line"
        return Diagnosis(
            Cause.HANG,
            f"The host code is stuck at {where}. No kernel is running.",
            "See what should end the wait there.",
        )
    return None


def _out_of_memory(lab: Lab) -> Diagnosis | None:
    if "bad_alloc" in lab.failure.message or "SIGKILL" in lab.failure.message:
        return Diagnosis(
            Cause.OOM,
            "The test runs out of host memory, or is killed from outside.",
            "Check the sizes that it computes.",
        )
    failed = [each for each in lab.trace.errors if each.code == _OUT_OF_MEMORY]
    if not failed or not (
        _reports_cuda_error(lab) or _of_cause(lab, Cause.MEMORY) or len(lab.trace.errors) > len(failed)
    ):
        return None
    where = f" at {failed[0].stack[0].place}" if failed[0].stack else ""
    return Diagnosis(
        Cause.OOM,
        f"{failed[0].call}{where} asks for more device memory than is free.",
        "Check the size that it asks for, and what is never freed.",
    )


def _rejected(lab: Lab, is_empty: bool) -> Diagnosis | None:
    hazards = [each for each in _of_cause(lab, Cause.LAUNCH) if each.summary.endswith(" is 0") == is_empty]
    near = [
        each
        for each in hazards
        if _reports_cuda_error(lab) or _is_from_failing_function(each.accesses[0].launch.stack(), lab)
    ]
    return _from_hazards(
        lab,
        near,
        "{kernel} never ran: CUDA refuses its launch.",
        "Change the launch at {place}. The kernel's code is not at fault.",
    )


def _is_from_failing_function(stack: Stack, lab: Lab) -> bool:
    failing = lab.failure.frame
    return not failing or plain_name(failing.function) in (plain_name(frame.function) for frame in stack)


def _launch(lab: Lab) -> Diagnosis | None:
    return _rejected(lab, False) or (_rejected(lab, True) if _reports_cuda_error(lab) else None)


def _empty_launch(lab: Lab) -> Diagnosis | None:
    """A launch of no threads is often harmless, so it is asked late."""
    return _rejected(lab, True)


def _crash(lab: Lab) -> Diagnosis | None:
    if lab.failure.kind == "signal" and not lab.trace.faults:
        return _host_diagnosis(lab)
    return None


def _memory(lab: Lab) -> Diagnosis | None:
    hazards = _of_cause(lab, Cause.MEMORY)
    if hazards and not _reports_cuda_error(lab):
        # A stray write can land anywhere, so it need not be on the way to the check.
        reachable, feeding = (
            {launch.number for launch in launches} for launches in (lab.reachable, lab.feeding)
        )
        hazards = [
            each
            for each in hazards
            if each.kind in _FATAL
            or each.launches & (reachable if each.accesses[0].action != "read" else feeding)
        ]
    return _from_hazards(
        lab,
        hazards,
        "{kernel} reaches outside the memory that it was given.",
        "Check the index and its guard at {place}, and the size that was allocated.",
    )


def _uninitialized(lab: Lab) -> Diagnosis | None:
    reachable = {launch.number for launch in lab.reachable}
    hazards = [each for each in _of_cause(lab, Cause.UNINITIALIZED) if each.launches & reachable]
    other = lab.control.conditions.fill_seed + 1
    if not hazards or (
        lab.is_repeatable
        and lab.effect(fill_seed=other) is Effect.NONE
        and lab.effect(fill_seed=-1) is Effect.NONE
    ):
        return None
    feeding = {launch.number for launch in lab.feeding}
    hazards.sort(key=lambda each: not each.launches & feeding)
    seed = other if lab.effect(fill_seed=other) is not Effect.NONE else -1
    reason = f"when fresh memory holds other bytes, {lab.told(fill_seed=seed)}" if lab.is_repeatable else ""
    return _from_hazards(
        lab,
        hazards,
        "{kernel} reads memory that nothing has written.",
        "Set that memory (cudaMemset, or a first write) before {place} reads it.",
        reason,
    )


def _api_error(lab: Lab) -> Diagnosis | None:
    """One that the test reports, or a failed copy or fill that it ignores."""
    ignored = [
        each
        for each in lab.trace.errors
        if re.match("cu(da)?Mem(cpy|set)", each.call) and _is_from_failing_function(each.stack, lab)
    ]
    if not (errors := lab.trace.errors[-1:] if _reports_cuda_error(lab) else ignored):
        return None
    error = errors[0]
    where = f" at {error.stack[0].place}" if error.stack else ""
    return Diagnosis(
        Cause.HOST,
        f"CUDA refuses the call to {error.call}{where} (error {error.code}). No kernel is at fault.",
        "Check the pointers and sizes that it is given.",
    )


def _device_assert(lab: Lab) -> Diagnosis | None:
    return _from_hazards(
        lab,
        _of_cause(lab, Cause.LOGIC),
        "{kernel} fails a check of its own. Every CUDA error after that follows from it.",
        "See why the data breaks the check at {place}.",
    )


def _unplaced(lab: Lab) -> Diagnosis | None:
    if lab.failure.frame:
        return None
    return Diagnosis(
        Cause.UNKNOWN,
        "The test fails, but no check could be found behind that, and no hazard that it depends on.",
        "Build the test with -g, and have it print or assert what it compares.",
    )


def _host(lab: Lab) -> Diagnosis | None:
    if (
        lab.failure.kind in ("signal", "exception")
        or not any(launch.kernel for launch in lab.reachable)
        or lab.checked_downloads == []
    ):
        return _host_diagnosis(lab)
    return None


def _host_diagnosis(lab: Lab) -> Diagnosis:
    where = lab.failure.stack[0] if lab.failure.stack else None
    place = f" in {where.function} at {where.place}" if where else ""
    return Diagnosis(
        Cause.HOST,
        f"The failure is in host code{place}. No kernel is to blame.",
        f"Debug it as an ordinary {'Python' if lab.control.plan.test.interpreter else 'C++'} bug.",
    )


def _logic(lab: Lab) -> Diagnosis:
    launches = list(
        {launch.name: launch for launch in lab.feeding if launch.kernel and launch.writes}.values()
    )
    latest = max(launches, key=lambda launch: launch.number, default=None)
    # A kernel without a file is one of CuPy's own, and the less likely to be wrong.
    launches.sort(key=lambda launch: (not (launch.kernel and launch.kernel.file), -launch.number))
    if not launches or not lab.is_repeatable:
        why = (
            "The test's values change from run to run"
            if launches
            else "No kernel wrote the data that it checks"
        )
        return Diagnosis(
            Cause.UNKNOWN,
            f"{why}, and no hazard explains the failure.",
            "Give the test fixed inputs and seeds."
            if launches
            else "Check what is copied back, and from where.",
        )
    is_shown = bool(lab.checked_downloads)
    last = (
        "it is the last of your own kernels whose output feeds the checked data"
        if launches[0] is not latest
        else "it is the last kernel to write the data that the check reads"
        if is_shown
        else "it is the last kernel to write before the check",
        *rounding_note(lab),
    )
    suspects = [
        Suspect(each.kernel, last if each is launches[0] else ("its output feeds the checked data",), each)
        for each in launches[:_MAX_SUSPECTS]
        if each.kernel
    ]
    return Diagnosis(
        Cause.LOGIC,
        "The answer is wrong with no hazard behind it: a kernel, "
        "its caller or the test computes the wrong thing.",
        f"Start with {launches[0].name}. It is a suspect, not a proven cause. "
        "No synchronisation patch can help.",
        tuple(suspects),
    )
