from pathlib import Path

import click

from kbisect.cli.output import say


@click.command("clean")
@click.option("--dry-run", "-n", is_flag=True, help="Only say what would go.")
@click.argument("only", required=False, type=click.Choice(["runs", "cache"]))
def command(only: str | None, dry_run: bool) -> int:
    """Remove this project's run folders, what kbisect has built for it, and the cache.

    A folder stays if it is in use, or holds a file that you added or changed. So do --out folders, saved
    originals and unfinished bisections.
    """
    from kbisect.report.screen import shown
    from kbisect.support import cache
    from kbisect.support.folders import find_root, state_path
    from kbisect.workspace import outputs, runs
    from kbisect.workspace.lock import remove_own_builds

    verb, here = "Would remove" if dry_run else "Removed", Path.cwd()
    if only != "cache":
        root = find_root(here)
        states = [state_path(each) for each in (here, *here.parents) if each.is_relative_to(root)]
        folders = [folder for state in states if state.is_dir() for folder in runs.disposable(state)]
        staying = [each for each in folders if (runs.users_file(each) if dry_run else not runs.remove(each))]
        count = len(folders) - len(staying)
        say(f"{verb} {count} run folder{'s' * (count != 1)}.")
        for folder in filter(Path.is_dir, (each / "builds" for each in states)):
            is_gone = dry_run or remove_own_builds(folder)
            say(f"{verb} {shown(folder)}." if is_gone else f"{shown(folder)} is in use, and stays.")
        for folder in staying:
            if file := runs.users_file(folder):
                say(f"{shown(folder)} stays: {file.relative_to(folder)} {outputs.objection(file)}.")
            else:
                say(f"{shown(folder)} is in use, and stays.")
    if only != "runs":
        entries = list(cache.entries(cache.location())) if dry_run else cache.clear()
        say(f"{verb} {sum(each.size for each in entries) / 1e6:.1f} MB from {cache.location()}.")
    return 0
