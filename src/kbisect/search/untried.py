"""Says why no patch was tried, so that nobody takes that for patches that failed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kbisect.code.editable import Refusal, refusal_of
from kbisect.code.sources import Sources
from kbisect.model import Cause, Hazard, Report
from kbisect.repair.library import Library
from kbisect.workbench import Workbench

_MAX_FILES = 3
_NO_CANDIDATE = (
    "No rule has a patch for this hazard, so none of kbisect's was tried. "
    "Give the evidence to the kernel's author, or put a patch of your own in ./patches."
)
_FAILURES_FIRST = "No patch was tried for this hazard, since failing tests come first. Run this test alone."


def with_reasons(reports: Sequence[Report], bench: Workbench) -> list[Report]:
    """Adds the notes, whichever device made the reports. The sources must be back as they were."""
    any_fails = any(each.failure for each in reports)
    return [replace(each, notes=(*each.notes, *_notes(each, bench, any_fails))) for each in reports]


def _notes(report: Report, bench: Workbench, any_fails: bool) -> Iterator[str]:
    if report.fix or not (hazards := _patchable(report)):
        return
    refusals = _refusals(report, hazards, bench)
    yield from (f"No patch was tried in {each}" for each in refusals[:_MAX_FILES])
    # The lack of a build has its note already.
    if not refusals and not report.has_tried_a_rule and bench.can_rebuild:
        yield _FAILURES_FIRST if any_fails and not report.failure else _NO_CANDIDATE


def _patchable(report: Report) -> list[Hazard]:
    """A GPU gives leads, but no cause, until a patch works."""
    if not (diagnosis := report.diagnosis):
        return []
    suspects = {each.kernel.name for each in diagnosis.suspects if diagnosis.cause == Cause.UNKNOWN}
    leads = [each for each in report.hazards if each.kernel_name in suspects]
    return [each for each in diagnosis.hazards or leads if each.cause.is_ordering]


def _refusals(report: Report, hazards: Sequence[Hazard], bench: Workbench) -> list[Refusal]:
    assert report.diagnosis
    sources = bench.texts()
    files = [file for hazard in hazards for file in _files_of(hazard, bench, sources)]
    if report.cause != Cause.STREAM:  # the kernels behind later failures are among these
        files += [each.kernel.file for each in report.diagnosis.suspects]
    known = list(dict.fromkeys(filter(None, files)))
    # Nearly every hazard passes through the toolkit's headers, which matter only if there is nothing else.
    own = [file for file in known if not bench.toolkit.is_system_file(file)] or known[-1:]
    refusals = (refusal_of(file, bench.settings.root, bench.toolkit) for file in own)
    return list({each.file.resolve(): each for each in refusals if each}.values())


def _files_of(hazard: Hazard, bench: Workbench, sources: Sources) -> list[str | None]:
    """Where a rule would edit: for streams the host's code, otherwise the accesses and their macros."""
    if hazard.cause == Cause.STREAM:
        stacks = (hazard.host_stack, *(access.launch.stack() for access in hazard.accesses))
        callers = (
            [each.file for each in stack if not bench.toolkit.is_system_file(each.file)] for stack in stacks
        )
        return [file for files in callers for file in files[:1]]
    frames = (hazard.frame, *(frame for access in hazard.accesses for frame in access.frames))
    behind = Library(bench.settings.directory).files_behind(hazard, sources)
    return [*(frame.file for frame in frames if frame), *behind]
