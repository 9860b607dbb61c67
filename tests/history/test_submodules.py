import json

import pytest
from repositories import GIT, commit, git_files, head, laid, merge, start, state
from samples import RACY, SOUND
from scripted import World
from support import KBISECT, Project

from kbisect.commands.bisect.follower import Follower
from kbisect.commands.bisect.notebook import Notebook, Target
from kbisect.commands.validate.change import find_change
from kbisect.support.errors import CannotJudge
from kbisect.workspace.builds.inputs import Inputs
from kbisect.workspace.git.repository import Repository
from kbisect.workspace.git.revisions import Revisions

SUBMODULE = "git -c protocol.file.allow=always submodule -q"
TARGET = Target([], "", 0, False, [], {})
LINES = "".join(f"{number}\n" for number in range(20))


@pytest.fixture
def library(tmp_path):
    return Project(tmp_path / "library").write({"k.h": "one", "long.h": LINES})


def add(project, library, path="sub"):
    project.shell(f"{SUBMODULE} add file://{library.root} '{path}' && {SUBMODULE} update --init --recursive")
    return head(project.commit())


def bump(project, library, files, path="sub"):
    library.write(files)
    project.shell(f"{SUBMODULE} update --remote '{path}'")
    return head(project.commit())


def revisions(project, old):
    return Revisions(Repository(project.root), old, head(project))


def overlay(project, old):
    return laid(project, revisions(project, old).prepare(old))


def change(project, name):
    return laid(project, find_change(str(name), project.root, project.root).overlay)


def follow_advice(project, monkeypatch, action, words):
    monkeypatch.chdir(project.root)
    with pytest.raises(CannotJudge, match=words) as refusal:
        action()
    project.shell(
        str(refusal.value).partition("Run: ")[2].replace("git", "git -c protocol.file.allow=always", 1)
    )
    return action()


def test_nested_submodules_move_and_nothing_of_gits_is_written(project, library, tmp_path):
    inner = Project(tmp_path / "inner").write({"deep.h": "old"})
    add(library, inner, "in ner")
    old = add(project, library)
    bump(library, inner, {"deep.h": "new"}, "in ner")
    bump(project, library, {"k.h": "two"})
    hook = f"#!/bin/sh\ntouch {project.root}/.git/hook-ran\n"
    (project.root / ".git/hooks/post-index-change").write_text(hook)
    project.shell(
        f"{SUBMODULE} update --recursive && echo mine > sub/long.h && touch sub/k.h && "
        "chmod +x .git/hooks/* && git config core.splitIndex true && git config submodule.sub.ignore all"
    )
    before = git_files(project)
    assert overlay(project, old) == {
        "sub/k.h": b"one",
        "sub/in ner/deep.h": b"old",
        "sub/long.h": LINES.encode(),
    }
    assert git_files(project) == before


def test_submodule_at_another_commit_than_recorded(project, library):
    old = add(project, library)
    new = bump(project, library, {"k.h": "two"})
    project.shell("git -C sub checkout -q HEAD~")
    found = revisions(project, old)
    assert (found.prepare(old), laid(project, found.prepare(new))) == ({}, {"sub/k.h": b"two"})
    assert "set aside" in found.notes()[0]


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ("git rm -q sub", {"sub/k.h": b"one"}),
        ("git mv sub moved", {"sub/k.h": b"one", "moved/k.h": None}),
        ("git rm -q --cached sub && rm sub/.git && echo two > sub/k.h", {"sub/k.h": b"one"}),
    ],
    ids=["removed", "renamed", "made plain"],
)
def test_submodule_that_is_no_longer_there(project, library, command, wanted):
    old = add(project, library)
    project.shell(command)
    assert {name: data for name, data in overlay(project.commit(), old).items() if "k.h" in name} == wanted


