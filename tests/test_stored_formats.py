"""What users have stored must open in every later release.

The files in stored/fb1fb7d are that release's own, kept by stored/recording.py. They never change.
"""

import json
import shutil
from dataclasses import asdict

import pytest
from stored.recording import BISECT, make_project, restore
from support import TESTS, check_schema

from kbisect.commands.bisect.notebook import Notebook
from kbisect.commands.repro.record import last_run, load_record
from kbisect.support.errors import CannotJudge
from kbisect.workspace.lock import locked

RELEASE = TESTS / "stored/fb1fb7d"


@pytest.fixture
def old(project):
    make_project(RELEASE, project.root)
    return project


def left_by(scene, project):
    restore(RELEASE / scene, project.root)
    return project.root / ".kbisect"


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def recover(project):
    with locked(project.root, (warnings := []).append):
        return " ".join(warnings)


def differences(project):
    """From the commit, in bytes, modes and links. The settings and rules are not tracked."""
    return project.shell("git status --short -- . :!tools :!kbisect.toml")


@pytest.mark.parametrize("scene", ["killed_run", "killed_bisect"])
def test_journal_is_rolled_back_whole(old, scene):
    """A seal names the lock's inode, which no copy has. So this is a tree that was moved after the kill."""
    state = left_by(scene, old)
    assert differences(old)
    assert recover(old) == "An earlier run was cut off. Putting the sources back first."
    assert differences(old) == ""
    assert not (old.root / "legacy").exists()
    assert not list(state.glob("journal*"))


def test_journal_reaches_outside_the_tree_only_under_its_seal(old, tmp_path):
    """The file's name and the seal are changed here, to what that release would have written."""
    state, inside = left_by("killed_run", old), old.root / "reverse.cu"
    outside = inside.rename(tmp_path / "outside.cu")
    edit(state / "journal.json", lambda was: was | {"files": {str(outside): was["files"][str(inside)]}})
    with pytest.raises(OSError, match="from another tree"):
        recover(old)
    lock = (state / "lock").stat()
    edit(state / "journal.json", lambda was: was | {"seal": f"{lock.st_ino} {lock.st_mtime_ns}"})
    recover(old)
    assert outside.read_text() == old.shell("git show HEAD:reverse.cu")


def test_journal_takes_its_patch_out_from_under_a_later_edit(old):
    left_by("killed_run", old)
    (file := old.root / "reverse.cu").write_text(file.read_text() + "// Mine.\n")
    assert "Your edit stays, and the patch is taken out" in recover(old)
    assert file.read_text() == old.shell("git show HEAD:reverse.cu") + "// Mine.\n"


def test_newer_journal_is_left_alone(old):
    edit(path := left_by("killed_run", old) / "journal.json", lambda was: was | {"version": 2})
    with pytest.raises(OSError, match="newer kbisect"):
        recover(old)
    assert path.exists() and differences(old)


def test_settings_and_rules_give_the_same_fix(old):
    before = RELEASE / "finished_run/state/0001"
    done = old.kbisect("run", "app_test")
    assert done.returncode == 1, done.stderr
    now, then = json.loads(done.stdout), json.loads((before / "report.json").read_text())
    for name in ("device", "schedule", "seed", "verdict", "cause"):
        assert now[name] == then[name]
    assert now["trials"][0]["patch"] == "block-sync"
    assert (old.root / now["fix"]["path"]).read_text() == (before / "fix.diff").read_text()
    assert then.keys() <= now.keys() and then["failure"].keys() <= now["failure"].keys()


