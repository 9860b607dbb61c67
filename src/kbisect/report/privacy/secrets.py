"""Tells secrets from ordinary words, by their names and by their looks."""

import os
import re
from collections.abc import Iterator, Mapping

from kbisect.report.privacy.variables import REPORTED

HIDDEN = "***"

_SECRET_WORD = re.compile(
    r"\w*(token|secret|password|passwd|passphrase|(api|access|private)key)"
    r"|key|pat|pass|pwd?|pin|auth|authorization|bearer|cred(ential)?s?|cookie|jwt|sig|signature|dsn"
)
_NUMBERS = re.compile(r"(?i)(?:[-+:]?(?:0x[\da-f]{1,8}|\d{1,12}(?:\.\d+)?(?:e[-+]?\d+)?)(?:[x,:/-]|\Z))++")
_SERIAL = re.compile(r"\d{4,}(-\d{4,}){2,}")  # of a licence or a card
_SIZE = re.compile(r"(?i)\d{1,6}([kmgt]i?b?|m?s)")
_WORD = re.compile(r"[a-z]{0,15}|[A-Z]{1,11}|[a-z]*([A-Z][a-z]{2,15})+|[A-Za-z]{0,5}\d{1,3}[dD]?")
_ASSIGNMENT = re.compile(r"""(?<![\w.-])([\w.-]+)=(?=("[^"\n]*"|'[^'\n]*'|[^\s,;&"'`=][^\s,;&"'`]{0,500}))""")
_OPTION = re.compile(r"""(?<![\w-])(--?[A-Za-z][\w-]*) +(?=("[^"\n]*"|'[^'\n]*'|[^\s"'`-][^\s"'`]*))""")
_HEADER = re.compile(r"\b(?:Bearer|Basic|Authorization: token) +([\w+/=.~-]{8,})")
_LABELLED = re.compile(r"""(?<![\w.-])([\w.-]+)["']? ?[:=] ["']?([^\s,;"'`]+)""")
_USER_INFO = re.compile(r"://([^\s/]+)@")
_ISSUED = re.compile(
    r"\b(?:(?:gh[pousr]_|github_pat_|glpat-|nvapi-|xox[abps]-|sk-)[\w-]{20,}|hf_[A-Za-z0-9]{30,}"
    r"|A[KS]IA[A-Z0-9]{16}|eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]+)"
)


def is_secret_name(name: str) -> bool:
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name.removeprefix("-D"))
    return any(_SECRET_WORD.fullmatch(word.lower()) for word in words)


def is_number(text: str) -> bool:
    """Or a size, or a list of them."""
    return bool((_NUMBERS.fullmatch(text) and not _SERIAL.fullmatch(text)) or _SIZE.fullmatch(text))


def is_opaque(text: str) -> bool:
    """Made of neither words nor numbers, so that it is in no text by chance."""
    if len(text) < 6 or is_number(text):
        return False
    is_address = re.fullmatch(r"\d{1,3}(\.\d{1,3}){3}", text)
    return bool(is_address) or not all(_WORD.fullmatch(each) for each in re.split(r"[\s_.,:/*+-]", text))


def is_telling(secret: str) -> bool:
    """Could it be looked for in a text? A small number or a `true` would be found everywhere."""
    if is_number(secret):
        return secret.isdecimal() and len(secret) >= 6 and len(set(secret)) > 2
    is_common = secret.lower() in ("true", "false", "none", "null", "test", "auto", "default", HIDDEN)
    is_reference = re.fullmatch(r"\$[{(]?[A-Z_]+[)}]?", secret)
    is_file = "/" in secret and os.path.exists(secret)  # that holds the secret
    return len(secret) >= 4 and not (is_common or is_reference or is_file)


def secrets_in(text: str) -> Iterator[str]:
    """Those that a text itself shows to be secret."""
    for pattern in (_ASSIGNMENT, _OPTION):
        yield from (value.strip("\"'") for name, value in pattern.findall(text) if is_secret_name(name))
    yield from (value for name, value in _LABELLED.findall(text) if is_secret_name(name) and _is_noise(value))
    yield from filter(is_opaque, _HEADER.findall(text))
    yield from credentials_in(text)


def secrets_in_argument(word: str) -> Iterator[str]:
    """A whole argument such as `X-Api-Key: word` is no prose, so even a plain word in it is the secret."""
    yield from secrets_in(word)
    if (header := re.fullmatch(r"([\w-]+): ?(?:\w+ )?(\S+)", word)) and is_secret_name(header[1]):
        yield header[2]


def credentials_in(text: str) -> Iterator[str]:
    """Those that cannot be anything else, even in source code."""
    yield from _ISSUED.findall(text)
    for user, _, password in (each.partition(":") for each in _USER_INFO.findall(text)):
        yield from filter(None, [password, user * is_opaque(user)])


def secrets_of(environment: Mapping[str, str]) -> Iterator[str]:
    for name, value in environment.items():
        if is_secret_name(name) and name != "PWD":
            yield from (value, *value.splitlines())
        yield from secrets_in(value)


def secret_operands(values: Mapping[str, object]) -> Iterator[str]:
    """Of a failed check, as in `assert(token == expected)`."""
    for name, value in values.items():
        if is_secret_name(name) and isinstance(value, str):
            yield from re.findall(r"""["'](.+)["']""", value) or filter(is_opaque, [value])


def opaque_values(environment: Mapping[str, str]) -> Iterator[str]:
    """A secret's variable can have any name."""
    for name, value in environment.items():
        is_public = name in REPORTED or name.endswith(("_SHA", "_COMMIT"))
        if not is_public and not value.startswith(("/", "-")) and is_opaque(value):
            yield value


def _is_noise(value: str) -> bool:
    """Not code, such as the `tokens[i]` of `token = tokens[i]`."""
    return is_opaque(value) and not re.search(r"[()\[\]<>]", value)
