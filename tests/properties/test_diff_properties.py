"""kbisect and git understand each other's diffs, and no diff reaches past the project's sources."""

import subprocess
from pathlib import Path

import pytest
from fuzzing import CHANCE, ODDITIES, encoded, mutated, pumped, watchdog
from hypothesis import assume
from hypothesis import strategies as st

from kbisect.code.diffs import changes, split_lines, unified_diff
from kbisect.code.hunks import hunks_of, overlay_of
from kbisect.code.sources import Sources
from kbisect.model import Entry
from kbisect.repair.diffs import candidate_from

LINE = st.sampled_from(
    [
        *(
            b"",
            b"}",
            b"x = 1;",
            b"x  = 1; ",
            b"\ty;\r",
            b"__global__ void k() {",
            b"caf\xe9",
            b"\xc2\xa0\x0c",
        ),
        *(b"-- a/k.cu", b"++ b/k.cu", b"@@ -1 +1 @@", b"\\ No newline", b"diff x", b"> ", b"a\rb", b"\x1b[m"),
    ]
)
NAME = st.text("ab \t\n\"\\'\u00e9\u4e2d*-", min_size=1, max_size=4)
OLD = b"__global__ void k(int* s) {\n  s[0] = 1;\n\n  s[1] = 2;\n}\n"
HUNK = "@@ -1,4 +1,4 @@\n __global__ void k(int* s) {\n-  s[0] = 1;\n+  s[0] = 3;\n \n   s[1] = 2;\n"


@st.composite
def versions(draw):
    """A file, and the same after a few edits."""
    old = draw(st.lists(LINE, max_size=30))
    new = list(old)
    for at, count, lines in draw(
        st.lists(st.tuples(st.integers(0, 30), st.integers(0, 2), st.lists(LINE, max_size=2)), min_size=1)
    ):
        new[at : at + count] = lines
    pair = [b"\n".join(each) + draw(st.sampled_from((b"\n", b"\n", b""))) for each in (old, new)]
    assume(pair[0] != pair[1])
    return pair


def git(root, *arguments, given=None):
    return subprocess.run(["git", *arguments], cwd=root, input=given, capture_output=True, check=True).stdout


def gits_diff(root, file, old, new, *options):
    file.write_bytes(old)
    git(root, "--literal-pathspecs", "add", "--", file)
    file.write_bytes(new)
    diff = git(root, "diff", *options)
    file.write_bytes(old)
    return diff


def applied(root, diff, backwards=False):
    (path := root.with_name("fix.diff")).write_bytes(diff)
    return candidate_from(path, root, Sources(root, None, [], Path.read_bytes), backwards)


def to(name):
    return encoded(f"--- {name}\n+++ {name}\n{HUNK}")


def test_gits_diff_gives_the_target(fuzz, project):
    @fuzz(100, versions(), NAME, st.sampled_from((0, 1, 3)))
    def holds(pair, name, context):
        file = project.root / f"k{name}"
        candidate = applied(project.root, gits_diff(project.root, file, *pair, f"-U{context}"))
        assert (candidate.problem, candidate.files) == (None, {file: pair[1]})


def test_our_diff_gives_the_target_and_can_be_undone(fuzz, project):
    @fuzz(100, versions(), NAME)
    def holds(pair, name):
        (file := project.root / f"k{name}").write_bytes(pair[0])
        diff = unified_diff({file: pair[0]}, {file: pair[1]}, project.root)
        assert applied(project.root, diff).files == {file: pair[1]}
        git(project.root, "apply", given=diff)
        assert file.read_bytes() == pair[1]
        assert applied(project.root, diff, backwards=True).files == {file: pair[0]}


def test_hunks_add_up_to_the_change(fuzz, tmp_path):
    @fuzz(100, versions(), st.sampled_from(("k.cu", "k.py", "k.txt")))
    def holds(pair, name):
        file, (old, new) = tmp_path / name, (Entry(each, 0o644) for each in pair)
        hunks = list(hunks_of(file, old, new))
        assert overlay_of(hunks, {file: old}, {file: new}) == {file: new}
        for hunk in hunks:
            alone = split_lines(overlay_of([hunk], {file: old}, {file: new})[file].data)
            assert alone[: hunk.start] == split_lines(old.data)[: hunk.start]
            assert all(line[0] in "+- " for line in hunk.lines)


