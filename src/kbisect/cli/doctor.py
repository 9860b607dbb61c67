import re
from pathlib import Path

import click

from kbisect.cli.options import json_option, read_build_option
from kbisect.cli.output import print_json

_LABELS = {
    "gpu": "GPU",
    "driver": "Driver",
    "nvcc": "nvcc",
    "built_by": "Built by",
    "runtime": "Runtime",
    "code": "Code",
}


def _architecture(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(?:sm|compute)?[_-]?([1-9]\d?)\.?(\d)[af]?", text.strip().lower())):
        raise click.BadParameter("give it as in sm_86, or 8.6")
    return int(found[1] + found[2])


@click.command("doctor")
@click.option(
    "--gpu-arch",
    metavar="sm_XX",
    callback=_architecture,
    help="Ask about a card that is elsewhere, not this machine's.",
)
@click.option(
    "--job",
    type=click.IntRange(1),
    metavar="ID",
    help="Check this Slurm job's memory.  [default: the one that kbisect runs in]",
)
@click.option("--cupy", is_flag=True, help="Also run a kernel through CuPy, which takes some seconds.")
@read_build_option
@json_option
@click.argument("binary", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path))
def command(
    binary: Path | None, gpu_arch: int | None, job: int | None, cupy: bool, build: str | None, as_json: bool
) -> int:
    """Check the machine, and a program or shared library against it."""
    from kbisect.commands.doctor.checkup import check_up
    from kbisect.report.remarks import exit_status, print_remarks, remarks_document
    from kbisect.report.screen import plain

    facts, findings = check_up(binary, gpu_arch, str(job) if job else None, cupy, build)
    if as_json:
        print_json(remarks_document(findings) | {"facts": facts})
    else:
        rows = [(_LABELS[key], text) for key, text in facts.items()]
        print_remarks(rows, findings, plain("\nNothing is wrong that kbisect can see.", "good"))
    return exit_status(findings)
