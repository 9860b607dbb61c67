"""One racy project, for every kind of build."""

import json

from samples import ASSERTS, RACY, SOUND
from support import answer

FILES = {"lib.cu": RACY, "app_test.cc": ASSERTS}
FIXED = ("fixed", "race", "reverse")
MACHINE_CODE = "-gencode arch=compute_80,code=sm_80"


def assert_fixed(report):
    [report] = report.get("tests", [report])
    assert answer(report) == FIXED
    assert "got == 63" in report["failure"]["expression"]


def assert_exec_has_lines(project, program, *options):
    done = project.kbisect("exec", *options, "--", program)
    assert "race in reverse" in done.stderr, done.stderr
    assert "lib.cu:3" in done.stderr, done.stderr


def assert_other_commands_work(project, test, *options, source="lib.cu", racy=RACY):
    """After a `run`: repro, and then validate and bisect on a history that mends it and breaks it again."""

    def document(*arguments):
        done = project.kbisect(*arguments, "--json")
        assert done.returncode == 0, done.stderr + done.stdout
        return json.loads(done.stdout)

    assert "repro.cu" in document("repro", "--budget", "0")["repro"]["files"]
    options = ("--device", "cpu", *options)
    project.write({source: racy.replace(RACY, SOUND)}).shell("git tag sound")
    project.write({source: "// Still sound.\n" + racy.replace(RACY, SOUND)})
    culprit = project.write({source: racy}).shell("git rev-parse HEAD").strip()
    project.write({source: racy + "// Still racy.\n"})
    assert document("bisect", test, "--good", "sound", *options)["commit"] == culprit
    project.shell("git checkout -qb mend")
    project.write({source: racy.replace(RACY, SOUND)}).shell("git checkout -q -")
    assert document("validate", "mend", test, *options)["result"] == "fixes"
    assert project.changes() == ""
