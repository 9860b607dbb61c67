"""The command line: one module a command."""

import importlib
import signal
import sys
from pathlib import Path

import click

from kbisect.cli.config import read_settings
from kbisect.errors import CannotJudge

_COMMANDS = ("run", "validate", "bisect", "repro", "explain", "doctor", "exec", "scan", "patches")


class _Commands(click.Group):
    """Imports only the command that is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"kbisect.cli.{cmd_name}").command if cmd_name in _COMMANDS else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kbisect")
@click.pass_context
def kbisect(context: click.Context) -> None:
    """From a failing CUDA test to the kernel responsible and a verified patch."""
    context.default_map = dict.fromkeys(_COMMANDS, read_settings(Path.cwd()))


def main() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        status = kbisect.main(standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        click.echo("kbisect: interrupted", err=True)
        status = 130
    except (CannotJudge, OSError) as error:
        click.echo(f"kbisect: {error}", err=True)
        status = 125
    sys.exit(status)
