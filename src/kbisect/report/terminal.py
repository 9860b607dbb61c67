"""The answer, on one screen. Everything from the user's program is printed as plain text."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.text import Text

from kbisect.code.symbols import plain_name
from kbisect.model import Cause, Failure, Fix, Hazard, Pattern, Report, Trial, Value, Verdict
from kbisect.report.document import shown
from kbisect.report.screen import Row, new_console, plain_line, print_rows

_HEADLINES = {
    Verdict.PASSED: ("good", "passes, and no hazard was found"),
    Verdict.FIXED: ("good", "fails, and kbisect found a patch that fixes it"),
    Verdict.DIAGNOSED: ("bad", "has a fault that kbisect can name but not patch"),
    Verdict.LATENT: ("doubt", "passes, but has a hazard"),
    Verdict.UNDIAGNOSED: ("doubt", "fails, and kbisect could not tell why"),
}
_UNJUDGED = {
    Cause.UNCHECKED: "reports success, but checked nothing",
    Cause.ENVIRONMENT: "could not be judged",
}
_MAX_KERNELS, _MAX_TRIALS, _MAX_HAZARDS, _MAX_NAMES = 3, 5, 20, 4


def print_reports(reports: Sequence[Report], folder: Path, root: Path) -> None:
    console = new_console()
    for report in reports:
        style, words = _HEADLINES[report.verdict]
        words = _UNJUDGED.get(report.cause, words) if report.cause else words
        if report.verdict == Verdict.PASSED and report.device == "gpu":
            words = "passes on the GPU"
        console.print(
            Text.assemble("\n", (report.verdict.upper(), style), "  ", plain_line(f"{report.test} {words}."))
        )
        print_rows(console, list(_rows(report, is_brief=len(reports) > 1)))
    print_rows(console, list(_closing(reports, folder)))
    if (fix := next((report.fix for report in reports if report.fix), None)) and not fix.applied:
        is_at_root = root == Path.cwd()
        command = [
            "git",
            *([] if is_at_root else ["-C", shown(root)]),
            "apply",
            re.sub("^-", "./-", shown(fix.path)) if is_at_root else str(fix.path.absolute()),
        ]
        console.print(Text.assemble("\nTo keep the fix:  ", plain_line(shlex.join(command), "good")))


def _rows(report: Report, is_brief: bool) -> Iterator[Row]:
    if report.failure:
        yield "Failure", "\n".join(list(failure_lines(report.failure))[: 2 if is_brief else None])
    if rates := report.rates:
        after = f" before, {rates.after} after" if rates.after else ""
        sure = f"; a real change, with {100 * rates.confidence:g}% confidence" if rates.confidence else ""
        yield "Runs", f"failed {rates.before}{after}{sure}"
    if diagnosis := report.diagnosis:
        yield "Cause", f"{diagnosis.cause}: {diagnosis.summary}"
        for number, suspect in enumerate(diagnosis.suspects[: 0 if is_brief else _MAX_KERNELS]):
            kernel = suspect.kernel
            title = kernel.name + (f" ({Path(kernel.file).name}:{kernel.line})" if kernel.file else "")
            evidence = dict.fromkeys((*suspect.evidence[:1], *suspect.evidence[-1:])) if number == 0 else ()
            yield "Kernel", "\n".join([title, *(f"- {each}" for each in evidence)])
        if not diagnosis.suspects and diagnosis.hazards:
            yield "Evidence", diagnosis.hazards[0].summary
    if report.trials and not is_brief:
        skipped = len(report.trials) - _MAX_TRIALS
        yield (
            "Tried",
            "\n".join(
                [
                    *([f"({skipped} earlier trials are in the report)"] if skipped > 0 else []),
                    *(_trial_line(each, report.device == "gpu") for each in report.trials[-_MAX_TRIALS:]),
                ]
            ),
        )
    # Where none was tried, a note says why, and what to do.
    is_beyond_rules = diagnosis and diagnosis.cause.is_ordering and report.has_tried_a_rule
    if diagnosis and not report.fix and (diagnosis.advice or is_beyond_rules):
        yield (
            "Next",
            diagnosis.advice
            or (
                "No patch of kbisect's was right. Give the evidence above to the kernel's author, "
                "or put your own in ./patches."
            ),
        )
    if apart := _names(
        [each.kernel_name or "a copy" for each in report.hazards if not report.is_blamed(each)]
    ):
        claim = "Other hazards" if report.device == "gpu" else "Hazards that this failure does not depend on"
        yield "Also", f"{claim}: {apart}."
    yield from (("Note", note) for note in report.notes)


def _closing(reports: Sequence[Report], folder: Path) -> Iterator[Row]:
    if len(reports) > 1:
        blamed = [
            (each.kernel.name, report.test)
            for report in reports
            if report.diagnosis
            for each in report.diagnosis.suspects
        ]
        if kernels := dict.fromkeys(name for name, _ in blamed):
            yield (
                "Kernels",
                "\n".join(
                    f"{kernel}: {', '.join(test for name, test in blamed if name == kernel)}"
                    for kernel in kernels
                ),
            )
    if fix := next((report.fix for report in reports if report.fix), None):
        yield "Fix", "\n".join(_fix_lines(fix, reports[0].device == "gpu"))
    untested = [each for each in reports[0].untested if all(each in report.untested for report in reports)]
    if untested:
        yield (
            "Untested",
            "Unsafe patterns in kernels that no test reached: "
            f"{_names([each.kernel for each in untested])}. See `kbisect scan`.",
        )
    if reports[0].device == "cpu":
        yield "Ran on", "The CPU device: it shows what CUDA allows, not what one GPU does."
    elif card := reports[0].card:
        yield "Ran on", f"{card}, except where the CPU device is named."
    yield "Report", shown(folder / "report.json")


def failure_lines(failure: Failure) -> Iterator[str]:
    if failure.frame:
        where = (
            failure.frame.place
            if failure.frame.file
            else f"in {failure.frame.function or 'an unknown place'}"
        )
        yield f"{where}: {failure.expression or failure.message.partition(chr(10))[0]}"[:300]
    is_told = failure.frame and not failure.expression and "\n" not in failure.message
    if not is_told and (not failure.frame or failure.kind != "check" or not failure.values):
        yield " ".join(failure.message.split())[:300]
    # A helper's parameter and its caller's variable hold the same number.
    distinct: dict[object, str] = {}
    for name, value in failure.values.items():
        distinct.setdefault(
            value if isinstance(value, float) and value else name, f"{name} = {_number(value)}"
        )
    if distinct:
        yield ", ".join(list(distinct.values())[:6])
    if sizes := [f"{name} = {value}" for name, value in failure.sizes.items() if name not in failure.values]:
        yield "with " + ", ".join(sizes[:6])
    if failure.rank is not None:
        yield f"on rank {failure.rank}, the first to fail"
    if len(callers := [plain_name(frame.function) for frame in failure.stack if frame.file]) > 1:
        yield "in " + " < ".join(callers[:5])


def _number(value: Value) -> str:
    return f"{value:.8g}" if isinstance(value, float) else str(value)


def _trial_line(trial: Trial, names_device: bool) -> str:
    return (
        trial.title
        + (f", {'GPU' if trial.device == 'gpu' else 'CPU device'}" if names_device else "")
        + f": {trial.outcome}"
        + (f" ({trial.detail[:160]})" if trial.detail else "")
    )


def _fix_lines(fix: Fix, is_on_gpu: bool) -> Iterator[str]:
    for summary in dict.fromkeys(summary for _, summary in fix.summaries):
        kernels = _names([kernel for kernel, each in fix.summaries if kernel and each == summary])
        yield f"{kernels}: {summary}" if kernels else summary
    orders = f" in {', '.join(fix.schedules)} order" if fix.schedules else ""
    if is_on_gpu:
        places = {"cpu": f"on the CPU device{orders}", "gpu": "on the GPU"}
        orders = " " + ", and ".join(places[device] for device in fix.confirmed_on)
    yield f"Rebuilt, and passes{orders}. " + (
        "It is applied." if fix.applied else "Your sources are unchanged."
    )
    for hazard in fix.left:
        yield (f"It leaves this in {hazard.kernel_name}, which no barrier mends: {hazard.summary}")


def _names(names: Sequence[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_MAX_NAMES]) + (
        f" and {len(distinct) - _MAX_NAMES} more" if len(distinct) > _MAX_NAMES else ""
    )


def print_hazards(hazards: Sequence[Hazard], with_harmless: bool) -> None:
    console = new_console(stderr=True)
    listed = [each for each in hazards if with_harmless or not each.harmless]
    for hazard in listed[:_MAX_HAZARDS]:
        label = ("note", "aside") if hazard.harmless else (hazard.cause, "bad")
        console.print(
            Text.assemble(
                "kbisect: ",
                label,
                plain_line((f" in {hazard.kernel_name}" if hazard.kernel else "") + f": {hazard.summary}"),
            )
        )
        if hazard.swap:
            console.print(Text(f"  for the other order: --schedule {hazard.swap}", "aside"))
    if len(listed) > _MAX_HAZARDS:
        console.print(f"kbisect: and {len(listed) - _MAX_HAZARDS} more")


def print_patterns(patterns: Sequence[Pattern], file_count: int) -> None:
    console = new_console()
    for each in patterns:
        console.print(
            Text.assemble(
                plain_line(f"{shown(each.frame.file or '')}:{each.frame.line}: "),
                plain_line(each.kernel, "label"),
                plain_line(f": {each.summary} [{each.patch}]"),
            )
        )
    files = f"{file_count} file{'s' * (file_count != 1)}"
    console.print(
        Text(
            f"{len(patterns)} unsafe in {files}, by reading only: not tested."
            if patterns
            else f"No unsafe pattern in {files}. Only a run can show that code is safe."
        )
    )
