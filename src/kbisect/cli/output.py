"""Standard output and standard error."""

import io
import sys
from typing import TYPE_CHECKING, Any

import click

from kbisect.support.text import printable

if TYPE_CHECKING:
    from kbisect.report.document import Json


class _Outlet(io.FileIO):
    """Drops what nobody reads any more, so that `| head` changes neither the work nor the exit status."""

    _is_broken = False

    def write(self, data: Any, /) -> int:
        try:
            return len(data) if self._is_broken else super().write(data)
        except BrokenPipeError:
            return len(data)
        except OSError:
            self._is_broken = True  # said once, and not again as Python exits
            raise


def guard_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream and stream is getattr(sys, f"__{name}__"):
            outlet = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(outlet, stream.encoding, "replace", line_buffering=True))


def say(text: str, err: bool = False) -> None:
    """For text that may hold a file's name or a program's words."""
    click.echo(printable(text), err=err)


def print_json(document: "Json") -> None:
    from kbisect.report.document import dumps

    click.echo(dumps(document), nl=False)
