"""Sets a run up on the CPU device."""

import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kbisect.device import Conditions, Trace
from kbisect.device.cpu import compiler
from kbisect.device.cpu.events import EventLog
from kbisect.device.cpu.hazards import find_hazards
from kbisect.device.cpu.server import PtxSource, Server
from kbisect.project.toolkit import Toolkit
from kbisect.python.account import agent_environment, read_account
from kbisect.python.origins import compiled_texts

_ARENA = 0x200000000000


class CpuDevice:
    name = "cpu"

    def __init__(self, toolkit: Toolkit, source: PtxSource | None = None) -> None:
        self.toolkit, self.source = toolkit, source

    @contextmanager
    def attend(self, conditions: Conditions) -> Iterator["CpuSession"]:
        with (
            tempfile.TemporaryDirectory(prefix="kbisect-") as folder,
            Server(Path(folder), conditions, self.source) as server,
        ):
            session = CpuSession(self.toolkit, Path(folder), conditions, server)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield session
            finally:
                server.shutdown()


class CpuSession:
    own_faults = range(_ARENA + (69 << 30), _ARENA + (127 << 30))  # mapped memory; see native/core/memory.h

    def __init__(self, toolkit: Toolkit, folder: Path, conditions: Conditions, server: Server) -> None:
        self._toolkit, self._folder, self._server = toolkit, folder, server
        self._followed: dict[int, EventLog] = {}
        server.new_hazards = self._new_hazards
        # The loader splits LD_PRELOAD at spaces, which the cache's path may hold.
        (runtime := folder / "libcuda.so.1").symlink_to(compiler.runtime_library(toolkit))
        self.environment = {
            "LD_PRELOAD": f"{runtime} {os.environ.get('LD_PRELOAD', '')}".strip(),
            "ASAN_OPTIONS": f"verify_asan_link_order=0:{os.environ.get('ASAN_OPTIONS', '')}",
            **agent_environment(folder),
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
        log.findings.clear()
        if (path := self._folder / f"events-{process}").exists():
            log.read(path)
        return [f"kbisect: {each.title}" for each in find_hazards(log) if not each.harmless]

    def trace(self) -> Trace:
        log = EventLog(self._server.kernels, self._toolkit)
        for path in sorted(self._folder.glob("events-*"), key=lambda path: path.stat().st_mtime_ns):
            log.read(path)
        return Trace(
            tuple(log.launches.values()),
            find_hazards(log),
            tuple(log.errors()),
            log.refusal(),
            log.waits_for_host,
            (self._folder / "has-kernels").exists(),
            compiled=compiled_texts(self._folder),
            snapshot=log.snapshot(self._folder),
            account=read_account(self._folder),
        )
