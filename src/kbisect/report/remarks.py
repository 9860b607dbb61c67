"""The findings of `doctor` and `explain`."""

from collections.abc import Iterator, Sequence

from kbisect.model import Cause, Remark
from kbisect.report.document import SCHEMA, Json
from kbisect.report.screen import Row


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


def remark_rows(remark: Remark) -> Iterator[Row]:
    yield "Cause", f"{remark.cause}: {remark.summary}"
    yield "Evidence", remark.evidence
    yield "Next", remark.remedy


def exit_status(remarks: Sequence[Remark]) -> int:
    return 0 if not remarks else 125 if remarks[0].cause == Cause.ENVIRONMENT else 1
