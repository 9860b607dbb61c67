"""A user's diff applies like a clean one, however it travelled, or says why not."""

import pytest

from kbisect.code.diffs import unified_diff
from kbisect.repair.diffs import candidate_from

OLD = (
    "".join(f"// line {number}\n" for number in range(30))
    + "__global__ void k(int* s) {\n  s[0] = 1;\n\n  s[1] = s[0];\n  s[2] = 2;\n}\n"
)
NEW = OLD.replace("  s[1] = s[0];", "  __syncthreads();\n  s[1] = s[0] + 1;")


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


MANGLINGS = {
    "clean": str,
    "CRLF": each_line(lambda line: line + "\r"),
    "byte order mark": lambda text: "\ufeff" + text[text.index("--- ") :],
    "-p0": lambda text: text.replace(" a/", " ").replace(" b/", " "),
    "-p4": lambda text: text.replace(" a/", " /home/me/old/").replace(" b/", " /home/me/new/"),
    "bare file name": lambda text: text.replace(" a/src/", " ").replace(" b/src/", " "),
    "time stamps": lambda text: text.replace("k.cu\n", "k.cu\t2023-10-01 10:00:00 +0000\n"),
    "shifted lines": lambda text: text.replace("-31,", "-3,"),
    "other white space": lambda text: text.replace("   s[0] = 1;", " \ts[0]  = 1; "),
    "trailing blanks dropped": each_line(str.rstrip),
    "mail quoting": lambda text: (
        "Dan wrote:\n" + each_line(lambda line: f"> > {line}".rstrip())(text) + "\nThanks\n"
    ),
    "a blank line after every line": each_line(lambda line: line + "\n"),
    "quoted and double-spaced": lambda text: "Hi\n" + each_line(lambda line: f"> {line}\n>")(text),
    "no-break spaces": lambda text: text.replace("  ", "\u00a0 "),
    "indented in a page": each_line(lambda line: "    " + line),
    "fenced, with a signature": lambda text: f"Try this:\n```diff\n{text}```\n-- \nDan\n",
    "trailing blanks added": each_line(lambda line: line + "  "),
    "coloured": each_line(lambda line: f"\x1b[1;32m{line}\x1b[m"),
    "no final line end": str.rstrip,
}


@pytest.fixture
def clean(project):
    project.write({"src/k.cu": OLD})
    (project.root / "src/k.cu").write_text(NEW)
    return project.shell("git diff && git checkout -q src")


def applied(project, data):
    (path := project.root / "fix.patch").write_bytes(data)
    return candidate_from(path, project.root, project.root, {}, [project.root / "src/k.cu"])


@pytest.mark.parametrize("name", MANGLINGS)
def test_applies_like_a_clean_one(project, clean, name):
    candidate = applied(project, MANGLINGS[name](clean).encode())
    assert (candidate.problem, list(candidate.files.values())) == (None, [NEW.encode()])
    assert (candidate.kernel, candidate.is_device_only) == ("k", True)


def test_line_ends_follow_the_source(project, clean):
    (project.root / "src/k.cu").write_bytes(OLD.replace("\n", "\r\n").encode())
    assert list(applied(project, clean.encode()).files.values()) == [NEW.replace("\n", "\r\n").encode()]


REFUSALS = {
    "not as the patch expects": lambda text: text.replace("s[2]", "t[2]").encode(),
    "cut short or wrapped": lambda text: text[: text.index("+  s[1]")].encode(),
    "no unified diff": lambda _: b"just add a barrier",
    "UTF-8": lambda text: text.encode("utf-16"),
    "there is no file": lambda text: text.replace("k.cu", "other.cu").encode(),
    "adds or deletes": lambda text: text.replace("--- a/src/k.cu", "--- /dev/null").encode(),
    "outside the project": lambda text: text.replace("src/k.cu", "../outside.cu").encode(),
    "larger than": lambda text: text.encode() + b" " * (5 << 20),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_does_not_apply_and_says_why(project, clean, reason):
    (project.root.parent / "outside.cu").write_text(OLD)
    assert reason in applied(project, REFUSALS[reason](clean)).problem


def test_already_applied(project, clean):
    (project.root / "src/k.cu").write_text(NEW)
    assert "already applied" in applied(project, clean.encode()).problem


@pytest.mark.parametrize("old", [b"a\nb", b"a\r\nb\r\n", b"caf\xe9\n\x0cb\n"])
def test_git_applies_what_kbisect_writes(project, old):
    project.write({"my dir/k.cu": old})
    file, new = project.root / "my dir/k.cu", old.replace(b"b", b"c")
    (project.root / "fix.diff").write_bytes(unified_diff({file: old}, {file: new}, project.root))
    project.shell("git apply fix.diff")
    assert file.read_bytes() == new
