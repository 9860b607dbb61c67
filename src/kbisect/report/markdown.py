"""Puts any text into Markdown so that none of it is markup, a link or a mention."""

import re


def code(text: str) -> str:
    ticks = _ticks(text := " ".join(text.split()), 1)
    return f"{ticks} {text} {ticks}" if len(ticks) > 1 else f"`{text}`"


def fenced(text: str, language: str) -> str:
    return f"{_ticks(text, 3)}{language}\n{text}\n{_ticks(text, 3)}"


def prose(text: str) -> str:
    """kbisect's sentences hold names from the program. Any word that is not plain becomes code."""
    words = re.findall(r"`[^`\n]+`[.,:;?]?(?!\S)|\S+", text)
    parts = (re.fullmatch(r"(.*?)([.,:;?]?)", word, re.S) for word in words)
    return " ".join(
        (found[1] if re.fullmatch(r"\(?[A-Za-z0-9'-]*\)?|`[^`]+`", found[1]) else code(found[1])) + found[2]
        for found in parts
        if found
    )


def _ticks(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
