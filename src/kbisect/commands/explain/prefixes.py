"""What CI, containers, launchers and mail put before each line, alone or one inside another."""

import re
from dataclasses import dataclass
from functools import cache, lru_cache

_MAX_NESTED = 8
_DATE, _CLOCK = rb"\d{4}-\d\d-\d\d", rb"\d\d:\d\d:\d\d"
_TAG = rb"(\[[\w.@-]+,\d+\])(?:\[[\w.:-]+\])?<std(?:out|err)>:"
_SECONDS = rb"\d+\.\d{1,3}(?: |(?=\n))"


@dataclass(frozen=True)
class _Form:
    pattern: bytes  # a group is the label, which tells one writer's lines from another's
    hint: bytes = b""  # text without it is not searched for the form
    unless: bytes = b""  # nor is text that matches this


# Each takes just its own blanks, since the indentation that follows has meaning.
_FORMS = (
    _Form(
        rb"([^\t\n]{1,200})\t[^\t\n]{0,200}\t%bT%b\.\d+Z ?" % (_DATE, _CLOCK), b"\t20"
    ),  # gh run view --log
    _Form(rb"> ?", b">"),
    _Form(_CLOCK + rb"  ", b"  ", unless=rb"\n%b ?[^ \n]" % _CLOCK),  # Jenkins
    # After the time, GitLab names the stream, and so does containerd.
    _Form(
        rb"\[?(?:%b[T ])?%b(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?\]?" % (_DATE, _CLOCK)
        + rb"(?: [0-9a-f]{2}[OE](?:[ +]|(?=\n))| std(?:out|err) [FP] ?| ?)"
    ),
    _Form(rb"##\[(?:error|warning|group)\]", b"##["),  # GitHub Actions and Azure
    # BuildKit's output, then its own remarks. A frame of gdb's goes on with an address or a function.
    _Form(rb"(#\d+) (?:%b|(?=\[|\.\.\.\n|DONE \d|ERROR: |CACHED\n|CANCELED\n|sha256:))" % _SECONDS, b"#"),
    _Form(rb"([a-z][a-z\d_.-]{0,80}|\w[\w.-]{0,80}[-_]\d+) +\|(?: |(?=\n))", b" |"),  # docker compose
    _Form(rb"(\[pod/[\w./-]+\]) ?", b"[pod/"),  # kubectl logs --prefix
    _Form(rb"[A-Z][a-z]{2} [ \d]\d %b \S+ ([^\s\[]+)\[\d+\]: ?" % _CLOCK, b"]:"),  # journalctl
    # mpirun --tag-output, with a blank since Open MPI 5.
    _Form(_TAG + rb" ", b"<std", unless=rb"<std(?:out|err)>:[^ \n]"),
    _Form(_TAG, b"<std"),
    _Form(rb"(\[rank\d+\]): ?", b"[rank"),  # PyTorch
    _Form(rb"(\[default\d+\]):", b"[default"),  # torchrun --tee
    _Form(rb"(\[\d+\])(?: |(?=\n))"),  # mpiexec -l
    _Form(rb" {0,3}(\d{1,4}):(?!\d) ?"),  # srun -l, ctest -V
)
_ANY = re.compile(b"|".join(form.pattern for form in _FORMS))
_UNLABELLED = {form: re.sub(rb"(?<!\\)\((?!\?)", b"(?:", form.pattern) for form in _FORMS}
_OUTER = rb"\n(?:%b){0,%d}+" % (b"|".join(_UNLABELLED.values()), _MAX_NESTED)
_SUMMARY = re.compile(rb"( > \[[^\n]{1,2000}:)((?:%b%b[^\n]*)+)" % (_OUTER, _SECONDS))
_GITLAB_SECTION = re.compile(rb"section_(?:start|end):\d+:[\w.-]+(?:\[[\w=,]*\])?\r?")
_GITLAB_CONTINUATION = re.compile(rb"\r*\n%bT%b\.\d+Z [0-9a-f]{2}[OE]\+" % (_DATE, _CLOCK))

Writer = tuple[bytes, ...]  # labels, the outermost first


def without_gitlab_marks(data: bytes) -> bytes:
    """GitLab breaks a line wherever the program paused in it, and marks the rest with a +."""
    if _holds(data, b"O+") or _holds(data, b"E+"):
        data = _GITLAB_CONTINUATION.sub(b"", data)
    return _GITLAB_SECTION.sub(b"", data) if _holds(data, b"section_") else data


def split_at_prefixes(data: bytes) -> tuple[list[bytes], list[bytes]]:
    """The text around the prefixes, less the line feed before each; and the prefixes."""
    data += b"\n"  # so that the last line ends like the others
    if _holds(data, b" > ["):
        data = _SUMMARY.sub(_with_step_numbers, data)
    forms = tuple(
        form
        for form in _FORMS
        if _holds(data, form.hint) and not (form.unless and re.search(form.unless, data))
    )
    parts = _splitter(forms).split(data)
    parts[-1] = parts[-1][:-1]
    return parts[::2], parts[1::2]


@lru_cache(maxsize=1024)
def writer_of(prefix: bytes) -> Writer:
    return tuple(label for found in _ANY.finditer(prefix + b"\n") for label in found.groups() if label)


def may_be_same(first: Writer, second: Writer) -> bool:
    """A launcher's own lines have no label, and belong with everyone's."""
    return all(one == other for one, other in zip(first, second, strict=False))


def _holds(data: bytes, hint: bytes) -> bool:
    """A single byte is found, or missed, many times faster than several."""
    return all(byte in data for byte in hint) and hint in data


@cache
def _splitter(forms: tuple[_Form, ...]) -> re.Pattern[bytes]:
    return re.compile(rb"\n((?:%b){1,%d})" % (b"|".join(map(_UNLABELLED.__getitem__, forms)), _MAX_NESTED))


def _with_step_numbers(summary: re.Match[bytes]) -> bytes:
    """BuildKit's error summary has bare seconds before each line. Anywhere else, those are data."""
    return summary[1] + re.sub(_OUTER, rb"\g<0>#0 ", summary[2])
