from pathlib import Path

import click

from kbisect.cli.options import json_option, patches_option
from kbisect.cli.output import print_json, say


@click.command("patches")
@patches_option
@json_option
def command(patches: tuple[Path, ...], as_json: bool) -> int:
    """List the patches in effect, in the order of trying."""
    from kbisect.repair.library import BUILT_IN, Library
    from kbisect.report.document import SCHEMA
    from kbisect.report.screen import shown

    library = Library(Path.cwd(), patches)
    rows = [(path.name, shown(path.parent), "Your own diff.") for path in library.diffs]
    rows += [
        (rule.name, "built in" if rule.path.parent == BUILT_IN else shown(rule.path.parent), rule.summary)
        for rule in library.rules
    ]
    if as_json:
        entries = [dict(zip(("name", "from", "summary"), row, strict=True)) for row in rows]
        print_json({"schema": SCHEMA, "patches": entries})
        return 0
    listed = [(name, text if origin == "built in" else f"{text} ({origin})") for name, origin, text in rows]
    (formatter := click.HelpFormatter()).write_dl(listed)
    say(formatter.getvalue().rstrip("\n"))
    return 0
