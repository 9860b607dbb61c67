"""Puts steps into the tree, and pays for a real rebuild only when host code needs one."""

from collections.abc import Sequence

from kbisect.search.steps import Step, files_of
from kbisect.workbench import Workbench


class Stage:
    def __init__(self, bench: Workbench) -> None:
        self._bench = bench
        self._host_steps_built: list[Step] | None = []

    def show_sources(self, steps: Sequence[Step]) -> None:
        """For rules to read. Nothing is compiled."""
        self._bench.show(files_of(steps))

    def show(self, steps: Sequence[Step], rebuild: bool = False) -> bool:
        """Returns whether the project's own build ran."""
        host_steps = [step for step in steps if not step.candidate.is_device_only]
        # Device edits move the host's lines too, and stream rules go by those.
        rebuild = rebuild or bool(host_steps) or self._host_steps_built != [] or not self._bench.can_screen
        if rebuild:
            self._host_steps_built = None
        self._bench.screen(files_of(steps))
        if rebuild:
            self._bench.rebuild(files_of(steps))
            self._host_steps_built = host_steps
        return rebuild
