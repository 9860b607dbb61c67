"""Options that several commands share."""

import re
from pathlib import Path

import click

from kbisect.device import SCHEDULES

_SWAP = re.compile(r"swap:\d+:[0-9a-f]+(:\d+\.\d+\.\d+){2}")


def _check_schedule(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    if name is None or name in SCHEDULES or _SWAP.fullmatch(name):
        return name
    raise click.BadParameter(f"use {', '.join(SCHEDULES)}, or the swap:... that was printed with a race")


schedule_option = click.option(
    "--schedule",
    metavar="NAME",
    callback=_check_schedule,
    help=f"The CPU device's thread order: {', '.join(SCHEDULES)}.",
)
seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**63), default=0, metavar="N", help="For the random schedule."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print only the report, as JSON.")
patches_option = click.option(
    "--patches",
    multiple=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of rules and diffs, besides ./patches.",
)
out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where results go.  [default: a new folder under .kbisect]",
)
