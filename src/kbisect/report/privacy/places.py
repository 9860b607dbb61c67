"""Takes folders, addresses and the names of the user and of their machines out of a text."""

import getpass
import os
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kbisect.report.privacy.secrets import HIDDEN

# As whole words, these are more often something else.
_COMMON = re.compile(
    r"(?i)[a-z]{0,4}|admin|runner|build(er)?|localhost|ubuntu|debian|docker|nvidia|kernel|thread|block|device"
    r"|server|worker|master|default|tests|guest|shared|kbisect|\d+"
)
_HOST_VARIABLES = ("HOSTNAME", "SLURMD_NODENAME", "SLURM_SUBMIT_HOST", "SLURM_JOB_NODELIST")
_PATH_START = r"(?:(?<![\w.~/-])|(?<=-[A-Za-z])|(?<=-isystem)|(?<=\\[nt])|(?<=file://))"
_ANY_HOME = re.compile(rf"{_PATH_START}(?:\.\.)?(?:/[\w.-]+){{0,3}}?/(?:home|Users)/[\w.@-]+")
_OUTSIDE_PATH = re.compile(rf"(?<![)\]]){_PATH_START}(?:~|\.\.)?/[\w.@+/-]+")
_URL = re.compile(r"(?<![\w+])(?!file:)([a-z][\w+]*://)(?:[^\s/]*@)?([^\s\"'`<>]*[^\s\"'`<>.,:;)])")
_PUBLIC = re.compile(
    r"(?:[\w-]+\.)*(?:github\.com|gitlab\.com|nvidia\.com|gnu\.org|cupy\.dev)(?:/[^?]*)?(?=\?|$)"
)
_ADDRESS = re.compile(
    r"(?<![\w.+-])(?:git@[\w.-]+:[\w./~-]+|[\w.+-]+@(?:[\w-]+\.)+(?:com|org|net|edu|gov|internal|local|[a-z]{2})\b)"
)


def this_machine() -> list[str]:
    return list(filter(None, dict.fromkeys([socket.gethostname(), *map(os.environ.get, _HOST_VARIABLES)])))


class Places:
    def __init__(self, root: Path, hosts: Iterable[str]) -> None:
        home = os.path.expanduser("~")
        folders = {
            spelling: stand_in
            for folder, stand_in in ((str(root), "."), (home, "~"))
            for spelling in (folder.rstrip("/"), os.path.realpath(folder).rstrip("/"))
            if os.path.isabs(folder) and spelling
        }
        self._folders = [(_folder(each), folders[each]) for each in sorted(folders, key=len, reverse=True)]
        names = {name: "HOST" for host in hosts for name in (host, host.partition(".")[0]) if name}
        with suppress(KeyError, OSError):  # a container's user may have no name
            names[getpass.getuser()] = "USER"
        self._names = sorted(names.items(), key=lambda each: -len(each[0]))

    def without_folders(self, text: str) -> str:
        for pattern, stand_in in self._folders:
            text = pattern.sub(stand_in, text)
        text = _ANY_HOME.sub("~", text)
        for name, stand_in in self._names:
            if name in text and not _COMMON.fullmatch(name):
                text = _without_name_in_paths(text, name, stand_in)
        return text

    def without_names(self, text: str) -> str:
        text = _ADDRESS.sub("USER@HOST", _URL.sub(_public_part, text))
        for name, stand_in in self._names:
            if name in text:
                text = _without_name(text, name, stand_in)
        return text


def _folder(path: str) -> re.Pattern[str]:
    start = r"(?<![)\]])" * (path.count("/") == 1)  # sum[i]/root is a division
    return re.compile(rf"{start}{_PATH_START}{re.escape(path)}(?![\w-]|\.\w)")


def _without_name_in_paths(text: str, name: str, stand_in: str) -> str:
    """Those outside the project, whose own may have a folder called `test`."""
    folder = re.compile(rf"(?<=/){re.escape(name)}(?![^/])")
    return _OUTSIDE_PATH.sub(lambda path: folder.sub(stand_in, path[0]), text)


def _public_part(url: re.Match[str]) -> str:
    public = _PUBLIC.match(url[2])
    return url[1] + (public[0] if public else HIDDEN)


def _without_name(text: str, name: str, stand_in: str) -> str:
    word = re.escape(name)
    if not _COMMON.fullmatch(name):
        domain = r"(?:(?:\.[a-z][a-z\d-]*){2,})?" * (stand_in == "HOST")
        return re.sub(rf"(?<![^\W_]){word}(?![^\W_]){domain}", stand_in, text)
    # A common word is a name only where it stands as one.
    text = _without_name_in_paths(text, name, stand_in)
    label = r"(?i:user(?:name)?|logname)" if stand_in == "USER" else r"(?i:host(?:name)?|node)"
    text = re.sub(rf"(\b{label}(?:=|: ?)|(?<=\w)@){word}\b", rf"\1{stand_in}", text)
    return re.sub(rf"\b{word}(?=@\w)", stand_in, text)
