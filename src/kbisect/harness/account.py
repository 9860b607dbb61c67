"""kbisect's side of its agent in a Python test: how it gets there, and what it tells."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kbisect.model import Failure, Trace, Tuning
from kbisect.support import cache

AGENT = Path(__file__).with_name("python") / "agent"

_GAVE_UP = 125


@dataclass(frozen=True)
class TritonLaunch:
    """The last of a run that records a launch."""

    name: str
    problem: str | None = None  # why it cannot be written out
    source: str = ""  # of a module that holds the kernel, with all that it needs
    callee: str = ""  # its name there
    arguments: tuple[str, ...] = ()  # as Python, with {0} for the first parameter
    parameters: tuple[tuple[str, str], ...] = ()  # Triton's type and the name of each in the PTX
    ptx: str = ""
    shared: int = 0


@dataclass(frozen=True)
class Account:
    """What a Python test told of itself."""

    failure: Failure | None = None
    exception: str | None = None  # the name of its class
    why_unchecked: str | None = None
    obstacle: str | None = None  # why it cannot be judged, unless it launched kernels all the same
    tunings: tuple[Tuning, ...] = ()
    triton_launch: TritonLaunch | None = None
    thrown: tuple[tuple[str, int], ...] = ()  # the calls within an extension that led to the exception


def agent_environment(folder: Path) -> dict[str, str]:
    return {
        "KBISECT_AGENT": str(folder),
        "PYTHONPATH": os.pathsep.join(filter(None, (str(AGENT), os.environ.get("PYTHONPATH")))),
        "CUPY_CACHE_DIR": str(cache.root() / "cupy"),
        "TRITON_CACHE_DIR": str(cache.root() / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(cache.root() / "inductor/kbisect"),
        # Bytecode goes by whole seconds, so one trial could be given another's.
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def read_account(folder: Path) -> Account:
    told = {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
    tunings = [each for name in told if name.startswith("tunings-") for each in told[name]]
    ending = told.get("failure") or told.get("unchecked") or {}
    ending |= {"triton_launch": told.get("triton-launch"), "thrown": told.get("thrown", ())}
    # msgspec's own parser takes no NaN.
    return msgspec.convert({**ending, "obstacle": told.get("obstacle"), "tunings": tunings}, Account)


def obstacle_in(account: Account, status: int | None, trace: Trace) -> str | None:
    """A test of CuPy's may well import a PyTorch that cannot use the device."""
    has_worked = status != _GAVE_UP and any(launch.kernel for launch in trace.launches)
    return None if has_worked else account.obstacle
