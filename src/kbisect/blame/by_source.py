"""Suspects on a GPU, which shows no hazards: the launched kernels whose source has an unsafe pattern."""

from collections.abc import Sequence

from kbisect.blame import dataflow
from kbisect.blame.suspects import suspects_of
from kbisect.model import Access, Cause, Diagnosis, Hazard, Pattern
from kbisect.runner import Capture

_ADVICE = "Run again with --device cpu, which can show the cause."


def diagnose_by_source(capture: Capture, patterns: Sequence[Pattern]) -> Diagnosis:
    assert capture.failure
    launches = dataflow.in_failing_function(capture.trace.launches, capture.failure)
    hazards = [
        Hazard(
            Cause.RACE,
            "pattern",
            f"{pattern.frame.place}: {pattern.summary} (seen in the source)",
            launch.kernel,
            pattern.frame,
            (Access("sync", launch),),
        )
        for launch in {each.name: each for each in launches}.values()
        for pattern in patterns
        if launch.name in (pattern.kernel, *pattern.callers)
    ]
    summary = "The GPU shows the failure but not its cause" + (
        ": these kernels only look unsafe." if hazards else "."
    )
    return Diagnosis(Cause.UNKNOWN, summary, _ADVICE, suspects_of(hazards), tuple(hazards))
