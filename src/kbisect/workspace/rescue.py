"""Mends files that an editor saved while they held a patch. The watchdog uses it too."""

import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from kbisect.model import Entry
from kbisect.support.entries import digest_of, naming, put, read_entry, write_whole
from kbisect.workspace.unpatching import unpatched


class Rescue:
    def __init__(self, state: Path) -> None:
        self._state = state.resolve()
        self._folder = self._state / "journal.versions"

    def prepare(self, file: Path, entry: Entry | None) -> None:
        """Before the entry is put in the file. An editor may save it back at any later time."""
        self._folder.mkdir(exist_ok=True)
        if entry and _is_text(entry) and not os.path.lexists(version := self._folder / digest_of(entry)):
            with naming(version):
                version.write_bytes(entry.data)
        with suppress(OSError):  # it is new, has been linked already, or is on another disk
            if file.lstat().st_nlink > 1:
                os.link(file, self._link_to(file), follow_symlinks=False)

    def mend_hard_links(self, file: Path, original: Entry | None, written: Sequence[str]) -> None:
        """An editor that saves by renaming leaves the patch under the file's other names."""
        held = read_entry(link := self._link_to(file))
        if held and original and _is_text(held) and _is_text(original) and digest_of(held) in written:
            put(link, original, is_lasting=True)

    def take_patch_out(
        self, file: Path, original: Entry | None, written: Sequence[str], recent: Sequence[bytes]
    ) -> str:
        """`written` are the digests of what was put in the file. Returns what to tell the user."""
        warning, now = f"{file} was edited while kbisect had a patch in it", read_entry(file)
        if not original:
            return f"{warning}, and is left as it is."
        copy = self.keep_copy(file, original.data, "original")
        if now and _is_text(now) and _is_text(original):
            stored = (read_entry(self._folder / digest) for digest in filter(str.isalnum, written))
            versions = [
                *filter(None, recent),
                *(each.data for each in stored if each and digest_of(each) in written),
            ]
            data, is_clean = unpatched(now.data, original.data, versions)
            if data != now.data:
                saved = self.keep_copy(file, now.data, "saved")
                put(file, now._replace(data=data), is_lasting=True)
                outcome = (
                    "the patch is taken out" if is_clean else "so does the part of the patch that it overlaps"
                )
                return (
                    f"{warning}. Your edit stays, and {outcome}. The file as you saved it is in {saved}, "
                    f"and the original in {copy}."
                )
        doubt = "If your edit is in the patch's own lines, those are still there."
        return f"{warning}, and is left as it is. {doubt} The original is in {copy}."

    def keep_copy(self, file: Path, data: bytes, suffix: str) -> Path:
        write_whole(copy := self._state / f"{file.name[:50]}.{sha256(data).hexdigest()[:8]}.{suffix}", data)
        return copy

    def forget(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def _link_to(self, file: Path) -> Path:
        return self._folder / f"{sha256(os.fsencode(file)).hexdigest()}.link"


def _is_text(entry: Entry) -> bool:
    return not stat.S_ISLNK(entry.mode) and b"\0" not in entry.data
