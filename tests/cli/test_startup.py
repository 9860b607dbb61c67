"""Help and shell completion."""

import os
import shlex
import subprocess
import sys

import pytest
from support import KBISECT

_LIST_IMPORTS = """
import atexit, sys
before = set(sys.modules)
atexit.register(lambda: print(*set(sys.modules) - before, file=sys.stderr))
from kbisect.cli import main
main()
"""
_LIGHT = (
    "click",
    "kbisect.cli",
    "kbisect.devices.sbatch",
    "kbisect.support.defaults",
    "kbisect.support.text",
)


@pytest.mark.parametrize(
    ("arguments", "environment", "words"),
    [
        (["--help"], {}, "validate"),
        (["run", "--help"], {}, "--timeout"),
        (
            [],
            {"_KBISECT_COMPLETE": "bash_complete", "COMP_WORDS": "kbisect run --", "COMP_CWORD": "2"},
            "--out",
        ),
    ],
)
def test_help_and_completion_import_nothing_heavy(arguments, environment, words):
    done = subprocess.run(
        [sys.executable, "-c", _LIST_IMPORTS, *arguments],
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert (done.returncode, words in done.stdout) == (0, True)
    beyond = {
        name
        for name in done.stderr.split()
        if name.partition(".")[0] not in sys.stdlib_module_names and not name.startswith(_LIGHT)
    }
    assert beyond == {"kbisect", "kbisect.devices", "kbisect.support"}


# Each loads the completion as docs/usage.md says to, and prints what is offered for the line in $LINE.
_SHELLS = {
    "bash": """
        eval "$(_KBISECT_COMPLETE=bash_source kbisect)"
        compopt() { [ "$2" = default ] && compgen -f -- "${COMP_WORDS[-1]}"; }
        COMP_WORDS=($LINE); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        $(complete -p kbisect | grep -o '_kbisect\\w*') kbisect
        printf '%s\\n' "${COMPREPLY[@]}"
    """,
    # Only its line editor can complete, so this one types into a terminal.
    "zsh": """
        zmodload zsh/zpty
        zpty shell zsh -f
        zpty -w shell 'autoload compinit; compinit -uD; eval "$(_KBISECT_COMPLETE=zsh_source kbisect)"'
        zpty -w shell 'tell() { print -r -- ${BUFFER% } > told; print DO""NE }'
        zpty -w shell 'zle -N tell; bindkey "^T" tell'
        zpty -w shell 'print REA""DY'
        zpty -r shell seen '*READY*'
        zpty -wn shell "$LINE"$'\\t\\C-t'
        zpty -r shell seen '*DONE*'
        zpty -d shell
        print -r -- ${$(<told)[-1]}
    """,
    "fish": """
        _KBISECT_COMPLETE=fish_source kbisect | source
        complete --do-complete $LINE | cut -f1
    """,
}


@pytest.mark.parametrize("shell", _SHELLS)
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("kbisect val", "validate"),
        ("kbisect run --devi", "--device"),
        ("kbisect exec --schedule des", "descending"),
        ("kbisect run app_", "app_test"),
    ],
)
def test_shells_complete(tmp_path, shell, line, offered):
    (program := tmp_path / "kbisect").write_text(f'#!/bin/sh\nexec {shlex.join(KBISECT)} "$@"\n')
    program.chmod(0o755)
    (tmp_path / "app_test").touch()
    (tmp_path / "kbisect.toml").write_text("broken settings do not get in the way")
    done = subprocess.run(
        [shell, *["--no-config"] * (shell == "fish"), "-c", _SHELLS[shell]],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "HOME": str(tmp_path), "LINE": line},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.stdout.split() == [offered], done.stderr
