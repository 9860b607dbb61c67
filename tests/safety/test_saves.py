"""An editor saves a source while kbisect is at work."""

import json
import os

import pytest
from guarded import COMMANDS, each_command
from hypothesis import given
from hypothesis import strategies as st

from kbisect.commands.setup import open_engine
from kbisect.model import Conditions, Variant
from kbisect.model import Test as Program
from kbisect.report.progress import Progress
from kbisect.support.errors import CannotJudge
from kbisect.support.settings import Settings
from kbisect.workspace.tree import borrowed
from kbisect.workspace.unpatching import unpatched

pytestmark = pytest.mark.end_to_end


def text(letters, end="\n"):
    return "".join(letter + end for letter in letters).encode()


@pytest.mark.parametrize(
    ("versions", "saved", "expected", "is_clean"),
    [
        (["abXcde"], "abXcdeM", "abcdeM", True),
        (["abXcde"], "abMXcde", "abMcde", True),  # next to ours
        (["abXcde"], "abXMde", "abMde", True),
        (["abXde"], "MabXde", "Mabcde", True),  # ours replaced a line
        (["abde"], "abdeM", "abcdeM", True),  # ours removed one
        (["aXbcd"], "aXbcdM", "abcdeM", True),  # and they added one in its place
        (["abdce"], "abdceM", "abcdeM", True),  # ours moved one
        (["aXbcde", "abcdYe"], "aXbcdeM", "abcdeM", True),  # the editor held an earlier trial
        (["abXcde"], "abcdeM", "abcdeM", True),  # or the original
        (["aXbcdYe"], "aXbcdMe", "abcdMe", False),  # one of two overlaps
        (["aXbcYdZe"], "aXbcYdeM", "abcdeM", True),  # they took one out
    ],
)
def test_ours_goes_and_theirs_stays(versions, saved, expected, is_clean):
    assert unpatched(text(saved), text("abcde"), list(map(text, versions))) == (text(expected), is_clean)


def test_editor_that_changes_the_ends_of_lines():
    saved = text("abXcdeM", "\r\n")
    assert unpatched(saved, text("abcde", " \n"), [text("abXcde", " \n")]).data == text("abcdeM", "\r\n")


def test_formatter_that_indents_the_patch():
    assert unpatched(b"  a\n    X\n  b\n", b"a\nb\n", [b"a\nX\nb\n"]) == (b"  a\n  b\n", True)


@given(st.sets(st.integers(0, 30), min_size=1), st.sets(st.integers(0, 30), min_size=1))
def test_lines_that_both_add_come_apart(ours, theirs):
    def version(our_places, their_places):
        return text(
            line
            for place in range(31)
            for line in [f"ours {place}"] * (place in our_places)
            + [f"line {place}"]
            + [f"theirs {place}"] * (place in their_places)
            + [f"rest {place}"]
        )

    result = unpatched(version(ours, theirs), version((), ()), [version(ours, ())])
    assert result == (version((), theirs), True)


def test_buffer_with_a_trial_of_long_ago(tmp_path):
    (file := tmp_path / "k.cu").write_bytes(text("abcde"))
    with borrowed(tmp_path, (warnings := []).append) as tree:
        for version in ("aXbcde", "abYcde", "abcZde", "abcdWe", "abcde"):
            tree.show({file: text(version)})
        file.write_bytes(text("aXbcdeM"))
    assert (file.read_bytes(), "the patch is taken out" in warnings[0]) == (text("abcdeM"), True)


def test_hard_link_does_not_keep_the_patch_when_the_editor_renames(tmp_path):
    (file := tmp_path / "k.cu").write_text("mine")
    (backup := tmp_path / "backup.cu").hardlink_to(file)
    with borrowed(tmp_path, pytest.fail) as tree:
        tree.show({file: b"patch"})
        (draft := tmp_path / "draft").write_text("mine")
        draft.replace(file)
    assert (file.read_text(), backup.read_text()) == ("mine", "mine")


@pytest.fixture
def small(project):
    """Its program is its sources, joined. The first build with a patch runs the given script as it starts."""
    makefile = (
        b"app: a.c b.c\n\t@if grep -q patch a.c && [ ! -e done ]; then touch done; sh meanwhile; fi\n"
        b"\tgcc -E -P a.c b.c > app || nvcc -E a.c\n"
    )
    project.write(
        {
            "a.c": "mine\n",
            "b.c": '#include "b.h"\n',
            "b.h": "header\n",
            "unrelated.h": "",
            "Makefile": makefile,
        }
    )

    def build_with_a_patch(meanwhile):
        (project.root / "meanwhile").write_text(meanwhile)
        settings = Settings(project.root, "cpu", "make")
        with open_engine(
            [Program(project.root / "app", (), project.root)], settings, Progress(quiet=True)
        ) as (_, builder):
            builder.build(Variant(edits={project.root / "a.c": b"patch\n"}))
            return (project.root / "app").read_text().split()

    return build_with_a_patch


