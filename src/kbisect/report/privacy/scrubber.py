"""The one way by which text gets into a file that is meant for posting."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from kbisect.model import Test
from kbisect.report.privacy import secrets
from kbisect.report.privacy.commands import sifted, split
from kbisect.report.privacy.places import Places, this_machine
from kbisect.report.privacy.secrets import HIDDEN
from kbisect.report.privacy.variables import reported
from kbisect.support.text import printable

_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_COMMAND_OPTIONS = ("--build", "--launcher", "--slurm")
_CUT_SHORT = 12  # characters, by which a long secret is known though only its start was printed


class Scrubber:
    """It knows this process's user, machine and environment, and what else it is told.

    `arguments` are those that the user gave the test, and `commands` other lines that they gave, such as the
    build's. `tests` may have arguments from the project's own files, which are shown unless they are secret.
    """

    def __init__(
        self,
        root: Path,
        directory: Path,
        *,
        arguments: Sequence[str] = (),
        commands: Iterable[str | None] = (),
        tests: Sequence[Test] = (),
        environment: Mapping[str, str] | None = None,
        known_secrets: Iterable[str] = (),
        hosts: Iterable[str] = (),
    ) -> None:
        self._directory, self._arguments = directory, arguments
        lines = [*filter(None, commands), *(shlex.join(test.launcher) for test in tests)]
        given = list(sifted(arguments, directory))
        self._shown_arguments = " ".join(word.shown for word in given)
        given += (word for line in lines for word in sifted(split(line), directory, has_program=True))
        everything = [*given, *(word for test in tests for word in sifted(test.arguments, directory))]
        environments = [os.environ, environment or {}, *(test.environment for test in tests)]
        self._secrets = {
            *known_secrets,
            *(word.value for word in everything if word.is_secret),
            *(each for word in everything for each in secrets.secrets_in_argument(word.value)),
            *(each for variables in environments for each in secrets.secrets_of(variables)),
        }
        withheld = (word.value for word in given if not word.is_kept)
        self._suspects = {
            *filter(secrets.is_opaque, (each for value in withheld for each in _pieces(value))),
            *(each for variables in environments for each in secrets.opaque_values(variables)),
        }
        self.hosts = sorted({*hosts, *this_machine(), *(each for word in given for each in word.hosts)})
        self._suspects -= set(self.hosts)
        self._places = Places(root, self.hosts)

    def text(self, text: str) -> str:
        """For what a program, a tool or kbisect said."""
        text = _COLOUR.sub("", text)
        if len(self._arguments) > 1:
            whole = re.escape(" ".join(self._arguments))
            text = re.sub(rf"(?<!\S){whole}(?!\w)", lambda _: self._shown_arguments, text)
        # The key=123456 of a sorting test is no secret.
        shown_to_be = (each for each in secrets.secrets_in(text) if not secrets.is_number(each))
        text = _hide(text, {*self._secrets, *shown_to_be}, self._suspects)
        return printable(self._places.without_names(self._places.without_folders(text)))

    def source(self, text: str) -> str:
        """For code, in which a bare word is never taken for a name or a secret."""
        known = {*self._secrets, *secrets.credentials_in(text)}
        for each in filter(secrets.is_telling, known):
            text = text.replace(f'"{each}"', f'"{HIDDEN}"')
        return self._places.without_folders(_hide(text, filter(secrets.is_opaque, known), ()))

    def title(self, title: str) -> str:
        """For a test's name with its arguments."""
        if self._arguments and title.endswith(given := " " + " ".join(self._arguments)):
            title = f"{title.removesuffix(given)} {self._shown_arguments}"
        return self.text(title)

    def command(self, words: Sequence[str]) -> str:
        """For kbisect's own command line."""
        cut = words.index("--") if "--" in words else len(words)
        shown = []
        for before, word in zip(["", *words], words[:cut], strict=False):
            option, _, line = word.partition("=")
            if before in _COMMAND_OPTIONS:
                shown.append(self._line(word))
            else:
                shown.append(f"{option}={self._line(line)}" if option in _COMMAND_OPTIONS and line else word)
        shown += (word.shown for word in sifted(words[cut:], self._directory))
        return " ".join(_quoted(self.text(word)) for word in shown)

    def variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        return {
            name: self.text(self._line(value) if name.endswith("_FLAGS") else value)
            for name, value in reported(environment).items()
        }

    def secrets_within(self, text: str) -> list[str]:
        """For a later scrubber of that text, whose process may have another environment."""
        known = [*filter(secrets.is_telling, self._secrets), *self._suspects]
        return sorted({found[0] for each in known for found in re.finditer(_pattern(each), text)})

    def statement(self, kept: Sequence[str] = ()) -> str:
        """What a scrubbed text still tells. `kept` is what else it does."""
        shown = " ".join(self.text(self._shown_arguments).replace("`", "'").split())
        arguments = [f"the test's arguments as `{shown}`"] * bool(self._arguments)
        *most, last = ["the names of files, functions and tests", "the failing values", *kept, *arguments]
        return (
            f"Kept: {', '.join(most)}, and {last}. Taken out: your project's and home folders, user and host "
            f"names, and what may be a secret (`{HIDDEN}`)."
        )

    def _line(self, line: str) -> str:
        return " ".join(word.shown for word in sifted(split(line), self._directory, has_program=True))


def _pieces(value: str) -> Iterator[str]:
    yield value
    yield from re.split(r"[\s,;:=@&?]", value)


def _pattern(secret: str) -> str:
    if not secrets.is_opaque(secret):
        return rf"(?<![^\W_])(?<!\d\.){re.escape(secret)}(?![^\W_]|\.\d)"
    start = secret[:_CUT_SHORT]
    is_known_by_start = (
        len(secret) > _CUT_SHORT and re.fullmatch(r"[\w-]+", start) and secrets.is_opaque(start)
    )
    return re.escape(secret) + (rf"|{re.escape(start)}[\w+/=-]*" if is_known_by_start else "")


def _hide(text: str, known: Iterable[str], suspects: Iterable[str]) -> str:
    for each in sorted({*filter(secrets.is_telling, known), *suspects}, key=lambda each: (-len(each), each)):
        if each[:_CUT_SHORT] in text:
            text = re.sub(_pattern(each), HIDDEN, text)
    return text


def _quoted(word: str) -> str:
    """A stand-in alone needs no quotes."""
    plain = word.replace(HIDDEN, "x").removeprefix("~")
    return word if word == "~" or shlex.quote(plain) == plain else shlex.quote(word)