@pytest.fixture
def tree(project):
    """With a twin of its one source at each place that a diff must not reach."""
    project.write({"src/k.cu": OLD})
    (project.root / ".kbisect").mkdir()
    for folder in ("..", ".git", ".kbisect"):
        (project.root / folder / "twin.cu").write_bytes(OLD)
    for name, target in {"up": "..", "link.cu": "../twin.cu", "meta": ".git", "loop": "loop"}.items():
        (project.root / name).symlink_to(target)
    return project.root


def assert_stays_inside(tree, diff):
    candidate = applied(tree, diff)
    assert list(candidate.files) == ([] if candidate.problem else [tree / "src/k.cu"])


def test_no_name_leaves_the_sources(fuzz, tree):
    parts = ["..", ".", "", "a", "b", "src", "up", "meta", "loop", ".git", ".kbisect", str(tree), "x" * 300]
    ends = st.sampled_from(("twin.cu", "link.cu", "k.cu", "\\000"))

    @fuzz(150, st.lists(st.sampled_from(parts), max_size=4), ends, st.sampled_from("/\\"), st.booleans())
    def holds(folders, end, slash, is_quoted):
        name = slash.join([*folders, end])
        assert_stays_inside(tree, to(f'"{name}"' if is_quoted else name))


def test_damaged_diff_applies_or_says_why(fuzz, tree):
    @fuzz(300, CHANCE)
    def holds(chance):
        text = mutated(
            to("a/src/k.cu").decode() + "@@ -5,0 +6 @@\n+x\n", chance, [*ODDITIES, "\n@@ -0 +0 @@\n"]
        )
        assert_stays_inside(tree, encoded(text))


def test_repetition_in_a_diff_does_not_blow_up(fuzz, tree):
    @fuzz(20, CHANCE)
    def holds(chance):
        assert_stays_inside(tree, encoded(pumped(to("a/src/k.cu").decode(), chance, 200_000)))


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("src/../../twin.cu", "outside the project"),
        ("up/twin.cu", "outside the project"),
        ("link.cu", "outside the project"),
        ("{outside}/twin.cu", "there is no file"),
        (".git/twin.cu", "is in .git"),
        ("meta/twin.cu", "is in .git"),
        (".kbisect/twin.cu", "is in .kbisect"),
        pytest.param("x" * 300, "there is no file", id="too long a name"),
    ],
)
def test_place_that_is_refused(tree, name, reason):
    assert reason in applied(tree, to(name.format(outside=tree.parent))).problem


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        pytest.param("k", b"a\nb\n", b"a\nc", id="no line end at the end"),
        pytest.param("k", b"a\n-- x\nb\n", b"a\n++ y\nb\n", id="lines that look like a header"),
        pytest.param("k", b"\n", b"a\n\n", id="only blank context"),
        pytest.param("k", b"a\n", b"a\nb \t\n", id="trailing blanks"),
        pytest.param("k", b"a\r\nb\r\n", b"a\nb\n", id="other line ends"),
        pytest.param("k ", b"a\n", b"b\n", id="a name that ends in a space"),
        pytest.param("caf\u00e9.cu", b"a\n", b"b\n", id="a name that git quotes"),
    ],
)
def test_gits_diff_is_taken_to_the_letter(project, name, old, new):
    file = project.root / name
    assert applied(project.root, gits_diff(project.root, file, old, new)).files == {file: new}


def test_gits_prefix_is_not_taken_for_a_folder(project):
    project.write({"k.cu": OLD, "b/k.cu": OLD})
    diff = gits_diff(project.root, project.root / "k.cu", OLD, OLD + b"x\n")
    assert list(applied(project.root, diff).files) == [project.root / "k.cu"]


def test_git_applies_our_diff_to_a_name_with_a_tab(project):
    (file := project.root / "a\tb").write_bytes(b"a\n")
    git(project.root, "apply", given=unified_diff({file: b"a\n"}, {file: b"b\n"}, project.root))
    assert file.read_bytes() == b"b\n"


def test_many_hunks_in_a_long_file(project):
    project.write({"table": b"".join(b"%d\n" % number for number in range(40_000))})
    hunks = b"".join(b"@@ -%d +%d @@\n-%d\n+x\n" % (at + 1, at + 1, at) for at in range(40_000))
    with watchdog():
        assert list(applied(project.root, b"--- table\n+++ table\n" + hunks).files.values()) == [
            b"x\n" * 40_000
        ]


def test_changes_at_both_ends_of_a_monotonous_file():
    with watchdog():
        assert changes(b"a\n" + b"0,\n" * 50_000 + b"a\n", b"b\n" + b"0,\n" * 50_000 + b"b\n")
