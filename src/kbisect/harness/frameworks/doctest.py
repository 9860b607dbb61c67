import re

from kbisect.harness.frameworks.base import Reading, message_in, paired

_FAILURE = re.compile(r"^[^\n]*: (?:FATAL )?ERROR: (.*?)(?:\n\n|\Z)", re.M | re.S)


class Doctest:
    break_arguments = ("--dt-no-breaks=false",)

    def recognises(self, output: str) -> bool:
        return "[doctest] " in output

    def first_failure(self, output: str) -> Reading | None:
        if not (found := _FAILURE.search(output)):
            return None
        message = message_in(found[1])
        titles = re.findall(r"^TEST CASE: +(.*)", output[: found.start()], re.M)
        check = re.search(r"\w+\( (.*) \) is NOT correct!\n +values: \w+\( (.*) \)", message)
        return Reading(
            titles[-1] if titles else None,
            message,
            paired(check[1], check[2]) if check else {},
            "THREW exception" in message,
        )

    def why_unchecked(self, output: str) -> str | None:
        if re.search(r"test cases: +0 \|", output):
            return "no test ran"
        return "no assertion ran" if re.search(r"assertions: +0 \|", output) else None

    def only(self, test_case: str) -> tuple[str, ...]:
        return ("--dt-test-case=" + test_case.replace(",", "\\,"),)
