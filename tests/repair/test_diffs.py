"""A user's diff applies like a clean one, however it travelled, or says why not."""

import tempfile
from pathlib import Path

import pytest

from kbisect.code.diffs import unified_diff
from kbisect.code.sources import Sources
from kbisect.commands.validate.change import find_change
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
    "context without its space": each_line(lambda line: line.lstrip(" ")),
    "words after it": lambda text: text + "Does that help?\n- Dan\n",
    "no final line end": str.rstrip,
}


@pytest.fixture
def clean(project):
    project.write({"src/k.cu": OLD})
    (project.root / "src/k.cu").write_text(NEW)
    return project.shell("git diff && git checkout -q src")


def applied(project, data, contents=Path.read_bytes):
    (path := project.root / "fix.patch").write_bytes(data)
    sources = Sources(project.root, None, [project.root / "src/k.cu"], contents)
    return candidate_from(path, project.root, sources)


@pytest.mark.parametrize("name", MANGLINGS)
def test_applies_like_a_clean_one(project, clean, name):
    candidate = applied(project, MANGLINGS[name](clean).encode())
    assert (candidate.problem, list(candidate.files.values())) == (None, [NEW.encode()])


def test_line_ends_follow_the_source(project, clean):
    (project.root / "src/k.cu").write_bytes(OLD.replace("\n", "\r\n").encode())
    assert list(applied(project, clean.encode()).files.values()) == [NEW.replace("\n", "\r\n").encode()]


REFUSALS = {
    "not as the patch expects": lambda text: text.replace("s[2]", "t[2]").encode(),
    "cut short or wrapped": lambda text: text[: text.index("+  s[1]")].encode(),
    "no unified diff": lambda _: b"just add a barrier",
    "UTF-8": lambda text: text.encode("utf-16")[:-1],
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


def test_as_powershell_saves_it(project, clean):
    candidate = applied(project, clean.replace("\n", "\r\n").encode("utf-16"))
    assert list(candidate.files.values()) == [NEW.encode()]


def test_the_variant_is_patched_and_not_the_disk(project, clean):
    candidate = applied(project, clean.encode(), lambda _: b"// caf\xe9\n" + OLD.encode())
    assert list(candidate.files.values()) == [b"// caf\xe9\n" + NEW.encode()]
    assert (project.root / "src/k.cu").read_text() == OLD


def test_lines_that_stay_keep_their_white_space(project, clean):
    def untidy(text):
        return text.replace("1;\n\n", "1; \t\n  \r\n").removesuffix("\n").encode()

    assert list(applied(project, clean.encode(), lambda _: untidy(OLD)).files.values()) == [untidy(NEW)]


def test_the_users_git_settings_do_not_count(project, clean, monkeypatch):
    project.write({".gitattributes": "* text eol=crlf\n", ".gitconfig": "[core]\nautocrlf = true\n"})
    monkeypatch.setattr(tempfile, "tempdir", str(project.root / "src"))
    monkeypatch.setenv("HOME", str(project.root))
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", "'core.autocrlf=true'")
    assert list(applied(project, clean.encode()).files.values()) == [NEW.encode()]


TWINS = "void one() {\n  a;\n  b;\n}\n" + "//\n" * 6 + "void two() {\n  a;\n  b;\n}\n"
MENDED = "a;\n  sync;\n  b".join(TWINS.rsplit("a;\n  b", 1))
SYNC = "   a;\n+  sync;\n   b;\n"


def with_hunks(project, text, hunks):
    project.write({"src/k.cu": text})
    return applied(project, f"--- k.cu\n+++ k.cu\n{hunks}".encode())


@pytest.mark.parametrize("header", ["@@ -12,2 +12,3 @@", "@@ -10,2 +10,3 @@ void two() {"])
def test_a_twin_is_told_by_its_line_or_its_heading(project, header):
    assert list(with_hunks(project, TWINS, f"{header}\n{SYNC}").files.values()) == [MENDED.encode()]


IN_DOUBT = {
    "moved between twins": (TWINS, f"@@ -8,2 +8,3 @@\n{SYNC}", "several places"),
    "nearer to the wrong twin": (TWINS, f"@@ -3,2 +3,3 @@ void two() {{\n{SYNC}", "several places"),
    "applied, and fits the twin": (MENDED, f"@@ -12,2 +12,3 @@ void two() {{\n{SYNC}", "already applied"),
    "applied at the end": ("a\nb\n", "@@ -1 +1,2 @@\n a\n+b\n", "already applied"),
    "no context": (TWINS, "@@ -2,0 +3 @@\n+  sync;\n", "no lines of context"),
    "more lines than counted": ("a\n", "@@ -1 +1,2 @@\n a\n+b\n+c\n", "do not add up"),
    "last line wrapped": ("a\n", "@@ -1 +1,2 @@\n a\n+f(b,\nc);\n", "wrapped"),
    "a line wrapped": ("a\nz\n", "@@ -1,2 +1,3 @@\n a\n+f(b,\nc);\n z\n", "wrapped"),
    "a hunk quoted otherwise": ("a\nz\n", "@@ -1 +1 @@\n-a\n+b\n\n> @@ -2 +2 @@\n> -z\n> +y\n", "wrapped"),
    "one hunk of two fits": ("a\nz\n", "@@ -1 +1 @@\n-a\n+b\n@@ -2 +2 @@\n-x\n+y\n", "k.cu:2 are not as"),
    "a rename too": ("a\n", "@@ -1 +1 @@\n-a\n+b\ndiff --git a/x b/y\nrename from x\n", "only edits"),
}


@pytest.mark.parametrize("name", IN_DOUBT)
def test_never_applies_in_part_or_at_a_doubtful_place(project, name):
    text, hunks, reason = IN_DOUBT[name]
    candidate = with_hunks(project, text, hunks)
    assert not candidate.files and reason in candidate.problem


@pytest.mark.parametrize("name", ["clean", "CRLF", "mail quoting", "a blank line after every line"])
def test_validate_tidies_a_patch_that_adds_a_file(project, name):
    project.write({"src/k.cu": OLD})
    (project.root / "new.h").write_text("int x;\n")
    diff = project.shell("git add new.h && git diff --cached && git rm -qf new.h")
    (project.root / "add.patch").write_text(MANGLINGS[name](diff))
    overlay = find_change("add.patch", project.root, project.root).overlay
    assert {file.name: entry.data for file, entry in overlay.items()} == {"new.h": b"int x;\n"}
