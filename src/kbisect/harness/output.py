"""What a test's own words say, where no framework speaks for it."""

import re
from collections.abc import Callable, Iterator
from functools import partial

LinePredicate = Callable[[str], bool]

# VERDICT and COMPLAINT are also given to RE2, which has no look-around.
_OUTRIGHT = (
    r"\b(FAIL(ED|URE|S)?|MISMATCH|INCORRECT)\b|^\s*not ok\b|\*\*\* \d+ failures? (is|are) detected"
    r"|(?i:\btests? (\S+ )?failed\b)"
)
VERDICT = re.compile(
    _OUTRIGHT + r"|(?i:\b(checks?|verification|validation) failed\b|\bmismatch at\b|(^|: |\.\. ?)failed\W*$"
    r"|\b(results?|arrays|outputs?) (differs?\b|(is |are )?(incorrect|wrong)\b|do(es)?( not|n't) match))"
)
COMPLAINT = re.compile(
    r"fail|mismatch|differ(s|ent)?\b|wrong|incorrect|\bexpected\b|\bwant(ed)?\b|\bnot ok\b|!=|^\W*error\b"
    r"|\berror at (index|element|position|\d+:)",
    re.I,
)
_BAD = r"(fail|mismatch|differ|wrong|incorrect|error)\w*"
_THINGS = r"(tests?|checks?|cases?|elements?|values?|results?|count)"
# Words that count no failure, name the possibility of one, or give a measurement.
_DENIAL = re.compile(
    rf"\b((?<!test )(?<!case )(?<!rank )(?<!gpu )(?<!device )(?<![#.])0|no|zero|without|expected)\s+"
    rf"((of \d+ )?{_THINGS}\s+)?{_BAD}( at\b)?"
    rf"|{_BAD}( {_THINGS})?[\s:=]+0(?=\s*($|[,;|)/]|of\b|out of\b|pass|skip))"
    rf"|\bpass\w*(\s*[/|]\s*|\s+or\s+|\s+){_BAD}|{_BAD}(\s*[/|]\s*|\s+or\s+)pass"
    rf"|{_BAD}[ -](rate|ratio|threshold|tolerance|limit|probability|mode|fast|safe|if|when|unless|means)\b"
    rf"|\b(max\w*|largest|worst|mean|average)\b.{{0,20}}(error|mismatch) at|\bmismatch at most"
    r"|\bdiffers? (by|at most|only|within)\b",
    re.I,
)
_EXCUSE = re.compile(
    r"as expected|\(expected\)|\bxfail|\bwarning\b|\bretrying\b|\bfalling back\b|# TODO\b", re.I
)
_SUCCESS = re.compile(r"(?<!NOT )\b(PASS(ED)?|OK)\W*$|(?<!not )\bok\W*$")
_ALL_IS_WELL = re.compile(r"(?<!not )\b(pass(ed)?|ok|success(ful)?)\b", re.I)
_SKIP = re.compile(
    r"\bskip(ped|ping)?\b|\bwaived\b|\bno (usable |suitable |cuda[- "
    r"]capable |cuda )?(gpu|device)|without (gpu|cuda)",
    re.I,
)
_LINE_LENGTH = 1000


def is_verdict(line: str) -> bool:
    """Does it say that the test, or a part of it, has failed? A measured error says no such thing."""
    return bool(VERDICT.search(line) and VERDICT.search(_claims(line)))


def declares_failure(output: str) -> bool:
    """Whatever the exit status. Only an outright FAIL stands against a later word of success."""
    verdicts = list(matching_lines(output, is_verdict))
    if not verdicts or any(re.search(_OUTRIGHT, _claims(line)) for _, line in verdicts):
        return bool(verdicts)
    return not _ALL_IS_WELL.search(output[verdicts[-1][0] :].partition("\n")[2])


def is_complaint(line: str) -> bool:
    """Does it describe a failure, in a test that is known to have one?"""
    return is_verdict(line) or bool(COMPLAINT.search(line) and COMPLAINT.search(_claims(line)))


def _claims(line: str) -> str:
    """What is left of it that could tell of a failure."""
    has_passed = _SUCCESS.search(line) and not re.search(rf"\d+ {_BAD}|{_BAD}\W+\d", line, re.I)
    return "" if has_passed or _EXCUSE.search(line) else _DENIAL.sub("", line)


def first_complaint(output: str) -> str | None:
    return next((line for _, line in matching_lines(output, is_complaint)), None)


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
