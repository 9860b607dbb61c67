"""The answer of `kbisect bisect`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import floor
from pathlib import Path

from kbisect.code.hunks import Hunk
from kbisect.engine.belief import Evidence
from kbisect.model import Cause
from kbisect.report.document import Json
from kbisect.report.hunks import hunk_entry, listing
from kbisect.report.screen import (
    Row,
    new_console,
    print_command,
    print_diff,
    print_headline,
    print_rows,
    shown,
)

_MAX_CANDIDATES = 10


@dataclass
class Bisection:
    subject: str  # commit or toolkit
    is_mending: bool
    candidates: dict[str, str]  # each with its title; several if those between could not be judged
    confidence: float
    report: Json  # of the failing end
    evidence: Mapping[str, Evidence]
    builds: int
    notes: list[str]
    merges: dict[str, str] = field(default_factory=dict)
    hunks: list[Hunk] = field(default_factory=list)
    hunks_are_blamed: bool = False


def bisection_document(bisection: Bisection, root: Path) -> Json:
    """The report of the failing end, and more."""
    candidates = list(bisection.candidates)
    return bisection.report | {
        bisection.subject: candidates[0] if len(candidates) == 1 else None,
        "candidates": candidates,
        "confidence": bisection.confidence,
        "merges": list(bisection.merges),
        "hunks": [hunk_entry(each, root) for each in bisection.hunks],
        "tested": {
            name: {"failed": each.failures, "runs": each.failures + each.passes, "skipped": each.why_skipped}
            for name, each in bisection.evidence.items()
        },
        "rebuilds": {"trials": bisection.builds, "other": 1},
        "notes": bisection.notes,
    }


def print_bisection(bisection: Bisection, root: Path, saved: Path) -> None:
    console, report, (first, *others) = new_console(), bisection.report, bisection.candidates
    what = f"{'mended' if bisection.is_mending else 'broke'} {report['test']}"
    if others:
        words = (
            f"One of {len(others) + 1} {bisection.subject}s {what}. Those between them could not be judged."
        )
        print_headline(console, "NARROWED", "doubt", words)
    else:
        print_headline(console, "FOUND", "good", f"the {bisection.subject} that {what}.")
    print_rows(console, [*_rows(bisection, report), ("Report", shown(saved))])
    print_diff(console, listing(bisection.hunks, root))
    if bisection.subject == "commit":
        print_command(console, "To read on", ["git", "show", *(each[:12] for each in (first, *others[:4]))])
    else:
        print_command(console, "To see its version", [f"{first}/bin/nvcc", "--version"])


def _rows(bisection: Bisection, report: Json) -> Iterator[Row]:
    failure = report["failure"]
    yield bisection.subject.title(), "\n".join(list(bisection.candidates.values())[:_MAX_CANDIDATES])
    yield from (("Merge", title) for title in bisection.merges.values())
    place = f"{Path(failure['file']).name}:{failure['line']}: " if failure["file"] else ""
    yield "Failure", place + (failure["expression"] or failure["message"])[:300]
    if report["kernels"]:
        doubt = ", so only a suspect" * (report["cause"] in (Cause.LOGIC, Cause.UNKNOWN))
        scope = (
            "Its hunks are below."
            if bisection.hunks_are_blamed
            else "The commit does not edit it." * bool(bisection.hunks)
        )
        yield "Kernel", f"{report['kernels'][0]['name']} ({report['cause']}{doubt}). {scope}"
    evidence = bisection.evidence.values()
    runs, skipped = (
        sum(each.passes + each.failures for each in evidence),
        sum(bool(each.why_skipped) for each in evidence),
    )
    counts = f"{bisection.builds} builds, the ends included, and {runs} runs" + f"; {skipped} skipped" * bool(
        skipped
    )
    yield "Search", f"{floor(bisection.confidence * 1000) / 10:g}% confidence, from {counts}"
    yield (
        "Ran on",
        report["card"] or "The CPU device: it runs PTX, so it cannot see what ptxas does differently.",
    )
    yield from (("Note", note) for note in bisection.notes)
