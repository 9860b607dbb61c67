from typing import BinaryIO

import click

from kbisect.cli.options import json_option
from kbisect.cli.output import print_json

_MAX_LISTED = 10


@click.command("explain")
@json_option
@click.argument("log", type=click.File("rb"), default="-")
def command(log: BinaryIO, as_json: bool) -> int:
    """Say what most likely went wrong in a saved or pasted log.

    With no LOG, it reads standard input.
    """
    from kbisect.commands.explain.legibility import NotText
    from kbisect.commands.explain.reading import explain
    from kbisect.report.document import failure_entry
    from kbisect.report.remarks import exit_status, print_remarks, remarks_document
    from kbisect.report.screen import plain
    from kbisect.report.terminal import failure_lines

    if log.isatty():
        click.echo("Paste the log, then press Ctrl-D.", err=True)
    try:
        result = explain(log)
    except NotText as error:
        raise click.ClickException(str(error)) from None
    if result.is_empty:
        raise click.UsageError("The log is empty.")
    failure, tests = result.failure, result.failed_tests
    if as_json:
        more = {"failure": failure and failure_entry(failure), "failed_tests": tests}
        print_json(remarks_document(result.findings) | more)
    else:
        rows = [("Failure", "\n".join(failure_lines(failure)))] if failure else []
        if tests:
            rest = f" and {len(tests) - _MAX_LISTED} more" if len(tests) > _MAX_LISTED else ""
            rows.append(("Failed", ", ".join(tests[:_MAX_LISTED]) + rest))
        print_remarks(rows, result.findings, plain("The log shows no failure that kbisect knows."))
    return exit_status(result.findings)
