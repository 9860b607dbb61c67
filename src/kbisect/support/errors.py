from kbisect.model import Cause, Remark


class CannotJudge(Exception):
    """kbisect can give no answer; the message says why. The command exits with 125."""


class CannotRun(CannotJudge):
    """One run of a test gave no result. In a trial, that counts against the patch."""


class Unprepared(CannotRun):
    """What a test needs before it starts is missing or has failed. ctest counts that as a failure."""


class DoesNotCompile(CannotJudge):
    """The message is the compiler's."""

    def __init__(self, message: str = "", log: str = "") -> None:
        super().__init__(message)
        self.log = log or message  # all that it said


class TooSlow(CannotRun):
    """Its arguments are the test, and the seconds that it had."""

    def __str__(self) -> str:
        test, seconds = self.args
        return (
            f"{test.name} was still making progress after {seconds:g} s. Raise --timeout, "
            "or run a smaller case."
        )


class Obstacle(CannotJudge):
    """The machine stops the test, for a known cause. It never counts against a patch."""

    def __init__(self, cause: Cause, summary: str, remedy: str) -> None:
        super().__init__(cause, summary, remedy)
        self.remark = Remark(cause, summary, remedy)

    def __str__(self) -> str:
        return f"{self.remark.summary} {self.remark.remedy}"


class MustRunAlone(Exception):
    """A test that ran beside others was about to do something that they could notice, and was ended."""
