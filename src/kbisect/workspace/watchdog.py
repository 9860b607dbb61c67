"""A script that outlives a killed kbisect, and puts the sources back. It has only the standard library."""

import os
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from kbisect.support import children
from kbisect.support.entries import write_whole
from kbisect.support.text import printable
from kbisect.workspace.journal import Journal, notes_of


def _watch(path: str, root: str, seal: str, mark: str, *temporary: str) -> None:
    sys.stdin.read()  # ends when kbisect does
    time.sleep(0.1)  # a child that it had just forked shows the mark only after its exec
    children.stop_marked(mark)
    for folder in temporary:
        shutil.rmtree(folder, ignore_errors=True)
    try:
        if warnings := Journal.load(Path(path), Path(root), seal).roll_back():
            with suppress(OSError):
                write_whole(notes_of(Path(path)), os.fsencode("\n".join(warnings)))
    except OSError as error:
        warnings = [str(error)]
    for warning in warnings:
        print(f"kbisect: {printable(warning)}", file=sys.stderr)


if __name__ == "__main__":
    _watch(*sys.argv[1:])
