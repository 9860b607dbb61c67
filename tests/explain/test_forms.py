"""A log gives the same answer however it was saved or prefixed, and what is no log is refused."""

import bz2
import gzip
import io
import lzma
import random
import subprocess
import tarfile
import zipfile
import zlib
from pathlib import Path

import lz4.frame
import pytest
import zstandard
from support import KBISECT, TESTS

from kbisect.commands.explain import text as explain_text
from kbisect.commands.explain.legibility import NotText
from kbisect.commands.explain.reading import explain

LOGS = {path.stem: path.read_text() for path in sorted((TESTS / "explain/logs").glob("*.log"))}
LOGS["memcheck"] = (TESTS / "gpu/sanitizer/faults.log").read_text()
LOGS["pasted gdb"] = LOGS["gdb"].replace("  ", "\u00a0 ").replace(", b=", ",\n \u00a0 \u00a0b=")
LOGS["unittest"] = LOGS["python"] + "Ran 1 test in 0.1s\n\nOK\n"
LOGS["wrapped"] = 'cudaError_t 8 : "invalid device\nfunction"\n'
GDB, CLEAN = LOGS["gdb"], LOGS["googletest-clean"]
GH = "test (12.4, gcc)\tRun make test\t2025-01-02T03:04:05.6789012Z "
GITLAB = "2025-01-02T03:04:05.678901Z "


def answer(data):
    """As text, since a NaN does not equal itself."""
    return repr(explain(io.BytesIO(data)))


def behind(prefix):
    return lambda text: "".join(f"{prefix}{line}\n" for line in text.splitlines())


def gitlab(text):
    lines = (f"{GITLAB}01E {line[:9]}\n{GITLAB}01E+{line[9:]}\n" for line in text.splitlines())
    return (
        f"{GITLAB}00O section_start:1735787045:step_script[collapsed=true]\r\x1b[0K\n{''.join(lines)}"
        f"{GITLAB}00O section_end:1735787046:step_script\r\x1b[0K\n"
    )


def buildkit_summary(text):
    return f"------\n > [4/4] RUN make test:\n{behind('12.34 ')(text)}------\nDockerfile:4\n"


def buildkit(text):
    """Another step runs meanwhile. This one's number is that of the frame that would come next."""
    return (
        '#0 building with "default" instance using docker driver\n\n#9 [4/4] RUN make test\n'
        + "".join(f"#9 3.456 {line}\n#3 0.120 fetching (a=1)\n" for line in text.splitlines())
        + '#9 ERROR: process "/bin/sh -c make test (all)" did not complete successfully: exit code: 2\n'
    )


PREFIXES = {
    "gh": lambda text: behind(GH)(text).replace("\t2025", "\t\ufeff2025", 1),
    "gh with colours": behind(f"{GH}^[[31m"),
    "gitlab": gitlab,
    "buildkit": behind("#12 3.456 "),
    "buildkit summary": buildkit_summary,
    "compose": behind("\x1b[36mtests-1  | \x1b[0m"),
    "compose with times": behind("my_Tests_1  | 2025-01-02T03:04:05.678901234Z "),
    "compose container_name": behind("trainer | "),
    "kubectl": behind("[pod/tests-7cfd7bf68f-nk5kr/main] 2025-01-02T03:04:05.678901234Z "),
    "containerd": behind("2025-01-02T03:04:05.678901234Z stderr F "),
    "journalctl": behind("Jan 02 03:04:05 node1 tests[812]: "),
    "jenkins": behind("[2025-01-02T03:04:05.678Z] "),
    "jenkins page": behind("03:04:05  "),
    "srun": behind(" 3: "),
    "open mpi 4": behind("[1,0]<stderr>:"),
    "open mpi 5": behind("[prterun-node1-812@1,0]<stderr>: "),
    "torchrun": behind("[default0]:[rank0]: "),
    "ctest in buildkit in gh": behind(f"{GH}#12 3.456 3: "),
    "mpirun in compose in gitlab, quoted": behind(f"> {GITLAB}01O tests-1  | [1,0]<stdout>:"),
    "buildkit summary in gh": lambda text: behind(GH)(buildkit_summary(text)),
}
ENCODINGS = {
    "utf-16 le": lambda text: f"\ufeff{text}".encode("utf-16-le"),
    "utf-16 be, crlf": lambda text: f"\ufeff{text}".replace("\n", "\r\n").encode("utf-16-be"),
    "utf-16, cut in a character": lambda text: text.encode("utf-16") + b"a",
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "latin-1": lambda text: f"Grüße\n{text}".encode("latin-1"),
    "stray bytes": lambda text: b"\0" * 5000 + b"\xff\x80\x03\n" + text.encode().replace(b"\n", b"\0\n", 3),
}


