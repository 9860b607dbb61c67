"""The findings of `doctor` and `explain`."""

from collections.abc import Sequence

from rich.text import Text

from kbisect.model import Cause, Remark
from kbisect.report.document import SCHEMA, Json
from kbisect.report.screen import Row, new_console, print_rows


def remarks_document(remarks: Sequence[Remark]) -> Json:
    findings = [
        {
            "cause": each.cause,
            "summary": each.summary,
            "evidence": each.evidence or None,
            "remedy": each.remedy,
        }
        for each in remarks
    ]
    return {"schema": SCHEMA, "cause": remarks[0].cause if remarks else None, "findings": findings}


def print_remarks(rows: list[Row], remarks: Sequence[Remark], all_clear: Text) -> None:
    """`rows` come first, and `all_clear` stands for no remarks."""
    print_rows(console := new_console(), rows)
    for each in remarks:
        cause = f"{each.cause}: {each.summary}"
        print_rows(console, [("Cause", cause), ("Evidence", each.evidence), ("Next", each.remedy)])
    if not remarks:
        console.print(all_clear)


def exit_status(remarks: Sequence[Remark]) -> int:
    return 0 if not remarks else 125 if remarks[0].cause == Cause.ENVIRONMENT else 1
