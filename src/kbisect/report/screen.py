"""The look that every command's answer shares."""

import re
from textwrap import TextWrapper

from rich.console import Console
from rich.text import Text
from rich.theme import Theme

THEME = Theme(
    {"good": "bold green", "bad": "bold red", "doubt": "bold yellow", "label": "bold", "aside": "dim"}
)
_LABEL_WIDTH = 10

Row = tuple[str, str]


def plain(text: str, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", text), style)


def print_rows(console: Console, rows: list[Row]) -> None:
    """Wrapped at spaces only, so that a path can be copied."""
    wrapper = TextWrapper(console.width - _LABEL_WIDTH, break_long_words=False, break_on_hyphens=False)
    if rows:
        console.print()
    for label, text in rows:
        for number, line in enumerate(
            line for paragraph in text.split("\n") for line in wrapper.wrap(paragraph)
        ):
            heading = Text("" if number else label, "label")
            console.print(
                Text.assemble(heading, " " * (_LABEL_WIDTH - len(heading)), plain(line)), soft_wrap=True
            )
