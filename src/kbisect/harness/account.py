"""kbisect's side of its agent in a Python test: how it gets there, and what it tells."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import msgspec

from kbisect.model import Failure
from kbisect.support import cache

AGENT = Path(__file__).with_name("python") / "agent"


@dataclass(frozen=True)
class Account:
    """What a Python test told of itself."""

    failure: Failure | None = None
    exception: str | None = None  # the name of its class
    why_unchecked: str | None = None


def agent_environment(folder: Path) -> dict[str, str]:
    return {
        "KBISECT_AGENT": str(folder),
        "PYTHONPATH": os.pathsep.join(filter(None, (str(AGENT), os.environ.get("PYTHONPATH")))),
        "CUPY_CACHE_DIR": str(cache.root() / "cupy"),
        # Bytecode goes by whole seconds, so one trial could be given another's.
        "PYTHONDONTWRITEBYTECODE": "1",
    }


def read_account(folder: Path) -> Account:
    for path in (folder / "failure.json", folder / "unchecked.json"):
        if path.exists():
            return msgspec.convert(json.loads(path.read_text()), Account)  # its own parser takes no NaN
    return Account()