def test_submodule_that_is_not_there_yet(project, library):
    old = commit(project, {"NEWS": ""})
    add(project, library)
    assert overlay(project, old) == dict.fromkeys([".gitmodules", "sub/k.h", "sub/long.h"])


def test_only_bumps_of_what_the_test_is_built_from_count(project, library):
    line = [add(project, library), *(bump(project, library, {name: "two"}) for name in ("long.h", "k.h"))]
    found, inputs = revisions(project, line[0]), Inputs(frozenset(["sub/k.h"]))
    assert [found.differ(*line[place : place + 2], inputs) for place in (0, 1)] == [False, True]


def clone(project, tmp_path, options=""):
    copy = Project(tmp_path / "clone")
    copy.shell(f"rm -rf .git && git -c protocol.file.allow=always clone -q {options} file://{project.root} .")
    return copy


def test_shallow_submodule_is_refused_with_a_command_that_works(project, library, tmp_path, monkeypatch):
    old = add(project, library)
    for text in ("two", "three"):
        bump(project, library, {"k.h": text})
    copy = clone(project, tmp_path, "--recurse-submodules --shallow-submodules")
    assert follow_advice(copy, monkeypatch, lambda: overlay(copy, old), "submodule sub") == {
        "sub/k.h": b"one"
    }


def test_submodule_removed_before_the_clone_can_be_fetched(project, library, tmp_path, monkeypatch):
    project.shell(f"{SUBMODULE} add ../library sub")
    old = head(project.commit())
    project.shell("git rm -q sub")
    copy = clone(project.commit(), tmp_path)
    assert follow_advice(copy, monkeypatch, lambda: overlay(copy, old), "submodule sub")["sub/k.h"] == b"one"


def test_uninitialized_submodule_stays_empty_unless_it_was_a_folder(project, library, tmp_path):
    plain = commit(project, {"sub/k.h": "plain"})
    project.shell("git rm -qr sub")
    old = add(project, library)
    bump(project, library, {"k.h": "two"})
    found = revisions(copy := clone(project, tmp_path), old)
    assert (found.prepare(old), found.notes()) == (
        {},
        ["Submodules that you have not checked out stayed so: sub."],
    )
    with pytest.raises(CannotJudge, match="submodule sub must be fetched"):
        revisions(copy, plain)


def test_linked_worktree_borrows_a_removed_submodule(project, library, tmp_path):
    old = add(project, library)
    project.shell("git rm -q sub")
    project.commit().shell(f"git worktree add -q {tmp_path}/linked")
    found = Revisions(Repository(tmp_path / "linked"), old, head(project))
    assert found.prepare(old)[tmp_path / "linked/sub/k.h"].data == b"one"


@pytest.mark.parametrize("form", ["branch", "patch", "request"])
def test_bump_is_merged_with_edits_inside_the_submodule(project, library, tmp_path, monkeypatch, form):
    add(project, library, path := "süb dir")
    copy = clone(project, tmp_path, "--recurse-submodules")
    project.shell("git checkout -qb change")
    bump(project, library, {"long.h": LINES + "theirs\n"}, path)
    project.shell(
        f"git update-ref refs/pull/7/head HEAD && git diff HEAD~ > {tmp_path}/bump.diff && git checkout -q -"
    )
    copy.shell(
        f"git fetch -q --no-recurse-submodules && rm .git/FETCH_HEAD && cd '{path}' && sed -i 1imine long.h"
    )
    copy.shell(f"cd '{path}' && {GIT} commit -q --allow-empty -m elsewhere")
    name = {"branch": "origin/change", "patch": tmp_path / "bump.diff", "request": 7}[form]
    found = follow_advice(copy, monkeypatch, lambda: change(copy, name), f"submodule {path} must be fetched")
    assert found == {f"{path}/long.h": f"mine\n{LINES}theirs\n".encode()}
    assert not (copy.root / ".git/FETCH_HEAD").exists()


