"""Refuses what is no log, so that "no failure" is never said of something that was not read."""

import re

import filetype

_UNPACK = "Unpack it first, as in `{} FILE | kbisect explain`."
_PICTURE = "Give the log as text, not a picture of it."
_KINDS = {
    "gz": ("gzip data", _UNPACK.format("zcat")),
    "bz2": ("bzip2 data", _UNPACK.format("bzcat")),
    "xz": ("xz data", _UNPACK.format("xzcat")),
    "zst": ("zstd data", _UNPACK.format("zstdcat")),
    "lz4": ("lz4 data", _UNPACK.format("lz4cat")),
    "zip": ("a zip archive", _UNPACK.format("unzip -p")),
    "tar": ("a tar archive", _UNPACK.format("tar -xOf")),
    "7z": ("a 7z archive", _UNPACK.format("7z x -so")),
    "elf": ("an ELF program, library or core dump", "Give what it printed, or try `kbisect run PROGRAM`."),
    "pdf": ("a PDF document", "Take its text first, as in `pdftotext -layout FILE - | kbisect explain`."),
    **{kind: (f"a {kind.upper()} image", _PICTURE) for kind in ("png", "jpg", "gif", "webp", "tif", "heic")},
}
# Those that no terminal has a use for. Compressed data is 8% of them.
_CONTROLS = bytes([*range(3, 7), *range(0x10, 0x1B), *range(0x1C, 0x20)])
_CONTROL_SHARE, _STRAY_CONTROLS, _UNDECODED_SHARE = 0.03, 8, 0.3
_BINARY_STRETCH = re.compile(rb"[%b](?:[^%b]{0,60}[%b]){7}" % ((_CONTROLS,) * 3))
_WIDE = re.compile(r"(?:[^\0]\0){16}")
# What ASCII turns into when it is appended to UTF-16.
_PAIRED_ASCII = re.compile(r"[\u0a0a-\u0d7e\u2009-\u24ff\u2900-\u7e7e]{100}")
_IS_HIGH = bytes(byte >> 7 for byte in range(256))
_BAR_SYMBOLS = 16  # a rule or a progress bar is drawn with fewer


class NotText(Exception):
    """The message says what it is instead, and what to do."""


def refuse_known_formats(head: bytes) -> None:
    if head and (kind := _KINDS.get(filetype.guess_extension(head))):
        raise NotText(f"The log is {kind[0]}, not text. {kind[1]}")


class Legibility:
    """Watches the text go by."""

    def __init__(self) -> None:
        self._size = self._controls = self._undecoded = 0
        self._has_unread_part = False

    def watch(self, text: str) -> None:
        data = text.encode().replace(b"\0", b"")
        controls, undecoded = len(data) - len(data.translate(None, _CONTROLS)), text.count("\ufffd")
        # Without its NULs such UTF-16 is still the same ASCII, but nothing else survives.
        if not self._size and (controls or undecoded) and _WIDE.match(text.lstrip("\0")):
            raise NotText(
                "The log looks like UTF-16 without a byte order mark. Convert it first, as in "
                f"`iconv -f UTF-16{'BE' if text[0] == chr(0) else 'LE'} -t UTF-8 FILE | kbisect explain`."
            )
        self._size += len(text) - text.count("\0")
        self._controls += controls
        self._undecoded += undecoded
        self._has_unread_part = (
            self._has_unread_part
            or bool(controls >= _STRAY_CONTROLS and _BINARY_STRETCH.search(data))
            or _has_paired_ascii(text, data)
        )

    def require_text(self, has_findings: bool) -> None:
        """A failure stands though the test also printed junk. The lack of one does not."""
        if self._controls >= _STRAY_CONTROLS and self._controls > _CONTROL_SHARE * self._size:
            raise NotText(
                "The log is binary data, not text. "
                "If there is text in it, try `strings FILE | kbisect explain`."
            )
        if has_findings:
            return
        if self._controls + self._undecoded > _UNDECODED_SHARE * self._size:
            raise NotText("The log is neither UTF-8 nor UTF-16. Convert it to UTF-8 with `iconv`.")
        if self._has_unread_part:
            raise NotText(
                "Part of the log is binary data or in another encoding, and the rest shows no failure. "
                "Save all of it as UTF-8 text."
            )


def _has_paired_ascii(text: str, data: bytes) -> bool:
    if text.isascii() or b"\1" * 300 not in data.translate(_IS_HIGH):  # far quicker than the pattern
        return False
    return any(len(set(each)) > _BAR_SYMBOLS for each in _PAIRED_ASCII.findall(text))
