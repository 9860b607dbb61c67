"""--junit and --sarif."""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kbisect.cli.errors import describe

if TYPE_CHECKING:
    from kbisect.report.checks import Check

_FILE = click.Path(dir_okay=False, writable=True, readable=False, path_type=Path)


class CiFiles:
    def __init__(self, junit: Path | None, sarif: Path | None) -> None:
        self._junit, self._sarif = junit, sarif
        self._is_written = False

    def prepare(self) -> None:
        """A bad path shows before the work, and no earlier run's answer can pass for this one's."""
        for path, start in ((self._junit, b"<"), (self._sarif, b"{")):
            if path:
                _make_way(path, start)

    def write(self, checks: "Sequence[Check]") -> None:
        self._is_written = True
        if self._junit:
            from kbisect.report.junit import junit

            self._junit.write_bytes(junit(checks, click.get_current_context().command.name or ""))
        # With nothing judged, a file with no alerts would close those that are open.
        if self._sarif and {each.state for each in checks} != {"unjudged"}:
            from kbisect.project.folders import project_root
            from kbisect.report.document import dumps
            from kbisect.report.sarif import sarif

            self._sarif.write_text(dumps(sarif(checks, project_root(Path.cwd()))))

    def write_error(self, error: BaseException) -> None:
        if self._junit and not self._is_written:
            from kbisect.report.checks import Check

            lines = tuple(describe(error)[0].split("\n"))
            with suppress(OSError):  # the first error is the one to tell
                self.write([Check("kbisect", "unjudged", "environment", lines[0], lines)])


def _make_way(path: Path, start: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() and not os.access(path.parent, os.W_OK):
        raise click.UsageError(f"{path} cannot be written.")
    if not path.is_file():
        return
    with path.open("rb") as file:
        # As in `scan --sarif kernel.cu`, with the option's own file left out.
        if file.read(1) not in (b"", start):
            raise click.UsageError(f"{path} holds something else, so the results would destroy it.")
    if path.is_symlink():
        path.write_bytes(b"")
    else:
        path.unlink()


def ci_options(command: Callable[..., int]) -> Callable[..., int]:
    """The command gets them as `ci`, a CiFiles."""

    @click.option("--junit", type=_FILE, help="Also write the results here, as JUnit XML.")
    @click.option("--sarif", type=_FILE, help="Also write the alerts here, as SARIF.")
    @functools.wraps(command)
    def with_files(junit: Path | None, sarif: Path | None, **options: Any) -> int:
        (ci := CiFiles(junit, sarif)).prepare()
        try:
            return command(ci=ci, **options)
        except (Exception, KeyboardInterrupt) as error:
            ci.write_error(error)
            raise

    return with_files
