"""What a test's own words say, where no framework speaks for it."""

import re
from collections.abc import Callable, Iterator
from functools import partial

LinePredicate = Callable[[str], bool]

VERDICT = re.compile(
    r"\bFAIL(ED|URE|S)?\b|\bMISMATCH\b|\bINCORRECT\b"
    r"|(?i:\b(tests?|checks?|verification|validation) failed\b|\bmismatch at\b|\bresults? "
    r"(differs?|(is |are )?(incorrect|wrong))\b|\berror at\b)"
)
COMPLAINT = re.compile(
    r"fail|mismatch|differ(s|ent)?\b|wrong|incorrect|\bexpected\b|\bwant(ed)?\b|\bnot ok\b|!=|^\W*error\b",
    re.I,
)
_DENIAL = re.compile(
    r"\b(0|no|zero|without|expected)\s+(\w+\s+)?(fail|mismatch|differ|wrong|incorrect|error)|(fail|"
    r"mismatch|differ|wrong|incorrect|error)\w*\s*[:=]\s*0\b(?![.\w])"
    r"|\b(max\w*|largest|worst|mean|average)\b.{0,20}error at|as expected|\bxfail|\bwarning\b",
    re.I,
)
_SUCCESS = re.compile(r"(?<!NOT )\b(PASS(ED)?|OK)\W*$|(?<!not )\bok\W*$")
_SKIP = re.compile(
    r"\bskip(ped|ping)?\b|\bwaived\b|\bno (usable |suitable |cuda[- "
    r"]capable |cuda )?(gpu|device)|without (gpu|cuda)",
    re.I,
)
_LINE_LENGTH = 1000


def is_verdict(line: str) -> bool:
    """Does it declare a failure, whatever the exit status?"""
    return bool(VERDICT.search(line)) and not _DENIAL.search(line)


def is_complaint(line: str) -> bool:
    """Does it describe a failure, in a test that is known to have one?"""
    return bool(
        VERDICT.search(line) or (COMPLAINT.search(line) and not _SUCCESS.search(line))
    ) and not _DENIAL.search(line)


def is_skip(line: str) -> bool:
    return bool(_SKIP.search(line))


def looks_like(model: str) -> LinePredicate:
    """The same line but for its numbers."""
    return partial(_has_shape, _without_numbers(model))


def _has_shape(shape: str, line: str) -> bool:
    return _without_numbers(line) == shape


def _without_numbers(line: str) -> str:
    return re.sub(r"[-+]?(\d[\w.+-]*|nan|inf)", "#", line.strip())


def matching_lines(output: str, predicate: LinePredicate) -> Iterator[tuple[int, str]]:
    """With the offset of each. A very long line is taken in pieces."""
    for found in re.finditer(rf".{{1,{_LINE_LENGTH}}}\S{{0,40}}", output):
        if predicate(found[0]):
            yield found.start(), found[0].strip()


def shortened(text: str, length: int = _LINE_LENGTH) -> str:
    return text if len(text) <= length else f"{text[: length // 2]} ... {text[-length // 2 :]}"


def last_words(output: str) -> str:
    """The line near the end that most likely says why the test stopped."""
    lines = [shortened(line.strip()) for line in output[-(1 << 20) :].splitlines()[-80:] if line.strip()]
    telling = [
        line
        for line in lines
        if re.search(r"what\(\):|assert\w*\W.*fail|check failed", line, re.I) and not line.endswith("]")
    ]
    return ((telling or lines or [""])[-1]).removeprefix("what():").strip()
