import re

from kbisect.harness.frameworks.base import Reading, message_in, paired

_FAILURE = re.compile(r"^[^\n]*: FAILED:\n(.*?)(?:\n\n|\Z)", re.M | re.S)
_SIGNS = r"is a Catch2? v\d|^All tests passed \(|^test cases: +\d+ \||^No tests ran|^No test cases matched"


class Catch2:
    break_arguments = ("--break",)

    def recognises(self, output: str) -> bool:
        return bool(re.search(_SIGNS, output, re.M))

    def first_failure(self, output: str) -> Reading | None:
        if not (found := _FAILURE.search(output)):
            return None
        message = message_in(found[1])
        titles = re.findall(r"^-{79}\n((?:\S.*\n)+?)(?: .*\n)*-{79}\n", output[: found.start()], re.M)
        check = re.search(r"\w+\( (.*) \)\nwith expansion:\n((?:  .*\n?)+)", message)
        values = paired(check[1], " ".join(check[2].split())) if check else {}
        return Reading(
            " ".join(titles[-1].split()) if titles else None,
            message,
            values,
            "unexpected exception" in message,
        )

    def why_unchecked(self, output: str) -> str | None:
        if re.search(r"^No tests ran", output, re.M):
            return "no test ran"
        return "no assertion ran" if re.search(r"^assertions: - none -", output, re.M) else None

    def only(self, test_case: str) -> tuple[str, ...]:
        # A leading dash would make the name an option.
        return (re.sub(r'([\\,\[\]*~"]|^[-/])', r"\\\1", test_case),)
