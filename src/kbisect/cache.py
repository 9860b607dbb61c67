"""Files that kbisect derives, kept by the content they were made from."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs


def root() -> Path:
    return Path(os.environ.get("KBISECT_CACHE") or platformdirs.user_cache_dir("kbisect"))


def digest(*parts: str | bytes) -> str:
    hasher = hashlib.blake2b(digest_size=12)
    for part in parts:
        data = os.fsencode(part)
        hasher.update(len(data).to_bytes(8, "little") + data)
    return hasher.hexdigest()


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The cached file `name`, which `make` writes if it is missing. A half-written file is never seen."""
    path = root() / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch) / path.name
            make(draft)
            draft.replace(path)
    return path
