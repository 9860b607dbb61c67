"""The write-ahead journal of the user's sources."""

import base64
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kbisect.model import Entry
from kbisect.support.entries import (
    clear,
    data_of,
    digest_of,
    files_in,
    naming,
    put,
    read_entry,
    remove_compiled,
    reserved_folders,
    touch,
    write_whole,
)
from kbisect.workspace.rescue import Rescue
from kbisect.workspace.spared import Spared

VERSION = 1
_SLACK = 16384  # for a file's last block and its folder's entry


@dataclass
class Journal:
    path: Path
    root: Path
    seal: str = ""  # known only in this very tree, so a copied or planted journal lacks it
    originals: dict[Path, Entry | None] = field(default_factory=dict)
    written: dict[Path, list[str]] = field(default_factory=dict)  # digests of all that was put in each file
    recent: dict[Path, list[bytes]] = field(default_factory=dict)  # what a write that is cut short can mix
    touched: set[Path] = field(default_factory=set)
    folders: set[Path] = field(default_factory=set)  # made for new files
    discarded: set[Path] = field(default_factory=set)  # products that are remade only when they are missing

    @classmethod
    def load(cls, path: Path, root: Path, seal: str) -> "Journal":
        journal = cls(path, root, seal)
        if path.exists():
            try:
                journal._take(json.loads(path.read_bytes()))
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
                raise OSError(
                    f"{path} is damaged, so a patch may still be in your sources. Check them, then delete it."
                ) from None
        return journal

    def _take(self, stored: dict[str, Any]) -> None:
        if stored["version"] > VERSION:
            raise OSError(f"{self.path} was written by a newer kbisect, which must put the sources back")
        then, is_sealed = Path(stored["root"]), bool(self.seal) and stored["seal"] == self.seal

        def here(name: str) -> Path:
            """The tree may have been moved or copied."""
            file = Path(os.path.normpath(name))
            return self.root / file.relative_to(then) if file.is_relative_to(then) else file

        def is_allowed(file: Path) -> bool:
            return is_sealed or (self.root in file.parents and not reserved_folders(file, self.root))

        for name, fields in stored["files"].items():
            if not is_allowed(file := here(name)):
                raise OSError(
                    f"{self.path} is from another tree: it names {name!r}. Nothing was changed. "
                    "Check that no patch is left in your sources, then delete it."
                )
            data = fields["original"]
            self.originals[file] = None if data is None else Entry(_decoded(data), int(fields["mode"]))
            self.written[file] = list(fields["written"])
            self.recent[file] = list(map(_decoded, fields["recent"]))
        discarded = stored.get("discarded", ())  # 0.1.0 discarded nothing
        self.touched, self.folders, self.discarded = (
            {file for file in map(here, names) if is_allowed(Path(os.path.realpath(file)))}
            for names in (stored["touched"], stored["folders"], discarded)
        )

    def save(self) -> None:
        files = {
            str(file): {
                "original": entry and _encoded(entry.data),
                "mode": entry and entry.mode,
                "written": self.written[file],
                "recent": list(map(_encoded, self.recent[file])),
            }
            for file, entry in self.originals.items()
        }
        stored = {"version": VERSION, "root": str(self.root), "seal": self.seal, "files": files}
        sets = {"touched": self.touched, "folders": self.folders, "discarded": self.discarded}
        paths = {name: sorted(map(str, each)) for name, each in sets.items()}
        write_whole(self.path, json.dumps(stored | paths).encode())

    def write(self, entries: Mapping[Path, Entry | None]) -> None:
        self.recent = {file: versions[-1:] for file, versions in self.recent.items()}
        for file, entry in entries.items():
            self.originals.setdefault(file, now := read_entry(file))
            self.written.setdefault(file, []).append(digest_of(entry))
            self.recent[file] = [data_of(now), data_of(entry)]
            self.folders.update(folder for folder in file.parents if entry and not folder.is_dir())
        self.save()
        for file, entry in entries.items():
            self.rescue.prepare(file, entry)
        with suppress(FileNotFoundError):
            self._reserve.replace(self._reserve_in_use)
        with naming(self._reserve), self._reserve_in_use.open("ab") as reserve:
            size = sum(len(data_of(each)) + _SLACK for each in self.originals.values())
            os.posix_fallocate(reserve.fileno(), 0, size)
        for step in (clear, put):  # a file may take the place of a folder, or a folder that of a file
            for file, entry in entries.items():
                step(file, entry)
        self._reserve_in_use.replace(self._reserve)

    def adopt(self, file: Path, entry: Entry | None) -> None:
        """What the build has put in the file counts as kbisect's own. A copy stays, should that be wrong."""
        if entry:
            self.rescue.keep_copy(file, entry.data, "found")
        self.written[file].append(digest_of(entry))
        self.save()

    @property
    def spared(self) -> Spared:
        return Spared(self.root, self.path.parent)

    @property
    def rescue(self) -> Rescue:
        return Rescue(self.path.parent)

    @property
    def _reserve(self) -> Path:
        """Holds room for the originals, should the disk fill up. While it exists, no write is under way."""
        return self.path.with_suffix(".room")

    @property
    def _reserve_in_use(self) -> Path:
        return self.path.with_suffix(".busy")

    def _release(self) -> None:
        for each in (self._reserve, self._reserve_in_use):
            each.unlink(missing_ok=True)

    def is_ours(self, file: Path) -> bool:
        """False if someone else has edited it since."""
        now = read_entry(file)
        return digest_of(now) in (digest_of(self.originals[file]), *self.written[file])

    def _is_torn(self, file: Path) -> bool:
        """Writes go over the old bytes, so each byte of one that was cut short is some version's."""
        now, versions = read_entry(file), [data_of(self.originals[file]), *self.recent[file]]
        return (
            now is not None
            and len(now.data) >= min(map(len, versions))
            and all(
                any(place < len(each) and each[place] == byte for each in versions)
                for place, byte in enumerate(now.data)
            )
        )

    def roll_back(self, is_last: bool = True) -> list[str]:
        """Puts the sources back with new times, so that nothing built from a patch passes for up to date.

        If it is not the last step, a build follows, and the spared files wait for that.
        """
        may_be_torn = not self._reserve.exists()
        self._release()
        warnings: list[str] = []
        errors: list[OSError] = []

        @contextmanager
        def going_on() -> Iterator[None]:
            try:
                yield
            except OSError as error:
                errors.append(error)

        ours, torn = {}, {}
        for file, original in self.originals.items():
            with going_on():
                if self.is_ours(file):
                    ours[file] = original
                elif may_be_torn and self._is_torn(file):
                    ours[file], torn[file] = original, data_of(read_entry(file))
                else:
                    warnings.append(
                        self.rescue.take_patch_out(file, original, self.written[file], self.recent[file])
                    )
        for file, data in torn.items():
            with suppress(OSError):  # an edit could look the same, but the source needs the room more
                copy = self.rescue.keep_copy(file, data, "found")
                warnings.append(f"{file} was half written, and is put back. What it held is in {copy}.")
        for file, original in ours.items():
            with going_on():
                clear(file, original)
        for file, original in ours.items():
            with going_on():
                if original and (strays := files_in(file)):
                    aside = shutil.move(file, self.path.with_name(f"{file.name[:50]}.{time.time_ns()}"))
                    warnings.append(f"{strays[0]} was in the way of {file}. Its folder is now {aside}.")
                put(file, original, is_lasting=True)
        for file, original in self.originals.items():
            with going_on():
                self.rescue.mend_hard_links(file, original, self.written[file])
        for folder in sorted(self.folders, reverse=True):
            with suppress(OSError):  # a build has left something in it
                folder.rmdir()
        _outdate({*self.touched, *self.originals})
        with going_on():
            remove_compiled(self.discarded)
        if is_last and not errors:
            warnings += self.spared.put_back(is_built=False)
        if errors:
            failure = f"not every source could be put back: {errors[0]}."
            remedy = f"The originals are safe in {self.path}. Mend that, and run kbisect again."
            raise OSError(" ".join([failure, remedy, *warnings]))
        self.forget()
        return warnings

    def forget(self) -> None:
        self.path.unlink(missing_ok=True)
        self._release()
        self.rescue.forget()
        self.originals, self.written, self.recent = {}, {}, {}
        self.touched, self.folders, self.discarded = set(), set(), set()


def _outdate(files: Iterable[Path]) -> None:
    for file in files:
        with suppress(OSError):  # it is gone, or kbisect could not touch it before either
            if os.path.realpath(file) == str(file):
                touch(file)


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _decoded(text: str) -> bytes:
    return base64.b64decode(text, validate=True)


def notes_of(path: Path) -> Path:
    """What the watchdog had to say, kept for the next run: its terminal may be gone."""
    return path.with_suffix(".notes")
