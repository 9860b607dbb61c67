"""The look that every command's answer shares."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text
from rich.theme import Theme

from kbisect.support.text import printable

THEME = Theme(
    {"good": "bold green", "bad": "bold red", "doubt": "bold yellow", "label": "bold", "aside": "dim"}
)
_WIDTH, _LABEL_WIDTH, _MIN_TEXT_WIDTH = 80, 10, 20

Row = tuple[str, str]


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def plain_line(text: str, style: str = "") -> Text:
    """For a name, which must not begin a line of its own."""
    return plain(text.replace("\n", "?"), style)


def new_console(stderr: bool = False, quiet: bool = False) -> Console:
    """It reads no markup or emoji codes into a string, and breaks no lines."""
    return Console(
        theme=THEME, stderr=stderr, quiet=quiet, markup=False, emoji=False, highlight=False, soft_wrap=True
    )


def print_headline(console: Console, word: str, style: str, words: str) -> None:
    console.print()
    for number, line in enumerate(_wrapped(console, f"{word}  {plain_line(words).plain}", _width(console))):
        text = plain(line)
        text.stylize(style, 0, 0 if number else len(word))
        console.print(text)


def print_rows(console: Console, rows: list[Row]) -> None:
    if rows:
        console.print()
    for label, text in rows:
        width = max(_width(console) - _LABEL_WIDTH, _MIN_TEXT_WIDTH)
        lines = (line for paragraph in text.split("\n") for line in _wrapped(console, paragraph, width))
        for number, line in enumerate(lines):
            heading = plain_line("" if number else label, "label")
            console.print(Text.assemble(heading, " " * (_LABEL_WIDTH - len(heading)), plain(line)))


def print_wrapped(console: Console, paragraphs: Sequence[str]) -> None:
    for paragraph in paragraphs:
        for line in _wrapped(console, plain_line(paragraph).plain, _width(console)):
            console.print(plain(line))


def print_diff(console: Console, lines: Sequence[str]) -> None:
    """A long line is cut, since the file has all of it."""
    for line in ["", *lines] if lines else ():
        text = plain_line(line.expandtabs(4), {"+": "good", "-": "bad", "@": "aside"}.get(line[:1], ""))
        text.truncate(_width(console), overflow="ellipsis")
        console.print(text)


def print_command(console: Console, purpose: str, command: Sequence[str]) -> None:
    """The last thing on the screen: what to type next. It is never broken, so that it can be copied."""
    line = shlex.join(command)
    gap = "  " if len(purpose) + 3 + len(line) <= _width(console) else "\n"
    console.print(Text.assemble(f"\n{purpose}:{gap}", plain_line(line, "good")))


def _width(console: Console) -> int:
    return min(console.width, _WIDTH)


def _wrapped(console: Console, text: str, width: int) -> list[str]:
    """A file's name stays whole, so that it can be copied."""
    bullet = "- " * text.startswith("- ")
    files = [len(word) for word in text.split() if len(word) > width and os.path.exists(word.rstrip(".,:"))]
    lines = plain(text.removeprefix(bullet)).wrap(console, max([width - len(bullet), *files])) if text else ()
    return [
        (" " * len(bullet) if number else bullet) + line.plain.rstrip() for number, line in enumerate(lines)
    ]


def shown(path: str | Path) -> str:
    """Relative to the working folder, if it is near."""
    relative = os.path.relpath(path) if os.path.isabs(path) else str(path)
    return str(path) if relative.startswith("../../../") else relative
