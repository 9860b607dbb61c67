import re

from kbisect.harness.frameworks.base import Reading, message_in

_FAILURE = re.compile(r"^[^\n]*: Failure\n(.*?)(?=^[^\n]*: Failure$|^\[ +[A-Z]+ +\]|\Z)", re.M | re.S)
_VALUES = (
    r"^  (\S.*)\n    Which is: (.*)",
    r"^(.*) evaluates to (.*?)(?:,|, and|\.)?$",
    r"^Value of: (.*)\n(?:Expected.*\n)?  Actual: (.*)",
)
_ORDERING = re.compile(r"^Expected: \((.*)\) [<>!=]+ \((.*)\), actual: (.*) vs (.*)", re.M)


class GoogleTest:
    break_arguments = ("--gtest_break_on_failure",)

    def recognises(self, output: str) -> bool:
        return "[==========] " in output

    def first_failure(self, output: str) -> Reading | None:
        if not (found := _FAILURE.search(output)):
            return None
        message = message_in(found[1])
        values = {name: value for pattern in _VALUES for name, value in re.findall(pattern, message, re.M)}
        if ordering := _ORDERING.search(message):
            values |= {ordering[1]: ordering[3], ordering[2]: ordering[4]}
        started = re.findall(r"^\[ RUN      \] (\S+)", output[: found.start()], re.M)
        return Reading(started[-1] if started else None, message, values, "C++ exception" in message)

    def why_unchecked(self, output: str) -> str | None:
        if not re.search(r"^\[  PASSED  \] 0 tests", output, re.M):
            return None
        if "[  SKIPPED ]" in output:
            return "every test was skipped"
        pattern = re.search(r"Google Test filter = (.*)", output)
        return f"no test matches the filter {pattern[1]}" if pattern else "no test ran"

    def only(self, test_case: str) -> tuple[str, ...]:
        return (f"--gtest_filter={test_case}",)
