"""The look that every command's answer shares."""

from textwrap import TextWrapper

from rich.console import Console
from rich.text import Text
from rich.theme import Theme

from kbisect.support.text import printable

THEME = Theme(
    {"good": "bold green", "bad": "bold red", "doubt": "bold yellow", "label": "bold", "aside": "dim"}
)
_LABEL_WIDTH, _MIN_TEXT_WIDTH = 10, 20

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


def print_rows(console: Console, rows: list[Row]) -> None:
    """Wrapped at spaces only, so that a path can be copied."""
    width = max(console.width - _LABEL_WIDTH, _MIN_TEXT_WIDTH)
    wrapper = TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    if rows:
        console.print()
    for label, text in rows:
        for number, line in enumerate(
            line for paragraph in text.split("\n") for line in wrapper.wrap(paragraph)
        ):
            heading = plain_line("" if number else label, "label")
            console.print(
                Text.assemble(heading, " " * (_LABEL_WIDTH - len(heading)), plain(line)), soft_wrap=True
            )
