from kbisect.model import Cause, Diagnosis


class CannotJudge(Exception):
    """kbisect can give no answer; the message says why. The command exits with 125."""


class CannotRun(CannotJudge):
    """One run of a test gave no result. In a trial, that counts against the patch."""


class Obstacle(CannotJudge):
    """The machine stops the test, for a known cause. It never counts against a patch."""

    def __init__(self, cause: Cause, summary: str, advice: str) -> None:
        super().__init__(cause, summary, advice)
        self.diagnosis = Diagnosis(cause, summary, advice)

    def __str__(self) -> str:
        return f"{self.diagnosis.summary} {self.diagnosis.advice}"
