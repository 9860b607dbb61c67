"""Which of a program's sources are the test's own, and whether their checks are compiled in."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from kbisect.workspace.builds.recipes import Recipe, sources_behind

_TEST_CODE = re.compile(rb"\b(TEST(_\w+)?|TYPED_TEST|SCENARIO|TEMPLATE_TEST_CASE)\s*\(|\bmain\s*\(")
_OTHER_CHECK = re.compile(
    rb"#\s*undef\s+NDEBUG|\b(EXPECT|ASSERT|REQUIRE|CHECK(_[A-Z]{2}\b|\b))|FAIL(ED)?\b|[Mm]ismatch"
)


def is_test_code(file: Path) -> bool:
    return file.is_file() and bool(_TEST_CODE.search(file.read_bytes()))


def own_code(program: Path, files: Sequence[Path]) -> list[Path]:
    """Those of the files that are test code, and that the program's symbols name."""
    names = set(re.findall(rb"[\0/]([^\0/]{1,255}\.(?:c|cc|cpp|cxx|C))(?=\0)", program.read_bytes()))
    # The linker may keep a name only as the end of a longer one, such as _GLOBAL__sub_I_test.cpp.
    named = (file for file in files if any(name.endswith(os.fsencode(file.name)) for name in names))
    return list(filter(is_test_code, named))


def has_only_dead_asserts(program: Path, recipes: Sequence[Recipe]) -> bool:
    """Are all of the test's checks `assert`s that NDEBUG has removed?"""
    files = set(filter(is_test_code, sources_behind(program.name, recipes)))
    own = [(recipe, file.read_bytes()) for recipe in recipes for file in files.intersection(recipe.sources)]
    return bool(own) and all(
        ("-DNDEBUG" in recipe.words or re.search(rb"#\s*define\s+NDEBUG", text))
        and re.search(rb"\bassert\s*\(", text)
        and not _OTHER_CHECK.search(text)
        for recipe, text in own
    )
