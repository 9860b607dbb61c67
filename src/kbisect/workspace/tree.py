"""The user's sources, patched in place under a lock and a journal."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from kbisect.model import Entry, Overlay, Variant
from kbisect.support import children
from kbisect.support.entries import read_entry, remove_compiled, touch
from kbisect.support.errors import CannotJudge
from kbisect.workspace.journal import Journal
from kbisect.workspace.lock import JOURNAL, Hold, locked, remove_folders
from kbisect.workspace.vigil import Vigil

T = TypeVar("T")

# The watchdog sees the standard library and this very kbisect, and no module that a patch could touch.
_RUN_SCRIPT = (
    "import runpy, sys; sys.path.append(sys.argv[1]); del sys.argv[:2]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
_TRIES = 4  # of one piece of work, over whose sources someone keeps saving


class Tree:
    def __init__(
        self,
        log: Journal,
        mark: str,
        scratch: Path,
        say: Callable[[str], object],
        check_interrupt: Callable[[], None],
    ) -> None:
        self._check_interrupt = check_interrupt
        self._journal, self._mark, self.scratch, self._say = log, mark, scratch, say
        self._patches: Mapping[Path, bytes] = {}
        self._overlay: Overlay = {}
        self._vigil = Vigil(log)
        self.unsaid: list[str] = []  # warnings that an interrupt must not lose

    def read(self, variant: Variant, file: Path) -> bytes | None:
        """Whichever variant is on the disk."""
        if (file := file.resolve()) in variant.edits:
            return variant.edits[file]
        holders = (each for each in (variant.revision.overlay, self._journal.originals) if file in each)
        holder = None if file in self._vigil.remade else next(holders, None)
        entry = holder[file] if holder else read_entry(file)
        return entry.data if entry else None

    def lay(self, overlay: Overlay) -> list[Path]:
        """Puts another version of the project under the patches. Returns the files that it had to write."""
        self._overlay, self._vigil.remade = overlay, {}
        return self.show({})

    def show(self, files: Mapping[Path, bytes]) -> list[Path]:
        """Makes these the only patches to the sources. Returns the files that it had to write."""
        wanted = {**self._journal.originals, **self._overlay, **self._vigil.remade}
        wanted |= {file.resolve(): Entry(data, file.stat().st_mode) for file, data in files.items()}
        self._patches = files
        changed = {file: entry for file, entry in wanted.items() if read_entry(file) != entry}
        for file in changed:
            self._vigil.admit(file)
            if file not in self._journal.originals:
                self._require_no_other_run(file)
        if changed:
            with children.uninterrupted():
                self._journal.write(changed)
            self._vigil.expect(changed)
        return list(changed)

    def watch(
        self, sources: Iterable[Path], is_generated: Callable[[Path], bool], targets: Set[Path] = frozenset()
    ) -> None:
        """From now on, `steadily` holds these to what they are, as it does the files that kbisect writes.

        `targets` are the files that the build has a rule for.
        """
        self._vigil.watch(map(Path.resolve, sources), is_generated, targets)

    @property
    def watched(self) -> dict[Path, str]:
        """With the digest of what each holds."""
        return self._vigil.digests

    @property
    def touched(self) -> set[Path]:
        return set(self._journal.touched)

    def steadily(self, work: Callable[[], T], discard: Callable[[], object] = lambda: None) -> T:
        """The work is discarded, and done again, if anybody wrote a source between its start and its end."""
        self._check_interrupt()
        if self._set_right():
            discard()
        for _ in range(_TRIES):
            try:
                result = work()
            except CannotJudge:
                if not (written := self._set_right()):
                    raise
            else:
                if not (written := self._set_right()):
                    return result
            discard()
            self._say(f"{written[0]} was saved meanwhile, so the last step is done again.")
        raise CannotJudge(f"{written[0]} keeps being saved over. Turn off your editor's automatic saving.")

    def _set_right(self) -> list[Path]:
        """Puts back what an editor's older text has replaced, and returns the files that others wrote."""
        if written := self._vigil.saved_over(self._overlay):
            self.show(self._patches)
            # Anything may have been built from the other text, and be newer than it.
            self.touch(file for file in {*written, *self._journal.touched} if not file.is_symlink())
        return written

    def spare(self, files: Iterable[Path], is_likely: bool = True) -> None:
        """Copies them before a build can write over them. One that a build just made is left out."""
        unpatched = set(files) - self._journal.originals.keys()
        self._journal.spared.add(filter(self._vigil.is_from_before, unpatched), is_likely)

    def _require_no_other_run(self, file: Path) -> None:
        """A submodule has a lock of its own, and a patch made under that must not pass for an original."""
        for folder in file.parents:
            if folder != self._journal.root and os.path.exists(folder / ".kbisect" / JOURNAL):
                raise CannotJudge(f"another kbisect is at work in {folder}, or was cut off there")

    def touch(self, files: Iterable[Path]) -> None:
        """Has the build remake them, now and again after the sources are put back."""
        self._journal.touched.update(files := list(filter(_can_touch, map(Path.resolve, files))))
        self._journal.save()
        for file in files:
            touch(file)
        self._vigil.forgive(files)

    def discard(self, products: Iterable[Path]) -> None:
        """Has the build remake them by their absence, now and again after the sources are put back."""
        if products := set(products):
            self._journal.discarded |= products
            self._journal.save()
            remove_compiled(products)

    def keep(self) -> list[str]:
        """The patches become the user's."""
        warnings = [
            f"{file} changed during the run, and the fix may have undone that. As it was, it is in "
            f"{self._journal.rescue.keep_copy(file, original.data, 'original')}."
            for file in self._vigil.saved_meanwhile
            if (original := self._journal.originals.get(file)) and original != read_entry(file)
        ]
        self._journal.forget()
        self._vigil.forget()
        self._patches = {}
        return warnings

    def restore(self, is_last: bool = True) -> list[str]:
        with children.uninterrupted():
            children.stop_marked(self._mark)
            self._overlay, self._patches = {}, {}
            self._vigil.forget()
            return self._journal.roll_back(is_last)

    def settle(self, rebuild: Callable[[], object], keeps: bool = False) -> list[str]:
        """Restores or keeps, then builds. If that fails or is cut off, what it half wrote is made again."""
        files, products = {*self._journal.touched, *self._journal.originals}, self._journal.discarded
        with children.uninterrupted():
            self.unsaid += self.keep() if keeps else self.restore(is_last=False)
            self.touch(file for file in files if not file.is_symlink())
            self.discard(products)
        try:
            rebuild()
            is_overwritten = self._journal.spared.is_overwritten()
            self.unsaid += self._journal.spared.put_back(is_built=True)
            if is_overwritten:
                self._vigil.forget()
                rebuild()
            self._journal.forget()
        except CannotJudge as error:
            self.unsaid.append(f"The last rebuild failed, so build again before you run anything:\n{error}")
        warnings, self.unsaid = self.unsaid, []
        return warnings


