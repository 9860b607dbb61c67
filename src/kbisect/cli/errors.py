"""What is said of an error, and the exit status that goes with it."""

import os
from contextlib import suppress

import click

from kbisect.cli.output import say

WRONG_USAGE, CANNOT_JUDGE, INTERRUPTED = 2, 125, 130


def complain(error: BaseException) -> int:
    """Says it on standard error. Returns the exit status."""
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        error.show()
        return WRONG_USAGE
    text, status = describe(error)
    with suppress(OSError):  # standard error is on a full disk
        if os.environ.get("KBISECT_TRACEBACK"):
            import traceback

            say("".join(traceback.format_exception(error)).rstrip(), err=True)
        say(f"kbisect: {text}", err=True)
    return status


def describe(error: BaseException) -> tuple[str, int]:
    """One line, but for the words of a compiler or a test that are quoted under it."""
    from kbisect.support.errors import CannotJudge

    if isinstance(error, CannotJudge):
        return str(error), CANNOT_JUDGE
    if isinstance(error, (click.Abort, KeyboardInterrupt)):
        return "interrupted", INTERRUPTED
    if isinstance(error, click.ClickException):
        return _one_line(_misuse(error)), WRONG_USAGE
    if isinstance(error, OSError):
        place = f"{error.filename}: " if error.filename else ""
        return _one_line(place + (error.strerror or str(error))), CANNOT_JUDGE
    fault = _one_line(repr(error))[:300]
    return f"internal error: {fault}. For the traceback, run again with KBISECT_TRACEBACK=1.", CANNOT_JUDGE


def _misuse(error: click.ClickException) -> str:
    if not isinstance(error, click.UsageError) or not (context := error.ctx):
        return error.format_message()
    if (
        isinstance(error, click.BadParameter)
        and error.param
        and context.get_parameter_source(error.param.name or "") == click.core.ParameterSource.DEFAULT_MAP
    ):
        return f"kbisect.toml: {error.param.opts[0].lstrip('-')}: {error.message}"
    text = error.format_message()
    return f"{text}{'.' * (not text.endswith(('.', '?', '?)')))} See `{context.command_path} --help`."


def _one_line(text: str) -> str:
    return " ".join(text.split("\n"))
