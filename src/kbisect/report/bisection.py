"""The answer of `kbisect bisect`."""

from collections.abc import Iterator
from math import floor
from pathlib import Path

from rich.text import Text

from kbisect.commands.bisect.search import Bisection
from kbisect.report.document import Json, shown
from kbisect.report.hunks import hunk_entry, print_hunks
from kbisect.report.screen import Row, new_console, plain, print_rows

_MAX_CANDIDATES = 10


def bisection_document(bisection: Bisection, root: Path) -> Json:
    """The report of the failing end, and more."""
    notebook, candidates = bisection.notebook, list(bisection.candidates)
    assert notebook.target
    return notebook.target.report | {
        bisection.subject: candidates[0] if len(candidates) == 1 else None,
        "candidates": candidates,
        "confidence": bisection.confidence,
        "merges": list(bisection.merges),
        "hunks": [hunk_entry(each, root) for each in bisection.hunks],
        "tested": {
            name: {"failed": each.failures, "runs": each.failures + each.passes, "skipped": each.why_skipped}
            for name, each in notebook.evidence.items()
        },
        "rebuilds": {"trials": notebook.builds, "other": 1},
        "notes": bisection.notes,
    }


def print_bisection(bisection: Bisection, root: Path, folder: Path) -> None:
    assert bisection.notebook.target
    console, report = new_console(), bisection.notebook.target.report
    what = f"{'mended' if bisection.is_mending else 'broke'} {report['test']}"
    if len(bisection.candidates) == 1:
        headline = ("FOUND", "good"), plain(f"  the {bisection.subject} that {what}.")
    else:
        headline = (
            ("NARROWED", "doubt"),
            plain(
                f"  One of {len(bisection.candidates)} {bisection.subject}s {what}. "
                "Those between them could not be judged."
            ),
        )
    console.print(Text.assemble("\n", *headline))
    print_rows(console, [*_rows(bisection, report), ("Report", shown(folder / "report.json"))])
    print_hunks(console, bisection.hunks, root)


def _rows(bisection: Bisection, report: Json) -> Iterator[Row]:
    notebook, failure = bisection.notebook, report["failure"]
    yield bisection.subject.title(), "\n".join(list(bisection.candidates.values())[:_MAX_CANDIDATES])
    yield from (("Merge", title) for title in bisection.merges.values())
    place = f"{Path(failure['file']).name}:{failure['line']}: " if failure["file"] else ""
    yield "Failure", place + (failure["expression"] or failure["message"])[:300]
    if report["kernels"]:
        scope = (
            "Its hunks are below."
            if bisection.hunks_are_blamed
            else "The commit does not edit it." * bool(bisection.hunks)
        )
        yield "Kernel", f"{report['kernels'][0]['name']} ({report['cause']}). {scope}"
    evidence = notebook.evidence.values()
    runs, skipped = (
        sum(each.passes + each.failures for each in evidence),
        sum(bool(each.why_skipped) for each in evidence),
    )
    counts = f"{notebook.builds} builds, the ends included, and {runs} runs" + f"; {skipped} skipped" * bool(
        skipped
    )
    yield "Search", f"{floor(bisection.confidence * 1000) / 10:g}% confidence, from {counts}"
    yield (
        "Ran on",
        report["card"] or "The CPU device: it runs PTX, so it cannot see what ptxas does differently.",
    )
    yield from (("Note", note) for note in bisection.notes)