def test_changes_that_add_rename_and_remove_a_submodule(project, library):
    base = commit(project, {"NEWS": ""})
    added = add(project, library)
    project.shell("git mv sub moved")
    renamed = head(project.commit())
    project.shell("git rm -q moved")
    removed = head(project.commit())
    for at, name, wanted in [
        (base, added, {"sub/k.h": b"one"}),
        (added, renamed, {"sub/k.h": None, "moved/k.h": b"one"}),
        (renamed, removed, {"moved/k.h": None}),
    ]:
        project.shell(f"git checkout -q {at} && git clean -qffd && {SUBMODULE} update --init --force")
        assert {name: data for name, data in change(project, name).items() if "k.h" in name} == wanted


def test_bumps_that_cannot_be_judged_are_refused(project, library, tmp_path):
    add(project, library)
    tip = bump(project, library, {"k.h": "two"})
    project.shell(f"echo mine > sub/k.h && git diff > {tmp_path}/dirty.diff")
    with pytest.raises(CannotJudge, match="--submodule=diff"):
        change(project, tmp_path / "dirty.diff")
    project.shell(f"git rm -q --cached sub && git diff --cached > {tmp_path}/gone.diff && git reset -q")
    with pytest.raises(CannotJudge, match="takes away the submodule sub"):
        change(project, tmp_path / "gone.diff")
    project.shell(f"git checkout -q HEAD~ && {SUBMODULE} deinit -f sub")
    with pytest.raises(CannotJudge, match="submodule update --init -- sub"):
        change(project, tip)


def test_commit_on_a_merged_branch_whose_submodule_is_lost_is_skipped(project, library, tmp_path):
    old = add(project, library)
    project.shell(f"git checkout -qb side && git update-index --cacheinfo 160000,{'1' * 40},sub")
    project.shell(f"{GIT} commit -qm lost")
    lost = head(project)
    project.commit().shell("git checkout -q -")
    merge(project, "side")
    found, notebook = revisions(project, old), Notebook(tmp_path / "bisect.json", {}, TARGET)
    assert found.differ(old, lost, Inputs())
    Follower(World({}).engine(), notebook, found.prepare, str).run(lost)
    assert "111111111 of the submodule sub" in notebook.evidence[lost].why_skipped
    assert " fetch origin 111" in found.absences([old, lost])[0]


def test_evidence_from_unmoved_submodules_is_dropped(project, library, tmp_path):
    old = add(project, library)
    bump(project, library, {"k.h": "two"})
    Notebook(path := tmp_path / "bisect.json", {}, TARGET).save()
    question = {"checkout": revisions(project, old).circumstances}
    notebook = Notebook.open(path, question)
    assert not notebook.target
    notebook.target = TARGET
    notebook.save()
    assert Notebook.open(path, question).target


def test_bump_is_found_and_the_search_goes_on_inside_it(project, library):
    start(project, '#include "outer.h"\n')
    commit(project, {"outer.h": '#include "sub/k.h"\n'})
    commit(project, {"Makefile": (project.root / "Makefile").read_bytes() + b"lib.o: sub/k.h\n"})
    good = add(project, library.write({"k.h": SOUND}))
    inside = commit(library, {"k.h": RACY})
    culprit = bump(project, library, {"long.h": ""})
    commit(project, {"lib.cu": '#include "outer.h"\n// innocent\n'})
    before = state(project)
    done = project.kbisect("bisect", "--json", "--device=cpu", "--good", good, "app_test")
    assert (done.returncode, state(project)) == (0, before), done.stderr
    report = json.loads(done.stdout)
    assert report["commit"] == culprit
    assert [(each["file"], each["lines"]) for each in report["hunks"]] == [
        ("sub/k.h", ["-  __syncthreads();"])
    ]
    [note] = report["notes"]
    command = note.partition("run: ")[2].replace("kbisect", " ".join(KBISECT), 1)
    assert json.loads(project.shell(f"{command} --json --device=cpu"))["commit"] == inside
