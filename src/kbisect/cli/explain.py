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
    from kbisect.report.remarks import exit_status, remark_rows, remarks_document
    from kbisect.report.screen import new_console, print_rows
    from kbisect.report.terminal import failure_lines

    if log.isatty():
        click.echo("Paste the log, then press Ctrl-D.", err=True)
    try:
        result = explain(log)
    except NotText as error:
        raise click.ClickException(str(error)) from None
    if result.is_empty:
        raise click.UsageError("The log is empty.")
    if as_json:
        more = {
            "failure": result.failure and failure_entry(result.failure),
            "failed_tests": result.failed_tests,
        }
        print_json(remarks_document(result.findings) | more)
        return exit_status(result.findings)
    console, tests = new_console(), result.failed_tests
    failed = ", ".join(tests[:_MAX_LISTED]) + f" and {len(tests) - _MAX_LISTED} more" * (
        len(tests) > _MAX_LISTED
    )
    if result.failure or tests:
        print_rows(
            console,
            [
                ("Failure", "\n".join(failure_lines(result.failure)) if result.failure else ""),
                ("Failed", failed),
            ],
        )
    for remark in result.findings:
        print_rows(console, list(remark_rows(remark)))
    if not result.findings:
        console.print("The log shows no failure that kbisect knows.")
    return exit_status(result.findings)
