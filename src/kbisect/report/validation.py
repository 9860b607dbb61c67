"""The answer of `kbisect validate`: on the screen, as JSON, for CI, and as a review comment."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.table import Column, Table

from kbisect.code.hunks import Hunk
from kbisect.engine.compare import Comparison, Result, Standing, State, Validation, kernel_key
from kbisect.model import Hazard
from kbisect.report.checks import Check, hazard_alert
from kbisect.report.document import Json, fix_entry, hazard_entry, reports_document
from kbisect.report.hazards import summary_of
from kbisect.report.hunks import hunk_entry, listing, title_of
from kbisect.report.markdown import code, fenced
from kbisect.report.numbers import shown_tally
from kbisect.report.privacy.scrubber import Scrubber
from kbisect.report.screen import Row, new_console, plain, print_command, print_headline, print_rows, shown
from kbisect.support.text import printable

_HEADLINES = {
    Result.FIXES: ("good", "fixes the failure"),
    Result.FIXES_WITH_HAZARDS: ("doubt", "makes the failure go away, but the code is still unsafe"),
    Result.ONLY_CHANGES_THE_TEST: ("bad", "passes only because it changes the test"),
    Result.DOES_NOT_FIX: ("bad", "does not fix the failure"),
    Result.BREAKS: ("bad", "breaks what worked"),
    Result.NOTHING_TO_FIX: ("good", "has nothing to fix here: no test fails with it or without"),
}
_STATUSES = ("removed", "left", "added")
_MAX_LISTED = 6


def validation_document(validation: Validation, root: Path, comment: Path, is_suite: bool) -> Json:
    """The reports from before the change, and more."""

    def entry(standing: Standing | None) -> Json | None:
        if not standing:
            return None
        return {
            "state": standing.state,
            "detail": _detail(standing),
            "fails_under": standing.fails_under,
        }

    hazards, comparisons = _hazards(validation), validation.comparisons
    blamed = {kernel for each in comparisons for kernel in each.touched}
    return reports_document([each.report for each in comparisons if not each.is_new], is_suite) | {
        "result": validation.result,
        "change": {
            "title": validation.title,
            "commit": validation.commit,
            "hunks": validation.hunk_count,
        },
        "comparison": [
            {
                "test": each.report.test,
                "result": each.result,
                "before": entry(each.before),
                "after": entry(each.after),
                "unedited": entry(each.unedited),
            }
            for each in comparisons
        ],
        "test_edits": [hunk_entry(hunk, root) | {"effect": effect} for hunk, effect in validation.test_edits],
        "hazards": [
            hazard_entry(each, kernel_key(each) in blamed) | {"status": status}
            for status in _STATUSES[1:]
            for each in hazards[status]
        ],
        "hazards_removed": [hazard_entry(each, kernel_key(each) in blamed) for each in hazards["removed"]],
        "fix": fix_entry(validation.fix),
        "needed_hunks": [hunk_entry(each, root) for each in validation.needed] if validation.needed else None,
        "review": shown(comment),
        "rebuilds": {"trials": validation.builds, "other": 1},
        "notes": validation.notes,
    }


def comparison_check(comparison: Comparison, has_passed: bool) -> Check:
    """Its alerts are the hazards that there are with the change."""
    test, hazards = comparison.report.finding.test, comparison.hazards
    standings = {
        "before": comparison.before,
        "with the change": comparison.after,
        "unedited test, with the rest": comparison.unedited,
    }
    alerts = (
        *(hazard_alert(each, True) for each in hazards["added"]),
        *(hazard_alert(each, kernel_key(each) in comparison.touched) for each in hazards["left"]),
    )
    lines = (
        *(f"{when}: {_told(each)}" for when, each in standings.items() if each),
        *(each.text for each in alerts),
    )
    result = comparison.result
    return Check(
        test.title, "passed" if has_passed else "failed", result, result, lines, alerts, test.program
    )


def print_validation(validation: Validation, root: Path, comment: Path, scrubber: Scrubber) -> None:
    console, (style, _) = new_console(), _HEADLINES[validation.result]
    print_headline(console, validation.result.upper(), style, f"{validation.title} {_headline(validation)}.")
    console.print()
    heads, *rows = _table(validation)
    table = Table(
        *(Column(head, overflow="fold") for head in heads), box=None, pad_edge=False, header_style="label"
    )
    for row in rows:
        table.add_row(*map(plain, row))
    console.print(table)
    closing = [
        ("Review", f"{shown(comment)}, to paste as a comment"),
        ("Privacy", _kept(validation, scrubber)),
    ]
    print_rows(console, [*_rows(validation, root), *closing])
    print_command(console, "To read the review", ["cat", "--", shown(comment)])


def _headline(validation: Validation) -> str:
    result, comparisons = validation.result, validation.comparisons
    deciding = [each for each in comparisons if each.result == result]
    if result == Result.BREAKS and all(each.is_new for each in deciding):
        return f"adds a test that {deciding[0].after.state}"
    if result == Result.FIXES_WITH_HAZARDS and all(each.before.state != State.FAILS for each in comparisons):
        return "passes the tests, but makes the code unsafe"
    if result == Result.ONLY_CHANGES_THE_TEST and all(each.after.state == State.ABSENT for each in deciding):
        return "removes a test that fails"
    return _HEADLINES[result][1]


def _kept(validation: Validation, scrubber: Scrubber) -> str:
    quotes_source = bool(validation.fix or validation.test_edits)
    kept = ["the change's name", *["the lines of source in its diffs"] * quotes_source]
    return f"{scrubber.statement(kept)} Read it before you post it."


def _rows(validation: Validation, root: Path) -> Iterator[Row]:
    if edits := _telling_edits(validation):
        lines = [f"{title_of(hunk, root)}: {effect}" for hunk, effect in edits]
        yield "Tests", "\n".join([_on_test_edits(validation), *_few(lines)])
    hazards = _hazards(validation)
    if hazards["removed"]:
        yield "Removed", "the hazards in " + ", ".join(dict.fromkeys(map(_where, hazards["removed"])))
    for status in _STATUSES[1:]:
        if lines := [f"{each.cause} in {_where(each)}: {summary_of(each)}" for each in hazards[status]]:
            yield status.title(), "\n".join(_few(lines))
    if validation.fix:
        yield (
            "Fix",
            f"{shown(validation.fix.path)}, on top of the change, leaves no hazard in what it touches.",
        )
    if validation.needed:
        lines = [title_of(each, root) for each in validation.needed]
        yield "Needed", "\n".join([f"{len(lines)} of its {validation.hunk_count} hunks:", *lines])
    yield from (("Note", note) for note in validation.notes)
    yield "Ran on", _device(validation)


def review(validation: Validation, root: Path, scrubber: Scrubber) -> str:
    return printable("\n\n".join(_paragraphs(validation, root, scrubber)) + "\n")


def _paragraphs(validation: Validation, root: Path, scrubber: Scrubber) -> Iterator[str]:
    def said(text: str) -> str:
        return code(scrubber.text(text))

    def diff(text: str) -> str:
        return fenced(scrubber.source(text), "diff")

    commit = f" at {validation.commit[:9]}" if validation.commit else ""
    yield f"**{validation.result}**: {said(validation.title)}{commit} {_headline(validation)}."
    heads, *rows = _table(validation)
    cells = [
        heads,
        ["---"] * len(heads),
        *([said(cell).replace("|", "\\|") for cell in (scrubber.title(test), *rest)] for test, *rest in rows),
    ]
    yield "\n".join(f"| {' | '.join(row)} |" for row in cells)
    if edits := _telling_edits(validation):
        yield _on_test_edits(validation)
        yield "\n".join(
            _few([f"- {said(title_of(hunk, root))}: {scrubber.source(effect)}" for hunk, effect in edits])
        )
        yield diff("\n".join(listing([hunk for hunk, _ in edits], root)))
    for status, hazards in _hazards(validation).items():
        if hazards:
            yield f"Hazards {status}:"
            yield "\n".join(
                f"- {each.cause} in {code(_where(each))}"
                + f": {said(summary_of(each))}" * (status != "removed")
                for each in hazards
            )
    if validation.fix:
        yield "With this on top, the tests pass and no hazard is left in what it touches:"
        yield diff(validation.fix.diff.decode(errors="replace").rstrip("\n"))
    if validation.needed:
        yield f"The unedited tests need {len(validation.needed)} of its {validation.hunk_count} hunks:"
        yield "\n".join(f"- {said(title_of(each, root))}" for each in validation.needed)
    yield f"Checked by `kbisect validate`. {_device(validation)}"


def _table(validation: Validation) -> list[list[str]]:
    has_edits = any(each.unedited for each in validation.comparisons)
    rows = [["test", "before", "with the change", *["unedited test, with the rest"] * has_edits]]
    for each in validation.comparisons:
        rows.append(
            [
                each.report.test,
                *map(_told, (each.before, each.after, *[each.unedited or each.before] * has_edits)),
            ]
        )
    return rows


def _told(standing: Standing) -> str:
    return f"{standing.state} {_detail(standing)}".strip()


def _detail(standing: Standing) -> str:
    failure, rate, other = standing.failure, standing.rate, standing.fails_under
    parts = (
        f"({standing.error})" if standing.error else "",
        f"at {failure.frame.place}" if failure and failure.frame else "",
        f"(failed {shown_tally(rate)})" if rate else "",
        f"but fails in {other} order{' on the CPU device' * bool(rate)}" if other else "",
    )
    return " ".join(filter(None, parts))


def _telling_edits(validation: Validation) -> list[tuple[Hunk, str]]:
    return [
        each for each in validation.test_edits if each[0].side("+") or each[0].side("-")
    ] or validation.test_edits


def _on_test_edits(validation: Validation) -> str:
    judged = (each for each in validation.comparisons if each.before.state != State.UNCHECKED)
    states = {each.unedited.state for each in judged if each.unedited} - {State.ABSENT}
    if State.UNBUILT in states:
        return "It edits the tests. Unedited, they do not build with the rest, so these edits need a reader:"
    if states - {State.PASSES}:
        return "It edits the tests, and unedited they do not pass with the rest of it:"
    return "It edits the tests" + (", but unedited they pass too:" if states else ":")


def _hazards(validation: Validation) -> dict[str, list[Hazard]]:
    """Of all the tests, those in what it touched first."""
    touched = {kernel for each in validation.comparisons for kernel in each.touched}
    merged = {
        (hazard.cause, kernel_key(hazard)): (status, hazard)
        for status in _STATUSES
        for each in validation.comparisons
        for hazard in each.hazards[status]
    }
    ranked = sorted(merged.values(), key=lambda each: kernel_key(each[1]) not in touched)
    return {status: [hazard for each, hazard in ranked if each == status] for status in _STATUSES}


def _device(validation: Validation) -> str:
    if card := validation.comparisons[0].report.finding.card:
        return f"The tests ran on {card.name}. Any hazards are from the CPU device."
    return "The CPU device ran it: that shows what CUDA allows, not what one GPU does."


def _where(hazard: Hazard) -> str:
    return hazard.kernel_name or "a copy"


def _few(lines: Sequence[str]) -> list[str]:
    return [*lines[:_MAX_LISTED], *[f"and {len(lines) - _MAX_LISTED} more"] * (len(lines) > _MAX_LISTED)]
