"""Trees that are not a plain, writable git checkout of ASCII files."""

import json
import shutil

import pytest
from guarded import COMMANDS, UNPRIVILEGED, Guarded, each_command, each_command_slowly, make_project
from repositories import GIT
from samples import RACY, SOUND
from support import Project

pytestmark = pytest.mark.end_to_end


def as_on_old_windows(text):
    return f"// Grüße\n{text}".replace("\n", "\r\n").encode("latin-1")


def assert_answers(guarded, command, arguments=None):
    status, said = guarded.kbisect([*(arguments or COMMANDS[command]), "--out", guarded.folder / "out"])
    assert status == (command == "run"), said
    report = json.loads((guarded.folder / "out/report.json").read_text())
    assert {
        "run": report["verdict"] == "fixed",
        "validate": report.get("result") == "fixes",
        "bisect": bool(report.get("commit")),
    }[command], said
    guarded.assert_as_before()


@each_command_slowly
def test_odd_names_encodings_links_and_a_submodule(tmp_path, objects, command):
    project = make_project(tmp_path / "my trée's 日本", as_on_old_windows)
    inner = Project(tmp_path / "inner").write({"inner.h": "// committed\n"})
    project.shell(
        f"git -c protocol.file.allow=always submodule -q add {inner.root} 'sub mod' && "
        "ln -s lib.cu alias.txt && ln -s new linked && ln -s nowhere dangling && "
        f"ln lib.cu {tmp_path}/hard && "
        "touch \"$(printf 'caf\\351 au lait')\" && git add alias.txt linked dangling caf* && "
        f"{GIT} commit -qm odd && echo '// uncommitted' >> 'sub mod/inner.h' && chmod 640 lib.cu"
    )
    assert_answers(Guarded(project, tmp_path, objects), command)
    assert (tmp_path / "hard").samefile(project.root / "lib.cu")


def test_fix_goes_through_a_link_into_a_submodule(guarded):
    inner = Project(guarded.folder / "inner").write({"real.cu": guarded.original})
    guarded.project.shell(
        f"git -c protocol.file.allow=always submodule -q add {inner.root} sub && ln -sf sub/real.cu lib.cu"
    )
    guarded.remember()
    status, said = guarded.kbisect(["run", "--apply", "app_test"])
    assert status == 1, said
    assert guarded.library.is_symlink()
    assert guarded.library.read_text() == guarded.original.decode().replace(RACY, SOUND)


def test_tree_outside_git(guarded):
    patch = guarded.folder / "fix.patch"
    patch.write_text(guarded.project.shell("git diff main change -- lib.cu"))
    shutil.rmtree(guarded.root / ".git")
    guarded.remember()
    assert_answers(guarded, "run")
    assert_answers(guarded, "validate", ["validate", patch, "app_test"])
    status, said = guarded.kbisect(COMMANDS["bisect"])
    assert (status, "not in a git repository" in said) == (125, True), said
    guarded.assert_as_before()


@pytest.fixture
def read_only(guarded):
    guarded.project.shell("chmod -R a-w .")
    guarded.remember()
    guarded.prefix = UNPRIVILEGED
    yield guarded
    guarded.project.shell("chmod -R u+w .")


def test_read_only_tree_is_diagnosed_without_patches(read_only):
    status, said = read_only.kbisect(COMMANDS["run"])
    [report] = read_only.folder.glob("state/kbisect/*/0001/report.json")
    assert (status, json.loads(report.read_text())["verdict"]) == (1, "diagnosed"), said
    read_only.assert_as_before()


@pytest.mark.parametrize("command", ["validate", "bisect"])
def test_read_only_tree_cannot_hold_another_version(read_only, command):
    status, said = read_only.kbisect(COMMANDS[command])
    assert (status, said) == (125, f"kbisect: {read_only.root} is read-only. Work in a copy of it.\n")
    read_only.assert_as_before()


@each_command
def test_read_only_source_leaves_nothing_to_recover(guarded, command):
    guarded.library.chmod(0o444)
    guarded.remember()
    guarded.prefix = UNPRIVILEGED
    status, said = guarded.kbisect(COMMANDS[command])
    assert (status, "lib.cu" in said) == (1 if command == "run" else 125, True), said
    guarded.assert_as_before()
