"""Reads what each test framework prints."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from kbisect.harness.output import shortened

_MAX_LINES = 200  # a failure's words run on into whatever the test prints next


@dataclass(frozen=True)
class Reading:
    """The first failure, as a framework printed it."""

    test_case: str | None
    message: str
    values: Mapping[str, str]
    threw: bool


class Framework(ABC):
    break_argument: str  # makes it stop in the debugger at a failed check
    signs: str  # the pattern by which its output is known
    failure: str  # its group is the message
    title: str  # its group names the test case of the failures below it
    exception: str  # the words in a message that tell of one
    summary: str  # the pattern of its closing record
    bad_summary: str  # of one that counts a failure

    def records_failure(self, output: str) -> bool:
        """The closing record decides if there is one, since a failure may be allowed or expected."""
        if re.search(self.summary, output, re.M):
            return bool(re.search(self.bad_summary, output, re.M))
        return self.first_failure(output) is not None

    def first_failure(self, output: str) -> Reading | None:
        if not (found := re.search(self.failure, output, re.M | re.S)):
            return None
        message = "\n".join(map(shortened, found[1].strip().split("\n", _MAX_LINES)[:_MAX_LINES]))
        titles = re.findall(self.title, output[: found.start()], re.M)
        test_case = _unwrapped(titles[-1]) if titles else None
        return Reading(test_case, message, self.values_in(message), self.exception in message)

    @abstractmethod
    def values_in(self, message: str) -> dict[str, str]: ...

    @abstractmethod
    def why_unchecked(self, output: str) -> str | None: ...

    @abstractmethod
    def only(self, test_case: str) -> tuple[str, ...]:
        """The arguments that run one test case."""


class GoogleTest(Framework):
    break_argument = "--gtest_break_on_failure"
    signs = r"\[==========\] "
    failure = r"^[^\n]*: Failure\n(.*?)(?=^[^\n]*: Failure$|^\[ +[A-Z]+ +\]|\Z)"
    title = r"^\[ RUN      \] (\S+)"
    exception = "C++ exception"
    summary = r"^\[  PASSED  \] \d+ test"
    bad_summary = r"^\[  FAILED  \] "

    def values_in(self, message: str) -> dict[str, str]:
        patterns = (
            r"^  (\S.*)\n    Which is: (.*)",
            r"^(.*) evaluates to (.*?)(?:,|, and|\.)?$",
            r"^Value of: (.*)\n(?:Expected.*\n)?  Actual: (.*)",
        )
        values = {name: value for pattern in patterns for name, value in re.findall(pattern, message, re.M)}
        if order := re.search(r"^Expected: \((.*)\) [<>!=]+ \((.*)\), actual: (.*) vs (.*)", message, re.M):
            values |= {order[1]: order[3], order[2]: order[4]}
        return values

    def why_unchecked(self, output: str) -> str | None:
        if not re.search(r"^\[  PASSED  \] 0 tests", output, re.M):
            return None
        if "[  SKIPPED ]" in output:
            return "every test was skipped"
        pattern = re.search(r"Google Test filter = (.*)", output)
        return f"no test matches the filter {pattern[1]}" if pattern else "no test ran"

    def only(self, test_case: str) -> tuple[str, ...]:
        return (f"--gtest_filter={test_case}",)


class Catch2(Framework):
    break_argument = "--break"
    signs = r"is a Catch2? v\d|^All tests passed \(|^test cases: +\d+ \||^No tests ran|^No test cases matched"
    failure = r"^[^\n]*: FAILED:\n(.*?)(?:\n\n|\Z)"
    title = r"^-{79}\n((?:\S.*\n)+?)(?: .*\n)*-{79}\n"
    exception = "unexpected exception"
    summary = r"^All tests passed \(|^test cases: +\d+ \|"
    bad_summary = r"^test cases:.*\| +[1-9]\d* failed(?! as expected)"

    def values_in(self, message: str) -> dict[str, str]:
        check = re.search(r"\w+\( (.*) \)\nwith expansion:\n((?:  .*\n?)+)", message)
        return _paired(check[1], " ".join(check[2].split())) if check else {}

    def why_unchecked(self, output: str) -> str | None:
        if re.search(r"^No tests ran", output, re.M):
            return "no test ran"
        return "no assertion ran" if re.search(r"^assertions: - none -", output, re.M) else None

    def only(self, test_case: str) -> tuple[str, ...]:
        # A leading dash would make the name an option.
        return (re.sub(r'([\\,\[\]*~"]|^[-/])', r"\\\1", test_case),)


class Doctest(Framework):
    break_argument = "--dt-no-breaks=false"
    signs = r"\[doctest\] "
    failure = r"^[^\n]*: (?:FATAL )?ERROR: (.*?)(?:\n\n|\Z)"
    title = r"^TEST CASE: +(.*)"
    exception = "THREW exception"
    summary = r"^\[doctest\] Status: "
    bad_summary = r"^\[doctest\] Status: FAILURE"

    def values_in(self, message: str) -> dict[str, str]:
        check = re.search(r"\w+\( (.*) \) is NOT correct!\n +values: \w+\( (.*) \)", message)
        return _paired(check[1], check[2]) if check else {}

    def why_unchecked(self, output: str) -> str | None:
        if re.search(r"test cases: +0 \|", output):
            return "no test ran"
        return "no assertion ran" if re.search(r"assertions: +0 \|", output) else None

    def only(self, test_case: str) -> tuple[str, ...]:
        return ("--dt-test-case=" + test_case.replace(",", "\\,"),)


def framework_of(output: str) -> Framework | None:
    frameworks = (GoogleTest(), Catch2(), Doctest())
    return next((each for each in frameworks if re.search(each.signs, output, re.M)), None)


def _unwrapped(title: str) -> str:
    return " ".join(title.split()) if "\n" in title else title


def _paired(expression: str, expansion: str) -> dict[str, str]:
    """`a[i] == Approx(b)` and `1 == Approx( 2 )` give a value for each side."""
    names, values = (re.split(r"\s+(?:[=!<>]=|[<>])\s+", text.strip()) for text in (expression, expansion))
    if len(names) != 2 or len(values) != 2:
        return {}
    return {
        name: re.sub(r"^Approx\( (.*) \)$", r"\1", value) for name, value in zip(names, values, strict=True)
    }
