"""Tells a test that passed from one that checked nothing."""

from collections.abc import Sequence

from kbisect.harness.native.frameworks import framework_of
from kbisect.harness.output import is_skip, matching_lines
from kbisect.model import Cause, Diagnosis
from kbisect.rig import Run
from kbisect.workspace.builds.checks import has_only_dead_asserts
from kbisect.workspace.builds.recipes import Recipe

_SKIPPED = 77  # the status that ctest and automake reserve


def unchecked(runs: Sequence[Run], recipes: Sequence[Recipe]) -> Diagnosis | None:
    why = why_unchecked(runs[0])
    if (
        not why
        and not any(run.failed for run in runs)
        and has_only_dead_asserts(runs[0].test.program, recipes)
    ):
        why = "its only checks are `assert`s, and NDEBUG removes them"
    if not why:
        return None
    return Diagnosis(
        Cause.UNCHECKED,
        f"The test reports success, but checked nothing: {why}.",
        "Mend the command line or the set-up, and run again.",
    )


def why_unchecked(run: Run) -> str | None:
    if (
        (framework := framework_of(run.output))
        and not framework.first_failure(run.output)
        and (why := framework.why_unchecked(run.output))
    ):
        return why
    if why := run.trace.account.why_unchecked:
        return why
    did_work = any(launch.kind in ("launch", "library") for launch in run.trace.launches)
    if run.status == _SKIPPED and not did_work:
        return f"it exits with {_SKIPPED}, which means skipped"
    if run.failed or did_work or not run.trace.is_complete:
        return None
    if run.test.interpreter and not run.trace.launches:
        return "it never used the GPU"
    if said := next(matching_lines(run.output, is_skip), None):
        return f"no kernel ran, and it says “{said[1][:100]}”"
    return (
        "it holds CUDA code, but no kernel ran"
        if run.trace.has_kernels and not run.trace.faults and not run.trace.launches
        else None
    )
