"""Lets a test run beside others only as long as it does nothing that they could notice."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kbisect.model import Test
from kbisect.support import preloads
from kbisect.support.errors import MustRunAlone


def require_sociable(test: Test) -> None:
    """Not one that starts other programs or shares a server, nor one that the guard cannot be loaded into."""
    if test.interpreter or test.launcher or len(test.with_fixtures) > 1 or not _takes_preloads(test.program):
        raise MustRunAlone


def _takes_preloads(program: Path) -> bool:
    """The name of the loader stands at the start of a program that uses it."""
    with suppress(OSError), program.open("rb") as file:
        head = file.read(4096)
        return head.startswith(b"\x7fELF") and b"/ld-linux" in head
    return False


@contextmanager
def guarded(folder: Path, in_company: bool) -> Iterator[dict[str, str]]:
    """Gives the variables for a run that has this folder to itself."""
    if not in_company:
        yield {}
        return
    link = preloads.linked_into(folder, Path(__file__).with_suffix(".c"))
    try:
        yield {"LD_PRELOAD": str(link), "KBISECT_IN_COMPANY": str(folder)}
    finally:
        if (folder / "withdrew").exists() or not (folder / "guarded").exists():
            raise MustRunAlone
