"""The projects in tests/cases, each with its model-labelled answer."""

import json
from pathlib import Path

import pytest
from support import TESTS, answer

CASES = sorted(path.parent for path in (TESTS / "cases").glob("*/case.json"))


def investigate(project, case):
    test, *arguments = case["test"]
    project.shell(case["setup"])
    return project.run("--timeout", "60", test, "--", *arguments)


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_case(project, folder):
    case = json.loads((folder / "case.json").read_text())
    want = case["expect"]
    report = investigate(project.copy(folder / "project"), case)
    assert answer(report) == (want["verdict"], want["cause"], want["kernel"])
    if "kernel_line" in case:
        assert report["kernels"][0]["line"] == case["kernel_line"]
    failure = report["failure"]
    if want["assertion"]:
        assert f"{Path(failure['file']).name}:{failure['line']}" == want["assertion"]
        assert failure["line"] in [frame["line"] for frame in failure["stack"]]
    for value in case.get("values", []):
        assert pytest.approx(value, rel=1e-4) in failure["values"].values()
    if want["verdict"] == "fixed":
        assert report["trials"][-1]["outcome"] == "fixed"
        assert report["trials"][-1]["rebuilt"]
        project.shell(f"git apply {report['fix']['path']}")
        after = investigate(project, case)
        assert after["verdict"] in ("passed", "latent")
        assert report["kernels"][0]["instance"] not in [hazard["instance"] for hazard in after["hazards"]]
