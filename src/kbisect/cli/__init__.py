"""The command line: one module a command.

Help and completion load them all, so each imports what does its work only when it runs.
"""

import gc
import importlib
import signal
import sys
from pathlib import Path
from typing import Any

import click

from kbisect.cli.config import read_settings
from kbisect.cli.errors import complain
from kbisect.cli.output import guard_streams

_COMMANDS = ("run", "validate", "bisect", "repro", "explain", "doctor", "exec", "scan", "patches", "clean")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"kbisect.cli.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, EOFError) as error:
            # These are from a tool that died. click would take them for a closed terminal, and say nothing.
            return complain(error)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kbisect")
@click.pass_context
def kbisect(context: click.Context) -> None:
    """From a failing CUDA test to the kernel responsible and a verified patch."""
    context.default_map = dict.fromkeys(_COMMANDS, read_settings(Path.cwd()))


def main() -> None:
    gc.set_threshold(100_000)  # at the usual 700, collecting takes a fifth of the imports' time
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    guard_streams()
    try:
        status = kbisect.main(prog_name="kbisect", standalone_mode=False)
    except (Exception, KeyboardInterrupt) as error:
        status = complain(error)
    gc.freeze()  # so that the exit does not walk through it all
    sys.exit(status)
