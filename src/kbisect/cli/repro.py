from pathlib import Path

import click

from kbisect.cli.options import FiniteRange, json_option
from kbisect.cli.output import print_json

_OWN_FILES = ("repro", "repro.cu", "repro.py", "Makefile", "fix.diff", "data/*.npy")


@click.command("repro")
@click.option(
    "--out",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write it.  [default: RUN_DIR/repro]",
)
@click.option(
    "--budget",
    type=FiniteRange(0),
    default=20,
    show_default=True,
    metavar="SECONDS",
    help="For shrinking.",
)
@json_option
@click.argument("run_dir", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path))
def command(run_dir: Path | None, folder: Path | None, budget: float, as_json: bool) -> int:
    """Write a report to post, and a small program that shows the bug.

    With no RUN_DIR, it takes the last run.
    """
    from kbisect.progress import Progress
    from kbisect.project import runs
    from kbisect.report.document import shown
    from kbisect.report.screen import new_console, print_rows
    from kbisect.repro.making import FIX, make_program, write_files
    from kbisect.repro.pages import holdings, page_files
    from kbisect.repro.record import last_run, load_record

    runs.use(run_dir := run_dir.absolute() if run_dir else last_run(Path.cwd()))
    record = load_record(run_dir)
    if folder:
        runs.keep(folder)
    folder = folder.absolute() if folder else record.folder / "repro"
    if (
        folder.exists()
        and any(folder.iterdir())
        and not all((folder / name).exists() for name in ("report.md", "report.html"))
    ):
        raise click.UsageError(f"{shown(folder)} holds other files. Give --out a new folder.")
    program = make_program(record, budget, Progress())
    files = program.files | page_files(record, program)
    for stale in [path for pattern in (*_OWN_FILES, FIX) for path in folder.glob(pattern)]:
        stale.unlink()
    write_files(folder, files)
    if as_json:
        entry = {
            "dir": shown(folder),
            "files": sorted(files),
            "checks": program.checks,
            "why_no_program": program.why_none,
        }
        print_json(record.report | {"repro": entry})
        return 0
    rows = [
        ("Report", f"{shown(folder / 'report.md')}, to paste\n{shown(folder / 'report.html')}, to look at"),
        (
            "Program",
            f"None: {program.why_none}"
            if program.why_none
            else f"{shown(folder / 'repro.cu')}; `make` builds it",
        ),
        ("Checked", "\n".join(["On the CPU device:", *program.checks]) if program.checks else ""),
        ("Privacy", holdings(program, record)),
    ]
    print_rows(new_console(), rows)
    return 0
