"""Judges a run as ctest does: cmake-properties(7), "Properties on Tests"."""

import re
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import partial

from kbisect.harness.output import LinePredicate
from kbisect.model import Criteria

_TOKEN = re.compile(r"\\(.)|\[(\^?)(.[^\]]*)\]|(.)", re.S)


class Ruling(Enum):
    PASSED = "it passes"
    SKIPPED = "its build counts it as skipped"
    BAD_STATUS = "its exit status is not 0"
    NO_MATCH = "its output does not match ctest's PASS_REGULAR_EXPRESSION"
    BAD_MATCH = "its output matches ctest's FAIL_REGULAR_EXPRESSION"
    SUCCEEDED = "it succeeds, and its WILL_FAIL or should_fail says that it must not"
    LATE = "it takes longer than the TIMEOUT that its build gives it"

    @property
    def is_failure(self) -> bool:
        return self not in (Ruling.PASSED, Ruling.SKIPPED)

    @property
    def is_by_property(self) -> bool:
        """Is it a failure that the test itself does not show?"""
        return self.is_failure and self is not Ruling.BAD_STATUS


def ruling_on(criteria: Criteria, status: int | None, output: str, seconds: float = 0) -> Ruling:
    # No property excuses a signal or a time-out.
    if status is None or status < 0:
        return Ruling.BAD_STATUS
    if criteria.seconds and seconds > criteria.seconds:
        return Ruling.LATE
    text = output.replace("\r\n", "\n")
    text += "\n" * bool(text and not text.endswith("\n"))  # ctest ends the last line
    if status == criteria.skip_status or matches(criteria.skips_on, text):
        return Ruling.SKIPPED
    if matches(criteria.fails_on, text):
        ruling = Ruling.BAD_MATCH
    elif criteria.passes_on:
        ruling = Ruling.PASSED if matches(criteria.passes_on, text) else Ruling.NO_MATCH
    else:
        ruling = Ruling.BAD_STATUS if status else Ruling.PASSED
    if criteria.will_fail:
        return Ruling.PASSED if ruling.is_failure else Ruling.SUCCEEDED
    return ruling


def telling_lines(criteria: Criteria, ruling: Ruling) -> Iterator[LinePredicate]:
    """Those that the ruling rests on: a forbidden one, or the wanted one with other values in it."""
    if ruling is Ruling.BAD_MATCH:
        yield partial(_is_forbidden, criteria.fails_on)
    elif ruling is Ruling.NO_MATCH:
        yield partial(_is_near_miss, criteria.passes_on)


def _is_forbidden(patterns: Sequence[str], line: str) -> bool:
    return matches(patterns, f"\n{line}\n") or matches(patterns, f"{line}\n")


def _is_near_miss(patterns: Sequence[str], line: str) -> bool:
    labels = (re.match(r"\^?([A-Za-z_ ]{3,}[:=]?)", each) for each in patterns)
    return any(label and label[1] in line for label in labels) and not matches(patterns, f"{line}\n")


def matches(patterns: Sequence[str], text: str) -> bool:
    if not patterns:
        return False
    import re2  # a user's pattern must not take for ever over megabytes

    return any(re2.search(each.encode(), text.encode()) for each in for_re2(patterns))


def for_re2(patterns: Sequence[str]) -> Iterator[str]:
    """string(REGEX), "Regex Specification": no classes or counts, and a dot matches a line's end too."""
    for pattern in patterns:
        import re2

        options = re2.Options()
        options.log_errors = False
        try:
            re2.compile(translated := f"(?s){_TOKEN.sub(_translated, pattern)}", options)
        except re2.error:
            continue  # in ctest, a malformed one never matches
        yield translated


def _translated(token: re.Match[str]) -> str:
    escaped, negation, members, plain = token.groups()
    if members:
        return "[" + negation + re.sub(r"[\\\[\]^]", r"\\\g<0>", members) + "]"
    if plain and plain not in "{}":
        return plain
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", escaped or plain)
