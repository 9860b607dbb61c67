"""Fills the templates. In HTML and Markdown, what comes from the user's program stays text."""

from pathlib import Path

import jinja2

from kbisect.report.markdown import code, fenced, prose

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=lambda name: ".html" in (name or ""),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.filters |= {"code": code, "fenced": fenced, "prose": prose}


def render(template: str, /, **facts: object) -> str:
    return _ENVIRONMENT.get_template(f"{template}.jinja").render(facts)
