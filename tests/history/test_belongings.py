import json

import pytest
from repositories import branch, commit, head, laid, start
from samples import RACY, SOUND

from kbisect.commands.validate.change import find_change
from kbisect.support.errors import CannotJudge
from kbisect.workspace.builds.inputs import Inputs
from kbisect.workspace.git.repository import Repository
from kbisect.workspace.git.revisions import Revisions

IN_THE_WAY = {
    "ignored": ("config", "echo config >> .git/info/exclude; echo mine > config"),
    "link": ("config", "ln -s nowhere config"),
    "file for a folder": ("config/inner", "echo mine > config"),
    "link for a folder": ("config/inner", "mkdir elsewhere; ln -s elsewhere config"),
    "folder for a file": ("config", "mkdir config; echo mine > config/inner"),
    "empty folder": ("config", "mkdir config"),
}
MARKS = ["update-index --assume-unchanged", "update-index --skip-worktree", "rm -q --cached"]


def revisions(project, old):
    return Revisions(Repository(project.root), old, head(project))


def untrack(project, name):
    project.shell(f"git rm -q {name}")
    return head(project.commit())


@pytest.mark.parametrize(("name", "command"), IN_THE_WAY.values(), ids=IN_THE_WAY)
def test_nothing_is_laid_over_what_git_has_no_copy_of(project, name, command):
    old = commit(project, {name: "theirs", "k.cu": "one"})
    untrack(project, name)
    commit(project, {"k.cu": "two"})
    branch(project, "change", {name: "theirs"})
    project.shell(command)
    found = revisions(project, old)
    assert laid(project, found.prepare(old)) == {"k.cu": b"one"}
    assert f"Your own {name} stayed" in found.notes()[0]
    with pytest.raises(CannotJudge, match=r"would write over your untracked \w+ config"):
        find_change("change", project.root, project.root)


@pytest.mark.parametrize("mark", MARKS)
def test_edit_that_git_does_not_see_is_kept_or_refused(project, mark):
    first = commit(project, {"config": "one\n", "k.cu": "one"})
    second = commit(project, {"config": "two\n"})
    commit(project, {"k.cu": "two"})
    branch(project, "change", {"config": "three\n"})
    project.shell(f"git {mark} config && echo mine > config")
    assert laid(project, revisions(project, second).prepare(second)) == {"k.cu": b"one"}
    with pytest.raises(CannotJudge, match="config changes between the two commits"):
        revisions(project, first)
    with pytest.raises(CannotJudge, match="config"):
        find_change("change", project.root, project.root)


def test_marked_file_without_edits_moves_and_a_sparse_folder_stays_out(project):
    old = commit(project, {"in/k.cu": "one", "out/k.cu": "one", "out/gone.cu": ""})
    untrack(project, "out/gone.cu")
    commit(project, {"in/k.cu": "two", "out/k.cu": "two"})
    project.shell("git sparse-checkout set --sparse-index in && git update-index --assume-unchanged in/k.cu")
    assert laid(project, revisions(project, old).prepare(old)) == {"in/k.cu": b"one"}


def test_kept_file_that_could_decide_the_answer_is_refused(project):
    old = commit(project, {"config.h": "theirs", "config": "theirs", "same.h": "same"})
    removal = untrack(project, "config.h config same.h")
    project.shell("echo mine | tee config.h config; printf same > same.h")
    found = revisions(project, old)
    found.check_kept(Inputs(frozenset(["same.h"])))
    with pytest.raises(CannotJudge, match=r"built from config\.h.*Move it away"):
        found.check_kept(Inputs(frozenset(["config.h"])))
    with pytest.raises(CannotJudge, match="which adds or removes config,"):
        found.check_kept(Inputs(), [removal])
    project.shell("echo remade > config")
    with pytest.raises(CannotJudge, match="config changed during the search"):
        found.check_kept(Inputs())


def test_source_that_cannot_be_taken_away_for_older_commits_is_refused(project):
    old = commit(project, {"NEWS": ""})
    commit(project, {"k.cu": "added"})
    project.shell("git rm -q --cached k.cu")
    with pytest.raises(CannotJudge, match=r"built from k\.cu"):
        revisions(project, old).check_kept(Inputs(frozenset(["k.cu"])))


def test_local_config_is_kept_and_a_generated_header_follows_the_commit(project):
    start(project, '#include "k.h"\n')
    makefile = (project.root / "Makefile").read_bytes() + b"-include Makefile.config\nlib.o: k.h\n"
    good = commit(project, {"Makefile": makefile, "Makefile.config": "A = 1\n", "k.h": SOUND})
    project.shell("git rm -q k.h Makefile.config && printf 'k.h\\nMakefile.config\\n' >> .gitignore")
    commit(project, {"Makefile": makefile + b"k.h: k.in\n\tcp k.in k.h\n", "k.in": SOUND})
    culprit = commit(project, {"k.in": RACY})
    project.shell("echo 'A = 2' > Makefile.config && make k.h")
    stamp, arguments = (
        "stat -c '%y %s' Makefile.config",
        ("--json", "--device=cpu", "--good", good, "app_test"),
    )
    before = project.shell(stamp)
    done = project.kbisect("bisect", *arguments)
    assert (done.returncode, "delete it if your build makes it" in done.stderr) == (125, True), done.stderr
    (project.root / "k.h").unlink()
    done = project.kbisect("bisect", *arguments)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["commit"], project.shell(stamp)) == (culprit, before)
    assert report["notes"] == ["Your own Makefile.config stayed at every commit, though some differ in that."]
    assert (project.root / "k.h").read_text() == RACY
