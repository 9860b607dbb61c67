class CannotJudge(Exception):
    """kbisect can give no answer; the message says why. The command exits with 125."""


class CannotRun(CannotJudge):
    """One run of a test gave no result. In a trial, that counts against the patch."""
