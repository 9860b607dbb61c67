"""Rules that are broken, and patches that reach outside the project."""

import json
import re
from pathlib import Path

import pytest
from samples import RACY
from unruly_runs import refusal, unruly_in

from kbisect.code.sources import Sources
from kbisect.code.toolkit import find_toolkit
from kbisect.model import Cause, Frame, Hazard
from kbisect.repair.diffs import candidate_from
from kbisect.repair.library import Library
from kbisect.support.errors import CannotJudge

HEAD = "import sys\nfrom pathlib import Path\nfrom kbisect.rules import *\n"
EDIT = "Edit(Source(Path({!r}).absolute(), b'kept'), 0, 4, 'lost')"
OUTSIDE = ["../outside.cu", "{outside}", "link.cu", "linked/outside.cu", ".git/description"]


@pytest.fixture
def outside(project, monkeypatch):
    (path := project.root.with_name("outside.cu")).write_text("kept\n")
    (project.root / ".git/description").write_text("kept\n")
    project.shell("ln -s ../outside.cu link.cu && ln -s .. linked")
    project.write({"lib.cu": RACY})
    monkeypatch.chdir(project.root)
    yield path
    assert path.read_text() == (project.root / ".git/description").read_text() == "kept\n"


def library_with(project, text):
    project.write({"patches/mine.py": f"{HEAD}{text}\n"})
    return Library(project.root)


def proposed(project, body):
    hazard = Hazard(Cause.RACE, "race", None, Frame("reverse", str(project.root / "lib.cu"), 3))
    library = library_with(project, f"def propose(problem):\n    {body}")
    sources = Sources(project.root, find_toolkit(), [], lambda file: b"kept" if file.exists() else None)
    return library.candidates(hazard, [], sources), library.failures.get("mine", "")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def propose(:", r"SyntaxError: .*line 4"),
        ("sys.exit(0)", r"SystemExit: 0 \(line 4\)"),
        ("raise ValueError('two\\nlines')", "ValueError: two lines"),
        ("COST = 'low'\ndef propose(problem): pass", "numbers"),
        ("VERSION = '1'\ndef propose(problem): pass", "numbers"),
        ("propose = 3", "neither"),
    ],
)
def test_rule_that_cannot_be_loaded(project, text, words):
    with pytest.raises(CannotJudge, match=rf"^the rule .*mine\.py .*{words}.*$"):
        library_with(project, text)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("return 1 / 0", r"ZeroDivisionError: .* \(line 5\)"),
        ("sys.exit(0)", "SystemExit"),
        ("return 42", "returns 42"),
        ("yield '__syncthreads();'", "no list of edits"),
        ("yield None", "no list of edits"),
        (f"yield {EDIT.format('lib.cu')}", "no list of edits"),
        (f"yield [{EDIT.format('lib.cu').replace('0, 4', '0, 99')}]", "fits no source"),
        ("yield [Edit('lib.cu', 0, 0, b'')]", "fits no source"),
        (f"yield [{EDIT.format('new.cu')}]", "fits no source"),
    ],
)
def test_rule_that_proposes_nonsense(project, outside, body, words):
    candidates, failure = proposed(project, body)
    assert not candidates and re.match(rf"the rule .*mine\.py .*{words}", failure)


def test_rule_that_never_stops_proposing_is_cut_off(project, outside):
    assert len(proposed(project, f"while True: yield [{EDIT.format('lib.cu')}]")[0]) == 1000


@pytest.mark.parametrize("name", OUTSIDE)
def test_rule_that_edits_outside(project, outside, name):
    candidates, failure = proposed(project, f"yield [{EDIT.format(name.format(outside=outside))}]")
    assert not candidates and "outside the project" in failure


@pytest.mark.parametrize(
    ("sighting", "words"),
    [
        ("'unsafe'", "no Sighting"),
        ("Sighting(3, 'unsafe')", "no Sighting"),
        ("Sighting(function, 'unsafe', [], 'gremlins')", "not a valid Cause"),
        (f"Sighting(function, 'unsafe', [{EDIT.format('../outside.cu')}])", "outside the file"),
    ],
)
def test_rule_that_sights_nonsense(project, outside, sighting, words):
    project.write({"patches/mine.py": f"{HEAD}def scan(source, function): yield {sighting}\n"})
    assert words in refusal(project.kbisect("scan", "--fix", "lib.cu"))


def test_rule_that_prints_leaves_the_json_whole(project, outside):
    project.write({"patches/mine.py": f"{HEAD}print('loading')\ndef scan(source, function): print('here')\n"})
    assert json.loads(project.kbisect("scan", "--json", "lib.cu").stdout)["patterns"]


def diff_to(name):
    return f"--- a/{name}\n+++ b/{name}\n@@ -1 +1 @@\n-kept\n+lost\n".replace("a//", "/").replace("b//", "/")


@pytest.mark.parametrize("name", OUTSIDE)
def test_own_diff_that_reaches_outside_does_not_apply(project, outside, name):
    project.write({"patches/mine.diff": diff_to(name.format(outside=outside))})
    [path] = Library(project.root).diffs
    sources = Sources(project.root, None, [project.root / "link.cu"], Path.read_bytes)
    candidate = candidate_from(path, project.root, sources)
    assert candidate.problem and not candidate.files


def test_run_says_why_such_a_diff_was_not_tried(project, outside):
    unruly_in(project.write({"patches/mine.diff": diff_to("link.cu")}).root)
    project.write({"Makefile": b"unruly: lib.cu\n\ttouch unruly || nvcc -arch=sm_80 lib.cu -o unruly\n"})
    trial = project.run("unruly")["trials"][0]
    assert (trial["outcome"], trial["detail"]) == ("did-not-apply", "b/link.cu is outside the project")


@pytest.mark.parametrize("name", OUTSIDE)
@pytest.mark.parametrize("adds", [False, True], ids=["edits", "adds"])
def test_validate_refuses_a_patch_that_reaches_outside(project, outside, name, adds):
    name = name.format(outside=outside) + "/new.cu" * (adds and name == "link.cu") + ".new" * adds
    adding = f"--- /dev/null\n+++ b/{name}\n@@ -0,0 +1 @@\n+lost\n"
    project.write({"change.diff": adding if adds else diff_to(name), "check": "#!/bin/sh\nexit 1\n"})
    project.shell("chmod +x check")
    assert "change.diff" in refusal(project.kbisect("validate", "--device", "cpu", "change.diff", "check"))
    assert not [*project.root.parent.glob("*.new"), *project.root.glob(".git/*.new")]
