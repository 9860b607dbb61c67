"""What the pipeline asks of a device, be it a GPU or the CPU."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from kbisect.code.origins import Origins
from kbisect.model import Account, Definition, Hazard, Launch, Stack
from kbisect.model.snapshot import Snapshot


@dataclass(frozen=True)
class Conditions:
    """How one run is made. A GPU heeds `blocking` and `checking`; the rest is for the CPU device."""

    schedule: str = "ascending"
    seed: int = 0
    checking: bool = True
    blocking: bool = False
    kernel_schedules: Mapping[Definition, str] = field(default_factory=dict)
    kernel_arithmetic: Mapping[Definition, str] = field(default_factory=dict)  # up, down or flush
    fill_seed: int = 0  # of fresh memory; -1 for zeros
    disturbed_copy: int = 0
    snapshot: tuple[str, int] | None = None  # the kernel and the launch to record, which ends the run


@dataclass(frozen=True)
class ApiError:
    call: str
    code: int
    stack: Stack


@dataclass(frozen=True)
class Trace:
    """What a device saw of one run."""

    launches: tuple[Launch, ...] = ()
    hazards: tuple[Hazard, ...] = ()  # in order of first sighting
    errors: tuple[ApiError, ...] = ()
    refusal: str | None = None
    waits_for_host: bool = False  # the refusal is of a kernel that the deferred schedule can run
    has_kernels: bool = False  # the program holds some, whether or not it launched them
    is_complete: bool = True  # false if launches could not be seen, as in a stripped binary on a GPU
    is_busy: bool = False  # a GPU is at work on a launch that began lately
    launches_dropped: int = 0  # from a GPU's bounded record
    compiled: Mapping[str, Origins] = field(default_factory=dict)  # the texts that CuPy compiled
    snapshot: Snapshot | None = None
    account: Account = field(default_factory=Account)

    @property
    def reach(self) -> int:
        """How far the run got. Counting launches would not tell: some tests repeat them for a fixed time."""
        return len({(launch.name, launch.stack) for launch in self.launches if launch.kernel})

    @property
    def faults(self) -> tuple[Hazard, ...]:
        return tuple(hazard for hazard in self.hazards if not hazard.harmless)


class Session(Protocol):
    """A device attending to one run of a program."""

    @property
    def environment(self) -> Mapping[str, str]: ...

    @property
    def folder(self) -> Path: ...

    @property
    def overhead(self) -> float:
        """Seconds that the program has spent waiting for kbisect."""

    @property
    def own_faults(self) -> range:
        """Addresses at which a segmentation fault is the device's business, and no crash."""

    def trace(self) -> Trace: ...


class Device(Protocol):
    @property
    def name(self) -> str: ...

    def attend(self, conditions: Conditions) -> AbstractContextManager[Session]: ...