def test_rule_scans_under_settings_as_windows_saves_them(old):
    settings = old.root / "kbisect.toml"
    settings.write_bytes(settings.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    patterns = json.loads(old.kbisect("scan").stdout)["patterns"]
    assert [each["line"] for each in patterns if each["patch"] == "whole-api"] == [5]


def test_run_folder_opens_whole(old):
    folder = left_by("finished_run", old) / "0001"
    record = load_record(last_run(old.root))
    assert (record.folder, record.command) == (folder, ["kbisect", "run", "app_test"])
    assert (record.test.program, record.test.directory) == (old.root / "app_test", old.root)
    assert (record.settings.build, record.settings.timeout) == ("make app_test", 60)
    assert old.shell("git rev-parse HEAD").startswith(record.commit)
    assert record.report == json.loads((folder / "report.json").read_text())
    check_schema(record.report, "run")
    check_schema(json.loads((folder / "run.json").read_text()), "run.json")
    old.shell(f"git apply --check '{record.fix}'")


@pytest.mark.parametrize("builds", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_last_run_is_reported_on(old, builds):
    folder = left_by("finished_run", old) / "0001"
    if not builds:
        (old.root / "Makefile").unlink()
    done = old.kbisect("repro")
    assert done.returncode == 0, done.stderr
    text = (folder / "repro/report.md").read_text()
    commit = old.shell("git rev-parse --short=12 HEAD").strip()
    assert all(each in text for each in (commit, "assert(got == 63)", "reverse.cu", "+  BLOCK_SYNC();"))
    assert (folder / "repro/repro.cu").is_file() == builds


def test_newer_run_folder_is_refused(old):
    folder = left_by("finished_run", old) / "0001"
    edit(folder / "run.json", lambda was: was | {"version": 2})
    with pytest.raises(CannotJudge, match="newer kbisect"):
        load_record(folder)


def test_clean_leaves_results_that_it_cannot_tell_from_edited_ones(old):
    """That release noted no digests. Its folders go once they are empty."""
    state = left_by("finished_run", old)
    shutil.copytree(RELEASE / "killed_run/state/0001", state / "0002")
    before = set(state.glob("0001/*"))
    assert "0001 stays: fix.diff is not known" in old.kbisect("clean", "runs").stdout
    assert set(state.glob("0*/*")) == before


def test_state_of_a_bisection_opens_whole(old):
    [path] = left_by("interrupted_bisect", old).glob("bisect-*.json")
    stored = json.loads(path.read_text())
    notebook = Notebook.open(path, stored["question"])
    assert {name: asdict(each) for name, each in notebook.evidence.items()} == stored["evidence"]
    assert (notebook.builds, notebook.inputs.sources) == (2, {"app_test.cc", "reverse.cu"})
    target = notebook.target
    assert (target.schedule, target.seed, target.functions) == ("random", 3, ["reverse"])
    assert target.report == stored["target"]["report"]


def test_interrupted_bisection_goes_on(old):
    """The commit in between must be seen to fail in the way that the release noted."""
    state = left_by("interrupted_bisect", old)
    done = old.kbisect(*BISECT)
    assert "Going on with an interrupted search, after 2 builds" in done.stderr
    report = json.loads(done.stdout)
    assert old.shell("git rev-parse culprit").strip() in json.dumps(report["commit"])
    assert not list(state.glob("bisect-*.json"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"timeot = 5", "no setting 'timeot'"),
        (b'timeout = "5"', "timeout must be"),
        (b"device = cpu", "not valid TOML"),
        ('out = "caf\u00e9"'.encode("latin-1"), "UTF-8"),
        (b"version = 2", "newer"),
    ],
)
def test_bad_settings_name_their_fault(project, text, words):
    done = project.write({"kbisect.toml": text}).kbisect("patches")
    assert done.returncode == 2
    assert words in done.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [("VERSION = 2\npropose = 1", "newer"), ("", "neither propose"), ("def (", "cannot be loaded")],
)
def test_bad_rules_name_their_fault(project, text, words):
    done = project.write({"patches/mine.py": f"import kbisect.rules\n{text}\n"}).kbisect("patches")
    assert done.returncode == 125
    assert "mine.py" in done.stderr
    assert words in done.stderr
