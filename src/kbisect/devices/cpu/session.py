"""One run on the CPU device."""

import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from kbisect.code.origins import compiled_texts
from kbisect.code.toolkit import Toolkit
from kbisect.devices.cpu import compiler
from kbisect.devices.cpu.events import EventLog
from kbisect.devices.cpu.folding import folded
from kbisect.devices.cpu.hazards import find_hazards
from kbisect.devices.cpu.server import PtxSource, Server
from kbisect.model import Conditions, Hazard, Trace

_ARENA = 0x200000000000
_FULL_RECORD_BYTES = 8 << 20  # of all processes together; those that ended before are read in brief


class CpuSession:
    own_faults = range(_ARENA + (69 << 30), _ARENA + (127 << 30))  # mapped memory; see native/core/memory.h

    describe: Callable[[Hazard], str] = repr  # for a program that asks for its hazards

    def __init__(self, toolkit: Toolkit, folder: Path, conditions: Conditions, server: Server) -> None:
        self._toolkit, self.folder, self._server = toolkit, folder, server
        self._followed: dict[int, EventLog] = {}
        self._folding = threading.Lock()
        server.new_hazards, server.fold = self._new_hazards, self._fold
        # The loader splits LD_PRELOAD at spaces, which the cache's path may hold.
        (runtime := folder / "libcuda.so.1").symlink_to(compiler.runtime_library(toolkit))
        self.environment = {
            "LD_PRELOAD": f"{runtime} {os.environ.get('LD_PRELOAD', '')}".strip(),
            "ASAN_OPTIONS": f"verify_asan_link_order=0:{os.environ.get('ASAN_OPTIONS', '')}",
            "KBISECT_RUN": str(folder),
            "KBISECT_OPENBLAS": str(compiler.OPENBLAS),
            "KBISECT_CHECK": "all" if conditions.checking else "none",
            "KBISECT_SCHEDULE": conditions.schedule,
            "KBISECT_SEED": str(conditions.seed),
            "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "0"),
            "KBISECT_FILL_SEED": str(conditions.fill_seed),
            "KBISECT_SNAPSHOT": str(conditions.snapshot[1] if conditions.snapshot else 0),
            "KBISECT_DISTURB": str(conditions.disturbed_copy),
        }

    @property
    def overhead(self) -> float:
        return self._server.busy_seconds

    @property
    def has_told_hazards(self) -> bool:
        """Has the program asked for them, to answer for them itself?"""
        return bool(self._followed)

    def _new_hazards(self, process: int) -> list[str]:
        log = self._followed.setdefault(process, EventLog(self._server.kernels, self._toolkit))
        if (path := self._events_of(process)).exists():
            log.read(path)
            with path.open("ab") as file:
                file.write(b'{"event":"told"}\n')
        del log.findings[: log.findings_told]
        log.findings_told = 0
        return [self.describe(each) for each in find_hazards(log) if not each.harmless]

    def _fold(self, process: int) -> None:
        """In place, while the process waits: it goes on appending to the same file."""
        with self._folding:
            path = self._events_of(process)
            path.write_bytes(b"\n".join([*folded(path.read_bytes().split(b"\n")[:-1]), b""]))
        if process in self._followed:
            self._followed[process] = EventLog(self._server.kernels, self._toolkit)

    def _events_of(self, process: int) -> Path:
        return self.folder / f"events-{process}"

    def trace(self) -> Trace:
        log = EventLog(self._server.kernels, self._toolkit)
        with self._folding:
            files = {path: path.stat() for path in self.folder.glob("events-*")}
            later = sum(each.st_size for each in files.values())
            for path in sorted(files, key=lambda path: files[path].st_mtime_ns):
                later -= files[path].st_size
                log.read(path, is_brief=later > _FULL_RECORD_BYTES)
        return Trace(
            tuple(log.launches.values()),
            find_hazards(log),
            tuple(log.errors()),
            log.refusal(),
            log.waits_for_host,
            (self.folder / "has-kernels").exists(),
            launches_dropped=log.launches_dropped,
            compiled=compiled_texts(self.folder),
            snapshot=log.snapshot(self.folder),
        )


@contextmanager
def attending(conditions: Conditions, toolkit: Toolkit, source: PtxSource | None) -> Iterator[CpuSession]:
    with (
        # A child that outlives the test may still be writing there.
        tempfile.TemporaryDirectory(prefix="kbisect-", ignore_cleanup_errors=True) as folder,
        Server(Path(folder), conditions, source, toolkit) as server,
    ):
        session = CpuSession(toolkit, Path(folder), conditions, server)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield session
        finally:
            server.shutdown()