@pytest.mark.parametrize("form", PREFIXES)
def test_prefix_changes_nothing(form):
    for name, text in LOGS.items():
        assert answer(PREFIXES[form](text).encode()) == answer(text.encode()), name


@pytest.mark.parametrize("form", ENCODINGS)
def test_encoding_changes_nothing(form):
    for name, text in LOGS.items():
        assert answer(ENCODINGS[form](text)) == answer(text.encode()), name


def test_buildkits_steps_are_not_gdbs_frames():
    log = buildkit(GDB) + buildkit_summary(GDB[GDB.index("#3") :])
    assert answer(log.encode()) == answer(GDB.encode())


def test_other_writers_are_left_out_wherever_a_piece_ends(monkeypatch):
    monkeypatch.setattr(explain_text, "_PIECE", 32 << 10)
    monkeypatch.setattr(explain_text, "_CHUNK", 1001)
    log = "".join(f"{GH}a-1  | {line}\r\n{GH}b-1  | #1  idle ()\r\n" for line in GDB.splitlines())
    for lines in range(2700, 5700, 500):
        data = ("b-1  | ready\n" * lines + log + "b-1  | ready\n" * 3000).encode("utf-16")
        assert answer(data) == answer(GDB.encode()), lines


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark_is_read_rightly_or_refused(encoding):
    assert answer(GDB.encode(encoding)) == answer(GDB.encode())
    with pytest.raises(NotText, match=f"without a byte order mark.*UTF-16{encoding[-2:].upper()}"):
        answer(LOGS["pasted gdb"].encode(encoding))


def zipped(data):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("test.log", data)
    return archive.getvalue()


NOT_TEXT = {
    "gzip.*zcat": gzip.compress,
    "bzip2.*bzcat": bz2.compress,
    "xz.*xzcat": lzma.compress,
    "zstd.*zstdcat": zstandard.compress,
    "lz4.*lz4cat": lz4.frame.compress,
    "zip archive.*unzip": zipped,
    "tar archive": lambda data: tarfile.TarInfo("test.log").tobuf() + data,
    "ELF": lambda _: Path("/bin/sh").read_bytes(),
    "PDF.*pdftotext": lambda data: b"%PDF-1.4\n" + data,
    "PNG image": lambda _: (TESTS.parent / "docs/repro.png").read_bytes(),
    "is binary data": lambda _: random.Random(0).randbytes(9000) + b"\nSegmentation fault\n",
    "binary|neither": lambda _: zlib.compress(b"Segmentation fault\n"),
    "neither UTF-8": lambda data: data.decode().encode("cp500"),
    "Part of the log is binary": lambda data: CLEAN.encode() * 50 + gzip.compress(data, mtime=0),
    "in another encoding": lambda data: CLEAN.encode("utf-16") + data,
}


@pytest.mark.parametrize("words", NOT_TEXT)
def test_what_was_not_read_is_refused(words):
    with pytest.raises(NotText, match=words):
        answer(NOT_TEXT[words](GDB.encode()))


def test_odd_text_is_not_refused():
    for above in ("BM_Sum/8 3 ns", "MZ", "\u2014" * 200, "\b" * 500, "测试通过。结果一致 " * 50):
        assert answer(f"{above}\n{CLEAN}".encode()) == answer(CLEAN.encode())
    assert answer(random.Random(0).randbytes(300) + f"\n{GDB}".encode()) == answer(GDB.encode())


def test_command_gives_one_answer_of_a_file_and_a_pipe(tmp_path):
    def run(*arguments, data=None):
        done = subprocess.run([*KBISECT, "explain", "--json", *arguments], input=data, capture_output=True)
        return done.returncode, done.stdout, done.stderr.decode()

    (path := tmp_path / "test.log").write_text(LOGS["pasted gdb"])
    assert run(data=LOGS["pasted gdb"].encode("utf-16")) == run(path)
    status, printed, said = run(data=gzip.compress(GDB.encode()))
    assert (status, printed, said.count("\n")) == (2, b"", 1)
    assert said.startswith("kbisect: The log is gzip data, not text.")
