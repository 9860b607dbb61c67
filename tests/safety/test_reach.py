"""No patch reaches outside the project, with or without git, and the answer says why none was tried."""

import json
import os
import shutil
import subprocess

import pytest
from guarded import UNPRIVILEGED
from samples import RACY
from support import KBISECT, check_schema

from kbisect.code.editable import refusal_of
from kbisect.code.toolkit import find_toolkit
from kbisect.support.folders import project_root

pytestmark = pytest.mark.end_to_end

NONE_WAS_RIGHT = "No patch of kbisect's was right"
TEST = '#include <assert.h>\n#include "lib.cuh"\nint main() {\n  assert(first_of_reversed() == 63);\n}\n'
MAKEFILE = "app_test: app_test.cu\n\tnvcc -arch=compute_80 -code=compute_80 -g -I../other $< -o $@\n"
OWN_DIFF = "--- lib.cuh\n+++ lib.cuh\n@@ -2 +2,2 @@\n   __shared__ int box[64];\n+  __syncthreads();\n"


@pytest.fixture
def root(tmp_path):
    """A project without git. The racy kernel is beside it, in other/."""
    for name, text in {"app/app_test.cu": TEST, "app/Makefile": MAKEFILE, "other/lib.cuh": RACY}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return tmp_path / "app"


def kbisect(root, *arguments, env=None):
    done = subprocess.run(
        [*UNPRIVILEGED, *KBISECT, *arguments],
        cwd=root,
        env=os.environ | (env or {}),
        capture_output=True,
        text=True,
    )
    return done.returncode, " ".join((done.stdout + done.stderr).split())


def untried_note(root, *options, env=None):
    """Of a run that must leave the kernel alone, though it is asked to keep its fix."""
    outside = root.parent / "other/lib.cuh"
    before = outside.stat().st_mtime_ns
    status, said = kbisect(root, "run", "--apply", *options, "app_test", env=env)
    assert (status, outside.read_text(), outside.stat().st_mtime_ns) == (1, RACY, before), said
    check_schema(report := json.loads((root / ".kbisect/0001/report.json").read_text()), "run")
    [note] = [each for each in report["notes"] if each.startswith("No patch was tried in")]
    assert NONE_WAS_RIGHT not in said and "".join(note.split()) in said.replace(" ", "")
    return note, report


def test_included_file_outside_is_left_alone_until_the_root_holds_it(root):
    note, report = untried_note(root, "--device=cpu")
    assert (report["verdict"], report["trials"]) == ("diagnosed", [])
    assert f"{root.parent}/other/lib.cuh, since it is outside the project's root, {root} (" in note
    assert "`git init`" in note
    subprocess.run(["git", "init", "-q"], cwd=root.parent, check=True)
    assert not refusal_of(f"{root}/../other/lib.cuh", project_root(root), find_toolkit())


def test_link_that_leads_outside_is_named_on_the_gpu(root, stand_in):
    (root / "lib.cuh").symlink_to("../other/lib.cuh")
    note, report = untried_note(root, "--device=gpu", "--no-screen", "--runs=3", env=stand_in)
    assert (report["device"], report["trials"]) == ("gpu", [])
    assert (
        f"{root}/lib.cuh, since it is reached through a symbolic link that leads to {root.parent}/other"
        in note
    )


def test_read_only_source_is_named_and_takes_no_diff(root):
    shutil.copy(root.parent / "other/lib.cuh", root)
    (root / "lib.cuh").chmod(0o444)
    (root / "patches").mkdir()
    (root / "patches/mine.diff").write_text(OWN_DIFF)
    note, report = untried_note(root, "--device=cpu")
    assert f"{root}/lib.cuh, since it is read-only. Make it writable" in note
    assert [(each["outcome"], each["detail"]) for each in report["trials"]] == [
        ("did-not-apply", "lib.cuh is read-only")
    ]


def test_scan_leaves_what_is_outside_out_of_its_patch(root):
    (root / "own.cu").write_text(RACY)
    (root / "link.cu").symlink_to("../other/lib.cuh")
    _, said = kbisect(root, "scan", "--fix", ".", "../other")
    changed = [line for line in (root / ".kbisect/0001/fix.diff").read_text().splitlines() if "+++" in line]
    assert changed == ["+++ b/own.cu"]
    assert "symbolic link that leads to" in said and "lib.cuh, since it is outside the project's root" in said


@pytest.mark.parametrize("marker", [".git", "no-git"])
@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("../other/lib.cuh", "is outside the project's root"),
        ("../app-old/lib.cuh", "is outside the project's root"),
        ("link.cuh", "symbolic link"),
        ("linked/lib.cuh", "symbolic link"),
        ("linked/../other/lib.cuh", "outside the project's root"),
        (".kbisect/lib.cuh", "holds no sources"),
        ("venv/site-packages/lib.cuh", "installed or system code"),
        ("gone.cuh", "not on this machine"),
    ],
)
def test_files_that_no_rule_may_patch(root, marker, name, words):
    (root / marker).mkdir()
    for folder in ("../app-old", ".kbisect", "venv/site-packages"):
        shutil.copytree(root.parent / "other", root / folder)
    (root / "link.cuh").symlink_to("../other/lib.cuh")
    (root / "linked").symlink_to("../other")
    assert words in refusal_of(f"{root}/{name}", root, find_toolkit()).reason
    assert not refusal_of(f"{root}/../app/app_test.cu", root, find_toolkit())
