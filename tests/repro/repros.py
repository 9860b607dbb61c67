import json
import shutil

from support import Project


def repro(project, *arguments):
    """Its entry in the report, and its folder."""
    before = project.changes()
    done = project.kbisect("repro", "--json", *arguments)
    assert (done.returncode, project.changes()) == (0, before), done.stderr
    entry = json.loads(done.stdout)["repro"]
    return entry, project.root / entry["dir"]


def assert_stands_alone(project, cause, has_fix):
    """Returns the folder, as a project of its own."""
    entry, folder = repro(project)
    assert entry["why_no_program"] is None
    moved = Project(project.root.with_name("elsewhere")).copy(folder)
    shutil.rmtree(project.root)
    moved.shell("make")
    report = moved.run("repro")
    assert (report["cause"], bool(report["failure"])) == (cause, cause not in ("memory", "uninitialized"))
    assert "repro.py" in entry["files"], entry["checks"]
    assert ("repro-fix.diff" in entry["files"]) == has_fix
    if has_fix:
        moved.shell("patch -p1 < repro-fix.diff && make")
        assert moved.commit().run("repro")["verdict"] == "passed"
    return moved
