"""compile_commands.json: https://clang.llvm.org/docs/JSONCompilationDatabase.html."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kbisect.code.binary import source_names, with_own_libraries
from kbisect.support.errors import CannotJudge
from kbisect.support.folders import project_root, up_to_the_root
from kbisect.support.shell import LAUNCHERS, Command, commands_in
from kbisect.workspace.builds.recipes import Recipe, recipes_of, sources_behind

DATABASE = "compile_commands.json"


def read_database(file: Path) -> list[Recipe]:
    try:
        entries = json.loads(file.read_bytes())
        return recipes_of(command for entry in entries for command in _commands_of(entry, file.parent))
    except (OSError, ValueError, KeyError, TypeError, AttributeError, IndexError, RecursionError) as error:
        problem = f"an entry lacks its {error}" if isinstance(error, KeyError) else error
        raise CannotJudge(f"{os.path.relpath(file)} is no compilation database: {problem}") from None


def _commands_of(entry: dict[str, Any], home: Path) -> Iterator[Command]:
    directory = Path(os.path.normpath(home / entry["directory"]))
    if "arguments" in entry:
        words = tuple(entry["arguments"])
        yield Command(directory, words[Path(words[0]).name in LAUNCHERS :])
    else:
        yield from commands_in(entry["command"], directory)


def database_text(recipes: Sequence[Recipe]) -> bytes:
    entries = [
        {
            "directory": str(each.directory),
            "file": str(each.sources[0] if each.sources else each.output),
            "arguments": each.words,
        }
        for each in recipes
    ]
    return json.dumps(entries, indent=1).encode()


def databases_near(start: Path, program: Path | None = None) -> list[Path]:
    """Above the program, above the working folder, and then below that."""
    above = (*(up_to_the_root(program.parent) if program else ()), *up_to_the_root(start))
    below = (each for depth in ("*/", "*/*/") for each in sorted(start.glob(depth + DATABASE)))
    return list(dict.fromkeys([*filter(Path.is_file, (each / DATABASE for each in above)), *below]))


def recorded_recipes(program: Path, start: Path) -> list[Recipe]:
    """Those that go into the program, from the nearest database that has its kernels."""
    for file in databases_near(start, program):
        usable = [
            each
            for each in read_database(file)
            if each.directory.is_dir() and all(map(Path.is_file, each.sources))
        ]
        found = _behind(program, usable, project_root(start))
        if any(each.cuda_sources for each in found):
            return found
    return []


def _behind(program: Path, recipes: Sequence[Recipe], root: Path) -> list[Recipe]:
    """A database seldom has the links, so the program's symbols say what it was made of."""
    files = with_own_libraries(program, root)
    names = {name for each in files for name in source_names(each.path)}
    links = [each for each in recipes if each.links and each.output == program]
    if not program.exists():
        behind = sources_behind(program.name, recipes)
        return links + [each for each in recipes if not each.links and behind.intersection(each.sources)]
    if not files:  # a script
        return list(recipes)
    return links + [
        each
        for each in recipes
        if (not each.links or each.output in {file.path for file in files[1:]})
        and any((file.stem if file in each.cuda_sources else file.name) in names for file in each.sources)
    ]
