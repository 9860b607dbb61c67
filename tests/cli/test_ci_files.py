"""--junit and --sarif."""

import json
import os
import re
import shlex
import subprocess
from urllib.parse import unquote_to_bytes

import junitparser
import pytest
from repositories import branch, start
from samples import ASSERTS, RACY, SOUND, WRONG
from support import KBISECT, TESTS
from workflow import STEPS

from kbisect.model import Cause, Frame
from kbisect.report.checks import Alert, Check
from kbisect.report.junit import junit
from kbisect.report.sarif import sarif

FILES = ("--junit", "ci/junit.xml", "--sarif", "ci/out.sarif")
ODD = "a\x00\x1b[2J<b>&\"'\udcff\ufffe]]> é"


def cases(path):
    """Each test case's failure or error, as a reader of JUnit sees it."""
    [suite] = junitparser.JUnitXml.fromfile(str(path))
    totals = suite.tests, suite.failures, suite.errors
    suite.update_statistics()
    assert totals == (suite.tests, suite.failures, suite.errors)
    return {case.name: case.result[0] if case.result else None for case in suite}


def alerts_of(log):
    """Checks what code scanning requires of a log, and lists its results."""
    assert (log["version"], "sarif" in log["$schema"]) == ("2.1.0", True)
    [run] = log["runs"]
    rules = {rule["id"]: rule for rule in run["tool"]["driver"]["rules"]}
    for rule in rules.values():
        assert all(
            0 < len(rule[name]["text"]) <= 1024 for name in ("shortDescription", "fullDescription", "help")
        )
    listed = []
    for result in run["results"]:
        [location] = result["locations"]
        artifact, line = (
            location["physicalLocation"]["artifactLocation"],
            location["physicalLocation"]["region"]["startLine"],
        )
        assert result["ruleId"] in rules and result["message"]["text"] and line >= 1
        assert re.fullmatch(r"(file://)?([\w.~/-]|%[0-9A-F]{2})+", artifact["uri"], re.A)
        assert artifact["uri"].startswith("file:") or artifact["uriBaseId"] in run["originalUriBaseIds"]
        listed.append(
            (result["ruleId"], result["level"], os.fsdecode(unquote_to_bytes(artifact["uri"])), line)
        )
    assert len({str(result["partialFingerprints"]) for result in run["results"]}) == len(listed)
    return listed


def alerts(path):
    return alerts_of(json.loads(path.read_text()))


def test_job_from_the_manual(project):
    project.copy(TESTS.parent / "examples/sparse-matrix").shell("make clean && rm -rf .kbisect")
    script = f'kbisect() {{ {shlex.join(KBISECT)} "$@"; }}\n{STEPS["Check the tests"]["run"]}'
    assert subprocess.run(["sh", "-ec", script], cwd=project.root).returncode == 1

    found = alerts(project.root / STEPS["github/codeql-action/upload-sarif"]["with"]["sarif_file"])
    assert found == [("race", "error", "cu-kernels.cu", line) for line in (21, 40)]
    artifact = project.root / STEPS["actions/upload-artifact"]["with"]["path"]
    [(name, failure)] = cases(artifact / "junit.xml").items()
    assert (name, type(failure), failure.type) == ("cu-sparse-matrix-test", junitparser.Failure, "race")
    assert "AssertEqual(reference, trace" in failure.text
    assert (artifact / "fix.diff").read_text().strip() in failure.text


def test_suite_with_a_pass_and_a_failure_that_has_no_hazard(project):
    check = ASSERTS.replace("got == 63", "got == 7")
    project.with_make({"lib.cu": WRONG, "app_test.cc": ASSERTS})
    project.write(
        {
            "good_test.cc": check,
            "Makefile": (project.root / "Makefile").read_bytes()
            + b"good_test: lib.o good_test.o\n\tnvcc -o $@ $^\n",
        }
    )
    project.run("app_test", "good_test", *FILES)
    found = cases(project.root / "ci/junit.xml")
    assert (found["app_test"].type, found["good_test"]) == ("logic", None)
    line = project.line_of("app_test.cc", "assert(")
    assert alerts(project.root / "ci/out.sarif") == [("logic", "error", "app_test.cc", line)]

    assert (
        project.kbisect("run", "--device", "cpu", "--test-only", "app_test", "good_test", *FILES).returncode
        == 1
    )
    assert {name: each is None for name, each in cases(project.root / "ci/junit.xml").items()} == {
        "app_test": False,
        "good_test": True,
    }