@pytest.mark.parametrize(
    "meanwhile",
    [
        "echo mine > a.c",
        "echo mine > a.new && mv a.new a.c",
        "echo mine > a.c && gcc -E -P a.c b.c > app && echo patch > a.c && touch -d yesterday a.c",
        "echo typed > unrelated.h",
        "touch b.h",
    ],
)
def test_build_that_counts_is_of_the_patch(small, project, meanwhile):
    assert small(meanwhile) == ["patch", "header"]
    assert (project.root / "a.c").read_text() == "mine\n"


@pytest.mark.parametrize(
    ("name", "setup"),
    [
        *((name, "true") for name in ("a.c", "b.c", "b.h", "Makefile")),
        ("b.h", "git rm -q --cached b.h"),
        ("b.h", "echo 'b.h: ;' >> Makefile"),
        ("a.c", "printf 'a.c: b.h\\n\\ttouch $@\\n' >> Makefile"),
        ("a.c", "printf 'a.c:\\n\\tcp other $@\\n' >> Makefile"),
        ("flags.mk", "touch flags.mk && git add flags.mk && echo 'include flags.mk' >> Makefile"),
    ],
)
def test_edit_to_any_source_stops_the_run_and_stays(small, project, name, setup):
    project.shell(setup)
    with pytest.raises(CannotJudge, match=f"{name} was edited"):
        small(f"echo '# typed' >> {name}")
    assert (project.root / name).read_text().endswith("# typed\n")
    assert "patch" not in (project.root / "a.c").read_text()


@pytest.mark.parametrize(
    "sign",
    [
        "git rm -q --cached b.h && echo b.h > .gitignore",
        "touch b.h.in",
        "echo 'VERSION = $(shell git describe --dirty > b.h)' >> Makefile",
        "echo 'date > ./b.h' > stamp.sh && echo 'STAMP = stamp.sh' >> Makefile",
        "printf 'b.h:\\n\\tcp other $@\\n' >> Makefile",
    ],
)
def test_header_that_the_build_writes_is_no_edit(small, project, sign):
    project.shell(sign)
    assert small("echo dirty > b.h") == ["patch", "dirty"]


def test_file_that_another_version_generates_comes_back(tmp_path):
    (file := tmp_path / "table.h").write_text("tracked today")
    with borrowed(tmp_path, pytest.fail) as tree:
        tree.lay({file: None})
        tree.watch([], lambda _: False, {file})
        tree.steadily(lambda: file.write_text("generated then"))
        tree.show({})
        assert file.read_text() == "generated then"
    assert file.read_text() == "tracked today"


def test_editor_that_never_stops_saving(tmp_path):
    (file := tmp_path / "k.cu").write_text("mine")
    with borrowed(tmp_path, print) as tree:
        tree.show({file: b"patch"})
        with pytest.raises(CannotJudge, match="keeps being saved"):
            tree.steadily(lambda: file.write_text("mine"))


def test_build_that_touches_its_own_source_each_time(tmp_path):
    (file := tmp_path / "version.c").touch()
    with borrowed(tmp_path, print) as tree:
        tree.watch([file], lambda _: False)
        assert tree.steadily(lambda: os.utime(file, (1, 1)) or "built") == "built"


def test_test_that_reads_its_sources_is_run_again_with_the_patch(tmp_path):
    (script := tmp_path / "test.sh").write_text(
        "#!/bin/sh\n[ -e done ] || { touch done; echo mine > k.py; }\ncat k.py\n"
    )
    script.chmod(0o755)
    (file := tmp_path / "k.py").write_text("mine\n")
    test = Program(script, (), tmp_path)
    with open_engine([test], Settings(tmp_path, "cpu"), Progress(quiet=True)) as (engine, _):
        artifact = engine.build(Variant(edits={file: b"patch\n"}))
        assert engine.observe(artifact, test, Conditions()).output == "patch\n"


@each_command
def test_unchanged_buffer_does_not_change_the_answer(guarded, command):
    """It is saved as the first build of a sound version starts."""
    culprit = guarded.project.shell("git rev-parse HEAD").strip()
    (buffer := guarded.folder / "buffer").write_bytes(guarded.original)
    with guarded.held_in_a_patched_build(COMMANDS[command], then=f"cat '{buffer}' > lib.cu") as process:
        status, said = guarded.release(process)
    report = json.loads((guarded.root / ".kbisect/0001/report.json").read_text())
    answers = {"run": ("verdict", "fixed"), "validate": ("result", "fixes"), "bisect": ("commit", culprit)}
    field, expected = answers[command]
    assert (status, report[field], "saved meanwhile" in " ".join(said.split())) == (
        command == "run",
        expected,
        True,
    ), said
    guarded.assert_as_before()
