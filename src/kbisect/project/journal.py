"""The write-ahead journal of the user's sources. Run as a script, it is the watchdog that outlives a kill."""

import base64
import json
import os
import signal
import stat
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

VERSION = 1


class Entry(NamedTuple):
    """A file or, by its mode, a symbolic link. None stands for one that does not exist."""

    data: bytes
    mode: int


def read_entry(file: Path) -> Entry | None:
    if file.is_symlink():
        return Entry(os.fsencode(os.readlink(file)), stat.S_IFLNK)
    return Entry(file.read_bytes(), file.stat().st_mode) if file.is_file() else None


@dataclass
class Journal:
    path: Path
    originals: dict[Path, Entry | None] = field(default_factory=dict)
    written: dict[Path, list[str]] = field(default_factory=dict)  # digests of all that was put in each file
    touched: set[Path] = field(default_factory=set)
    folders: set[Path] = field(default_factory=set)  # made for new files

    @classmethod
    def load(cls, path: Path) -> "Journal":
        if not path.exists():
            return cls(path)
        stored = json.loads(path.read_bytes())
        if stored["version"] > VERSION:
            raise OSError(f"{path} was written by a newer kbisect, which must put the sources back")
        journal = cls(
            path, touched=set(map(Path, stored["touched"])), folders=set(map(Path, stored.get("folders", ())))
        )
        for name, fields in stored["files"].items():
            data, mode = fields["original"], fields.get("mode", 0)
            journal.originals[Path(name)] = None if data is None else Entry(base64.b64decode(data), mode)
            journal.written[Path(name)] = fields["written"]
        return journal

    def save(self) -> None:
        files = {
            str(file): {
                "original": entry and base64.b64encode(entry.data).decode(),
                "mode": entry and entry.mode,
                "written": self.written[file],
            }
            for file, entry in self.originals.items()
        }
        paths = {"touched": sorted(map(str, self.touched)), "folders": sorted(map(str, self.folders))}
        with (draft := self.path.with_suffix(".new")).open("w") as out:
            json.dump({"version": VERSION, "files": files, **paths}, out)
            out.flush()
            os.fsync(out.fileno())
        draft.replace(self.path)

    def write(self, entries: Mapping[Path, Entry | None]) -> None:
        for file, entry in entries.items():
            if file not in self.originals:
                self.originals[file] = read_entry(file)
            self.written.setdefault(file, []).append(_digest(entry))
            self.folders.update(folder for folder in file.parents if entry and not folder.is_dir())
        self.save()
        _put(entries)

    def is_ours(self, file: Path) -> bool:
        """False if someone else has edited it since. An empty file is a write that a kill cut short."""
        now = read_entry(file)
        return (now is not None and not now.data) or _digest(now) in (
            _digest(self.originals[file]),
            *self.written[file],
        )

    def roll_back(self) -> list[str]:
        """Puts the sources back with new times, so that nothing built from a patch passes for up to date."""
        warnings = []
        ours = {file: entry for file, entry in self.originals.items() if self.is_ours(file)}
        for file in self.originals.keys() - ours.keys():
            warnings.append(f"{file} was edited while kbisect had a patch in it, and is left as it is.")
            if original := self.originals[file]:
                (copy := self.path.with_name(f"{file.name}.{time.time_ns()}.original")).write_bytes(
                    original.data
                )
                warnings[-1] += f" The original is in {copy}."
        _put(ours)
        for folder in sorted(self.folders, reverse=True):
            with suppress(OSError):  # a build has left something in it
                folder.rmdir()
        for file in self.touched:
            with suppress(FileNotFoundError):
                touch(file)
        self.forget()
        return warnings

    def forget(self) -> None:
        self.path.unlink(missing_ok=True)
        self.originals, self.written, self.touched, self.folders = {}, {}, set(), set()


def touch(file: Path) -> None:
    """By the fine clock: the file system's own may not have ticked since the last output was built."""
    now = time.time_ns()
    os.utime(file, ns=(now, now))


def _digest(entry: Entry | None) -> str:
    return sha256(entry.data).hexdigest() if entry else ""


def _put(entries: Mapping[Path, Entry | None]) -> None:
    """Removals come first: a file may take the place of a folder, or a folder that of a file."""
    for file, entry in entries.items():
        if file.is_symlink() or (file.is_file() and (not entry or stat.S_ISLNK(entry.mode))):
            file.unlink()
    for file, entry in entries.items():
        if not entry:
            continue
        for folder, _, _ in os.walk(file, topdown=False):
            os.rmdir(folder)
        file.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(entry.mode):
            file.symlink_to(os.fsdecode(entry.data))
            continue
        file.write_bytes(entry.data)  # in place, which keeps hard links and the owner
        if entry.mode and entry.mode != file.stat().st_mode:
            file.chmod(entry.mode)
        touch(file)


def _watch(path: Path) -> None:
    running: set[int] = set()
    for line in sys.stdin:  # ends when kbisect does
        running ^= {abs(int(line))}
    for number in (signal.SIGTERM, signal.SIGKILL) if running else ():
        for leader in running:
            with suppress(ProcessLookupError):
                os.killpg(leader, number)
        time.sleep(0.3)
    Journal.load(path).roll_back()


if __name__ == "__main__":
    _watch(Path(sys.argv[1]))
