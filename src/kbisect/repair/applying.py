"""Has `git apply` patch a copy of one file, and refuses what git would skip or guess in silence."""

import os
import re
import tempfile
from collections.abc import Iterable
from hashlib import sha1
from itertools import takewhile
from pathlib import Path
from subprocess import CompletedProcess

from kbisect.code.diffs import split_lines
from kbisect.repair.diff_text import BadDiff, FileDiff
from kbisect.support import tools

_HUNK = re.compile(rb"^@@ -(\d+).*? @@(.*)((?:\n(?!@@ ).*)*)", re.M)  # its line, heading and body
_AFTER_A_DIFF = re.compile(rb"\s*$|--|diff |```|Index: |Only in |Binary files |Submodule |commit |From ")
_DROPPED_BLANKS = b"\n" * 4  # editors drop blank context at the end, and git skips what is left over


def applied(diff: FileDiff, data: bytes, is_lenient: bool, backwards: bool) -> bytes:
    """If lenient, the amount of white space does not count, and added lines end as the file's do."""
    hunks = _without_prose(diff, data)
    if is_lenient:
        copy, report = _git_apply(diff.name, _padded_hunks(hunks), _padded(data), True, backwards)
        result = _unpadded(copy, data)
    else:
        result, report = _git_apply(diff.name, hunks, data, False, backwards)
    # git's diffs name the contents that they were made from, and in those the line numbers hold.
    blob = sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()[:7]
    if (f"..{blob}" if backwards else f"index {blob}").encode() not in diff.preamble:
        _require_sure_places(diff.name, hunks, data, result, report, backwards)
    return result


def _without_prose(diff: FileDiff, data: bytes) -> bytes:
    """Pages lose the space before a line of context, so what is in the file is no prose."""
    known = {line.strip() for line in data.split(b"\n")} | {b""}

    def is_in_hunk(line: bytes) -> bool:
        if re.fullmatch(rb"--+ ?", line):  # a signature or a rule
            return line[1:].strip() in known
        return line.startswith((b"@@ ", b"+", b"-", b" ", b"\\")) or line.strip() in known

    lines = diff.hunks.split(b"\n")
    kept = list(takewhile(is_in_hunk, lines))
    prose = b"\n".join(lines[len(kept) :])
    may_be_wrapped = kept[-1].startswith(b"+") and not _AFTER_A_DIFF.match(prose.partition(b"\n")[0])
    if may_be_wrapped or re.search(rb"@@ -\d", prose):
        raise _miscounted(diff.name)
    return re.sub(rb"(?m)^(?=[^-+ \\@\n])", b" ", b"\n".join(kept))


def _git_apply(name: str, hunks: bytes, data: bytes, is_lenient: bool, backwards: bool) -> tuple[bytes, str]:
    """The patched contents, and what git said."""
    # Without --unidiff-zero, a hunk from either end of a file fits nowhere else.
    options = ["--unidiff-zero", "--whitespace=nowarn", *["--ignore-whitespace"] * is_lenient]
    with tempfile.TemporaryDirectory() as folder:
        copy, patch = Path(folder, "copy"), Path(folder, "patch")
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        environment = inherited | {"HOME": folder, "XDG_CONFIG_HOME": folder, "LC_ALL": "C"}
        environment |= {"GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}

        def git(*more: str, reverse: bool = backwards) -> CompletedProcess[str]:
            command = ["git", "apply", *options, *["--reverse"] * reverse, *more, patch.name]
            return tools.attempt(command, Path(folder), env=environment)

        copy.write_bytes(data)
        patch.write_bytes(b"--- a/copy\n+++ b/copy\n" + hunks + _DROPPED_BLANKS)
        counted = git("--numstat", reverse=False).stdout.split()[:2]
        if counted != [str(hunks.count(sign)) for sign in (b"\n+", b"\n-")]:
            raise _miscounted(name)
        if not (done := git("--verbose")).returncode:
            return copy.read_bytes(), done.stderr
        if not git("--check", reverse=not backwards).returncode:
            raise BadDiff(f"it is already applied to {name}")
    if failed := re.search(r"^error: patch failed: copy(:\d+)$", done.stderr, re.M):
        raise BadDiff(f"the lines around {name}{failed[1]} are not as the patch expects")
    raise BadDiff(f"git could not apply it to {name}: {tools.first_error(done.stderr)}")


def _miscounted(name: str) -> BadDiff:
    return BadDiff(f"a hunk for {name} is cut short or wrapped: its lines do not add up to its header")


def _padded(data: bytes) -> bytes:
    """For git any white space matches any other, but not none. So every line gets some at both ends."""
    return b"".join(b" %b \n" % line.removesuffix(b"\n") for line in split_lines(data))


def _padded_hunks(hunks: bytes) -> bytes:
    lines = [line.rstrip() or b" " for line in hunks.split(b"\n") if not line.startswith(b"\\")]
    padded = (line if line.startswith(b"@@") else b"%b %b\t" % (line[:1], line[1:]) for line in lines)
    return b"\n".join(padded)


def _unpadded(copy: bytes, original: bytes) -> bytes:
    """Lines from the patch were padded with a tab."""
    line_end = b"\r\n" if 2 * original.count(b"\r\n") > original.count(b"\n") else b"\n"
    data = b"".join(
        line[1:-2] + (line_end if line.endswith(b"\t\n") else b"\n") for line in split_lines(copy)
    )
    return data if original.endswith(b"\n") else re.sub(rb"\r?\n\Z", b"", data)


def _require_sure_places(
    name: str, hunks: bytes, data: bytes, result: bytes, report: str, backwards: bool
) -> None:
    """git takes the nearest lines that fit, and kernels often have twins."""
    moves = dict(re.findall(r"^Hunk #(\d+) succeeded at (\d+)", report, re.M))
    text, patched = _bare(split_lines(data)), split_lines(result)
    for number, (line, heading, body) in enumerate(_HUNK.findall(hunks), 1):
        lines = [each for each in body.rstrip(b"\n").split(b"\n")[1:] if not each.startswith(b"\\")]
        old, new = (
            _bare(each[1:] for each in lines if each[:1] != other)
            for other in ((b"-", b"+") if backwards else (b"+", b"-"))
        )
        hunk = f"the hunk for {name}:{line.decode()}"
        if data and all(each.startswith(b"-" if backwards else b"+") for each in lines):
            raise BadDiff(f"{hunk} has no lines of context to place it by")
        if old != new and old in new and new in text:
            raise BadDiff(f"it is already applied to {name}")
        if str(number) not in moves:
            continue
        if text.find(old) == text.rfind(old) and (new in old or new not in text):
            continue
        # It must then be the first fit below the function that its heading names.
        title = b"\n" + b"".join(heading.split())
        _, found, below = _bare(patched[: int(moves[str(number)]) - 1]).partition(title)
        if not found or text.count(title) != 1 or old in below or new in below:
            raise BadDiff(f"{hunk} is already applied, or has moved and fits several places")


def _bare(lines: Iterable[bytes]) -> bytes:
    """Without white space, and with a line feed on both sides of each line."""
    return b"\n" + b"".join(b"".join(line.split()) + b"\n" for line in lines)
