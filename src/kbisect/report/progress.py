"""Live progress, on standard error."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from kbisect.model import Trial
from kbisect.report.diagnoses import trial_title
from kbisect.report.screen import new_console, plain, plain_line

_WORTH_A_LINE = 1.0  # seconds


class Progress:
    def __init__(self, quiet: bool = False) -> None:
        self._console = new_console(stderr=True, quiet=quiet)
        self._is_busy = False

    def say(self, message: str) -> None:
        self._console.print(plain(message))

    def tried(self, trial: Trial) -> None:
        self.say(f"  {trial_title(trial)}{' on the GPU' * (trial.device == 'gpu')}: {trial.outcome}")

    @contextmanager
    def step(self, title: str) -> Iterator[None]:
        """A spinner while it lasts; a step that took a while leaves a line."""
        was_busy, self._is_busy, start = self._is_busy, True, time.monotonic()
        try:
            with nullcontext() if was_busy else self._console.status(plain_line(title)):
                yield
        finally:
            self._is_busy = was_busy
        if (seconds := time.monotonic() - start) >= _WORTH_A_LINE and not was_busy:
            self._console.print(plain_line(f"{title} ({seconds:.0f} s)", "aside"))
