"""Takes out every step that the fix can do without."""

from collections.abc import Collection, Sequence
from contextlib import suppress

from kbisect.examine import reproduce
from kbisect.model import Test
from kbisect.rig import Run
from kbisect.search.stage import Stage
from kbisect.search.steps import Step, left_in, without
from kbisect.support.errors import CannotRun
from kbisect.workbench import Workbench
from kbisect.workspace.builds.side_ptx import DoesNotCompile


def minimise(
    bench: Workbench,
    stage: Stage,
    steps: list[Step],
    tests: Sequence[Test],
    must_be_clean: Collection[str | None],
) -> list[Step]:
    for index in reversed(range(len(steps))):
        step = steps[index]
        is_alone = sum(each.candidate.kernel == step.candidate.kernel for each in steps) == 1
        if len(steps) == 1 or (is_alone and step.clears_failure) or (fewer := without(steps, index)) is None:
            continue
        kernels = {*must_be_clean, *(each.candidate.kernel for each in fewer)}
        with suppress(DoesNotCompile, CannotRun):
            stage.show(fewer)
            with bench.progress.step(f"Checking that {step.candidate.patch} is needed"):
                witness = bench.cpu.run(step.witness.test, step.witness.conditions)
            if is_sound([witness], kernels) and all(
                is_sound(reproduce(bench, test), kernels) for test in tests
            ):
                steps = fewer
    return steps


def is_sound(runs: Sequence[Run], kernels: Collection[str | None]) -> bool:
    return not any(run.failed or left_in(kernels, run.trace.faults) for run in runs)
