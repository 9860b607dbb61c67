"""--junit and --sarif."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kbisect.cli.errors import describe

if TYPE_CHECKING:
    from kbisect.model import Test
    from kbisect.report.checks import Check

_FILE = click.Path(dir_okay=False, writable=True, readable=False, path_type=Path)


class CiFiles:
    def __init__(self, junit: Path | None, sarif: Path | None, out: Path | None) -> None:
        """A bad path shows before the work, and no earlier run's answer can pass for this one's."""
        self._junit, self._sarif, self._is_written = junit, sarif, False
        named = {"--junit": junit, "--sarif": sarif}
        if paths := {option: path for option, path in named.items() if path}:
            from kbisect.cli.named_file import make_way

            make_way(paths, out)

    def write(self, checks: "Sequence[Check]", tests: "Sequence[Test]" = ()) -> None:
        self._is_written = True
        if not (self._junit or self._sarif):
            return
        from kbisect.cli.named_file import deliver
        from kbisect.cli.session import command_scrubber
        from kbisect.report.checks import scrubbed
        from kbisect.report.document import dumps
        from kbisect.report.junit import junit
        from kbisect.report.sarif import sarif
        from kbisect.support.folders import project_root

        scrubber = command_scrubber(tests)
        checks = [scrubbed(each, scrubber) for each in checks]
        if self._junit:
            deliver(self._junit, junit(checks, click.get_current_context().command.name or ""))
        # With nothing judged, a file with no alerts would close those that are open.
        if self._sarif and {each.state for each in checks} != {"unjudged"}:
            deliver(self._sarif, dumps(sarif(checks, project_root(Path.cwd()))).encode())

    def write_error(self, error: BaseException) -> None:
        if self._junit and not self._is_written:
            from kbisect.report.checks import Check

            lines = tuple(describe(error)[0].split("\n"))
            with suppress(OSError):  # the first error is the one to tell
                self.write([Check("kbisect", "unjudged", "environment", lines[0], lines)])


def ci_options(command: Callable[..., int]) -> Callable[..., int]:
    """The command gets them as `ci`, a CiFiles."""

    @click.option("--junit", type=_FILE, help="Also write the results here, as JUnit XML.")
    @click.option("--sarif", type=_FILE, help="Also write the alerts here, as SARIF.")
    @functools.wraps(command)
    def with_files(junit: Path | None, sarif: Path | None, **options: Any) -> int:
        ci = CiFiles(junit, sarif, options.get("out"))
        try:
            return command(ci=ci, **options)
        except (Exception, KeyboardInterrupt) as error:
            ci.write_error(error)
            raise

    return with_files
