"""Which files a test is built from. In doubt a file counts: a rebuild costs less than a wrong commit."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kbisect.code import source
from kbisect.code.includes import Includes
from kbisect.workspace.builds.build import MAKEFILES, Build, shows_kernels

CONFIGURING_FILES = ("CMakeLists.txt", ".cmake", "meson.build", "meson.options", "meson_options.txt")
_PROSE = re.compile(
    r"\.(md|rst|txt|adoc|dox|html|pdf|png|jpe?g|svg)$|(^|/)(README|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CHANGE\w+|"
    r"\.gitignore|\.clang-\w+)$|^\.github/"
)


def is_build_file(name: str) -> bool:
    return Path(name).name in MAKEFILES or name.endswith((".mk", ".ninja", *CONFIGURING_FILES))


@dataclass(frozen=True)
class Inputs:
    """Paths are from the repository's root."""

    sources: frozenset[str] = frozenset()
    opaque_folders: frozenset[str] = frozenset()  # in which any source may count
    mentioned: frozenset[str] = frozenset()  # prose that the build or the test names, or names the folder of

    def __or__(self, other: "Inputs") -> "Inputs":
        return Inputs(
            self.sources | other.sources,
            self.opaque_folders | other.opaque_folders,
            self.mentioned | other.mentioned,
        )

    def matter(self, name: str, letter: str) -> bool:
        """`letter` is git's, for what happened to the file. A wildcard can pick up a new one."""
        path = Path(name)
        if name in self.sources or is_build_file(name):
            return True
        if not source.is_c_like(path):
            return not _PROSE.search(name) or bool(self.mentioned & {path.name, path.stem, *path.parts[:-1]})
        is_beside_one = letter != "M" and any(Path(each).parent == path.parent for each in self.sources)
        return is_beside_one or any(path.is_relative_to(each) for each in self.opaque_folders)


def inputs_of(builds: Sequence[Build], includes: Includes, commands: Iterable[str], root: Path) -> Inputs:
    """`commands` are the tests' own words."""
    recipes = [recipe for build in builds for recipe in build.recipes]
    files = {
        file for recipe in recipes for unit in recipe.sources for file in includes.behind(unit.resolve())
    }
    planned = [command for build in builds for command in build.plan.commands]
    made = {recipe.output for recipe in recipes} | {
        (each.directory / word).resolve()
        for each in planned
        for word in each.words
        if each.words[0].endswith("ar")
    }
    linked = {
        recipe.path(word)
        for recipe in recipes
        for word in recipe.words
        if re.search(r"^[^-].*\.(o|a|so)$", word)
    }
    folders = {each.resolve().parent for each in linked - made} if shows_kernels(builds) else {root}
    quoted = (
        text
        for file in files
        if file.is_file()
        for text in re.findall(r'"[^"\n]*"', file.read_text(errors="replace"))
    )
    words = {word for text in (*quoted, *commands) for word in re.findall(r"[\w.-]+", text)}
    named_by_build = re.findall(r"[\w.-]+", " ".join(word for each in planned for word in each.words))
    words.update(filter(_PROSE.search, named_by_build))

    def named(paths: Iterable[Path]) -> frozenset[str]:
        return frozenset(str(each.relative_to(root)) for each in paths if each.is_relative_to(root))

    return Inputs(named(files), named(folders), frozenset(words))
