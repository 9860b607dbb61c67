"""The write-ahead journal of the user's sources. Run as a script, it is the watchdog that outlives a kill."""

import base64
import json
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

VERSION = 1


@dataclass
class Journal:
    path: Path
    originals: dict[Path, bytes] = field(default_factory=dict)
    written: dict[Path, list[str]] = field(
        default_factory=dict
    )  # digests of all that kbisect put in each file
    touched: set[Path] = field(default_factory=set)

    @classmethod
    def load(cls, path: Path) -> "Journal":
        if not path.exists():
            return cls(path)
        stored = json.loads(path.read_bytes())
        if stored["version"] > VERSION:
            raise OSError(f"{path} was written by a newer kbisect, which must put the sources back")
        files = {Path(name): entry for name, entry in stored["files"].items()}
        originals = {file: base64.b64decode(entry["original"]) for file, entry in files.items()}
        return cls(
            path,
            originals,
            {file: entry["written"] for file, entry in files.items()},
            set(map(Path, stored["touched"])),
        )

    def save(self) -> None:
        files = {
            str(file): {"original": base64.b64encode(data).decode(), "written": self.written[file]}
            for file, data in self.originals.items()
        }
        with (draft := self.path.with_suffix(".new")).open("w") as out:
            json.dump({"version": VERSION, "files": files, "touched": sorted(map(str, self.touched))}, out)
            out.flush()
            os.fsync(out.fileno())
        draft.replace(self.path)

    def write(self, file: Path, data: bytes) -> None:
        if file not in self.originals:
            self.originals[file] = file.read_bytes()
        self.written.setdefault(file, []).append(sha256(data).hexdigest())
        self.save()
        _overwrite(file, data)

    def is_ours(self, file: Path) -> bool:
        """False if someone else has edited it since. An empty file is a write that a kill cut short."""
        data = file.read_bytes() if file.exists() else None
        return data is not None and (
            data in (b"", self.originals[file]) or sha256(data).hexdigest() in self.written[file]
        )

    def roll_back(self) -> list[str]:
        """Puts the sources back with new times, so that nothing built from a patch passes for up to date."""
        warnings = []
        for file, original in self.originals.items():
            if self.is_ours(file):
                _overwrite(file, original)
            else:
                (copy := self.path.with_name(f"{file.name}.{time.time_ns()}.original")).write_bytes(original)
                warnings.append(
                    f"{file} was edited while kbisect had a patch in it, and is left as it is. "
                    f"The original is in {copy}."
                )
        for file in self.touched:
            with suppress(FileNotFoundError):
                touch(file)
        self.forget()
        return warnings

    def forget(self) -> None:
        self.path.unlink(missing_ok=True)
        self.originals, self.written, self.touched = {}, {}, set()


def touch(file: Path) -> None:
    """By the fine clock: the file system's own may not have ticked since the last output was built."""
    now = time.time_ns()
    os.utime(file, ns=(now, now))


def _overwrite(file: Path, data: bytes) -> None:
    """In place, which keeps links, owner and mode."""
    file.write_bytes(data)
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
