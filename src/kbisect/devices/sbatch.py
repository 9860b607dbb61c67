"""Reads the options of sbatch, as a user would type them."""

import re
import shlex

_SHORT_OPTIONS = {
    "A": "account",
    "C": "constraint",
    "G": "gpus",
    "N": "nodes",
    "c": "cpus-per-task",
    "n": "ntasks",
    "p": "partition",
    "q": "qos",
    "t": "time",
    "w": "nodelist",
    "x": "exclude",
}
_OUR_OPTIONS = {"output", "error", "array", "wrap", "wait"}


def sbatch_options(text: str) -> dict[str, str | bool]:
    """Raises ValueError."""
    options: dict[str, str | bool] = {}
    name = ""
    for word in shlex.split(text):
        if found := re.fullmatch(r"--([\w-]+)(?:=(.+))?|-(\w)(.+)?", word):
            if not (name := found[1] or _SHORT_OPTIONS.get(found[3], "")):
                raise ValueError(f"give -{found[3]} by its long name")
            if name in _OUR_OPTIONS:
                raise ValueError(f"kbisect cannot follow jobs that have --{name}")
            options[name] = found[2] or found[4] or True
        elif options.get(name) is True and "\n" not in word:
            options[name] = word
        else:
            raise ValueError(f"{word!r} is no option of sbatch. Write them as in '-p gpu --gres=gpu:1'")
    return options