def test_build_that_fails_is_an_error_and_leaves_no_old_answer(project):
    project.with_make({"lib.cu": "nonsense", "app_test.cc": ASSERTS}).kbisect("scan", *FILES)
    assert (project.root / "ci/out.sarif").exists()
    assert project.kbisect("run", "--device", "cpu", "app_test", *FILES).returncode == 125
    [error] = cases(project.root / "ci/junit.xml").values()
    assert (type(error), "lib.cu" in error.text) == (junitparser.Error, True)
    assert not (project.root / "ci/out.sarif").exists()


def test_file_that_cannot_be_written_is_refused_before_the_work(project):
    done = project.with_make({"lib.cu": RACY, "app_test.cc": ASSERTS}).kbisect(
        "run", "app_test", "--junit", "lib.cu/x"
    )
    assert (done.returncode, "lib.cu" in done.stderr, list(project.root.glob("*.o"))) == (125, True, [])


@pytest.mark.parametrize("option", ["--junit", "--sarif"])
def test_source_is_not_taken_for_the_file_to_write(project, option):
    done = project.write({"k.cu": RACY}).kbisect("scan", option, "k.cu")
    assert (done.returncode, project.changes()) == (2, "")


def test_validate(project):
    start(project, RACY)
    branch(project, "change", {"lib.cu": "// moved down\n" + RACY})
    assert project.kbisect("validate", "--device", "cpu", "change", "app_test", *FILES).returncode == 1
    assert cases(project.root / "ci/junit.xml")["app_test"].type == "does-not-fix"
    [(cause, level, file, line)] = alerts(project.root / "ci/out.sarif")
    assert (cause, level, file, line in (4, 5)) == ("race", "error", "lib.cu", True)


def test_exec(project):
    project.with_make({"lib.cu": RACY, "app_test.cc": ASSERTS.replace("got == 63", "true")}).shell("make")
    assert project.kbisect("exec", *FILES, "./app_test").returncode == 1
    assert cases(project.root / "ci/junit.xml")["app_test"].type == "race"
    assert {each[:3] for each in alerts(project.root / "ci/out.sarif")} == {("race", "error", "lib.cu")}


def test_scan_from_a_subfolder_with_odd_names_and_paths_from_the_settings(project):
    name = "sub dir/é #1 100%\x1b\udcff.cu"
    project.write(
        {name: RACY, "sub dir/sound.cu": SOUND, "kbisect.toml": 'junit = "j.xml"\nsarif = "s.sarif"'}
    )
    root = project.root
    project.root /= "sub dir"
    assert project.kbisect("scan").returncode == 1
    found = cases(root / "j.xml")
    assert sorted((key[:9], each and each.type) for key, each in found.items() if each is not None) == [
        ("é #1 100%", "race")
    ]
    assert found["sound.cu"] is None
    assert [each[:3] for each in alerts(root / "s.sarif")] == [("race", "warning", name)]


def test_any_text_stays_text_in_junit(tmp_path):
    (path := tmp_path / "junit.xml").write_bytes(junit([Check(ODD, "failed", "race", ODD, (ODD,))], "run"))
    [(name, failure)] = cases(path).items()
    for text in (name, failure.message, failure.text):
        assert text.isprintable() and "[2J<b>&\"'" in text and text.endswith("]]> é")


@pytest.mark.parametrize(("text", "wanted"), [("a{0} b[i]", "a{{0}} b[i]"), ("f[i](1)", r"f\[i\](1)")])
def test_text_is_neither_a_placeholder_nor_a_link_in_sarif(tmp_path, text, wanted):
    check = Check("t", "failed", alerts=(Alert(Cause.RACE, text, None, ()),), program=tmp_path / "t")
    assert sarif([check], tmp_path)["runs"][0]["results"][0]["message"]["text"] == wanted


def test_alert_goes_to_the_nearest_line_in_the_repository(tmp_path):
    (tmp_path / "link.cu").symlink_to("real.cu")
    header, mine = Frame("f", "/usr/include/cub.h", 9), Frame("k", str(tmp_path / "link.cu"), 3)
    places = [(header, mine), (mine,), (Frame("k", "generated code", 2), header)]
    checks = [
        Check("t", "failed", alerts=(Alert(Cause.RACE, "a race", "k", each),), program=tmp_path / "t")
        for each in places
    ]
    checks.append(Check("u", "failed", alerts=(Alert(Cause.RACE, "a race", "k", (header,)),)))
    assert [each[2:] for each in alerts_of(sarif(checks, tmp_path))] == [
        ("real.cu", 3),
        ("t", 1),
        ("file:///usr/include/cub.h", 9),
    ]
