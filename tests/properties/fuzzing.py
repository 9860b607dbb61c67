"""Ways to damage what real tools wrote."""

import re
import signal
from contextlib import contextmanager

from hypothesis import strategies as st

# Hypothesis's own numbers crowd near zero, which would leave most of a long text untouched.
CHANCE = st.randoms(use_true_random=True)
ODDITIES = [
    *"\0\r\n\t \"'\\/*()[]{}<>;:,.=+-@!|%$#_\u00e9\u0663\u2028\udcff",
    *("", "0", "-1", "0x", "1e999", "9" * 30, "9" * 5000, "nan", "\x1b[", "/*", "//"),
]
_PATIENCE = 20  # seconds of CPU, for what takes a fraction of one


class Hang(BaseException):
    """Not an Exception, so that nothing catches it or runs the example again."""


@contextmanager
def watchdog():
    """Makes a failure of a hang. A busy machine does not set it off."""

    def bark(*_):
        raise Hang

    before = signal.signal(signal.SIGVTALRM, bark)
    signal.setitimer(signal.ITIMER_VIRTUAL, _PATIENCE)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def tokens_of(text):
    return re.findall(r"\w+|\s+|.", text, re.S)


def mutated(text, chance, words=ODDITIES):
    """With some words or stretches dropped, replaced or copied from elsewhere, and perhaps cut short."""
    tokens = tokens_of(text)
    for _ in range(chance.choice((1, 2, 4, 16))):
        at, other = (chance.randrange(len(tokens) + 1) for _ in range(2))
        new = chance.choice(([], [chance.choice(words)], tokens[other : other + chance.choice((1, 3, 20))]))
        tokens[at : at + chance.choice((0, 1, 1, 3))] = new
    return "".join(tokens[: chance.randrange(len(tokens) + 1)] if chance.random() < 0.1 else tokens)


def pumped(text, chance, size):
    """With one short stretch repeated up to `size`, which is what makes a careless pattern quadratic."""
    tokens = tokens_of(text)
    at = chance.randrange(len(tokens))
    stretch = "".join(tokens[at : at + chance.choice((1, 1, 2, 3, 5, 8, 30))])
    stretch = chance.choice(ODDITIES) or stretch if chance.random() < 0.2 else stretch
    rest = chance.choice(("", "".join(tokens[at:]), "".join(tokens[at + 3 :])))
    return "".join(tokens[:at]) + stretch * (size // len(stretch)) + rest


def encoded(text):
    return text.encode(errors="surrogateescape")