def _can_touch(file: Path) -> bool:
    return file.is_file() and (os.access(file, os.W_OK) or file.stat().st_uid == os.geteuid())


@contextmanager
def borrowed(root: Path, warn: Callable[[str], object], is_spread: bool = False) -> Iterator[Tree]:
    """With `is_spread`, other nodes can reach the tree's scratch folder."""
    with (
        children.remembering_interrupts() as check_interrupt,
        locked(root, warn, is_spread) as hold,
        _start_watchdog(hold) as watchdog,
    ):
        tree = Tree(hold.log, hold.mark, hold.folders[-1], warn, check_interrupt)
        os.environ[hold.mark] = "1"
        try:
            yield tree
        finally:
            with children.uninterrupted():
                del os.environ[hold.mark]
                try:
                    tree.unsaid += tree.restore()
                finally:
                    remove_folders(hold.folders)
                    watchdog.kill()
                    watchdog.wait()
                    for warning in tree.unsaid:
                        warn(warning)


def _start_watchdog(hold: Hold) -> subprocess.Popen[bytes]:
    """It shares the lock, so no other run starts before it has finished."""
    log, script = hold.log, Path(__file__).with_name("watchdog.py")
    python = (sys.executable, "-ISc", _RUN_SCRIPT, str(script.parents[2]))
    # It inherits the mask, and so outlasts a signal to all of a job's processes.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, children.INTERRUPTS)
    try:
        return subprocess.Popen(
            [*python, script, log.path, log.root, log.seal, hold.mark, *hold.folders],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            pass_fds=[hold.lock],
            start_new_session=True,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
