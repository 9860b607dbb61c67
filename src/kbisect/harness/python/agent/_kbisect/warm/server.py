"""Forks for each run, in the midst of Python's start-up. Each fork then goes on with that, as if alone."""

import atexit
import ctypes
import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import traceback
import weakref
from contextlib import suppress
from typing import Any

from _kbisect import run
from _kbisect.warm import stock

_POLL_SECONDS = 0.005

_kept: dict[str, object] = {}


def serve(file: int) -> stock.Stock:
    """Returns only in a fork. If the server is of no use it exits, and kbisect starts the test itself."""
    try:
        _redirect(os.devnull)
        atexit.register(_spare_the_kept)  # before the packages register theirs, so that it runs after them
        stocked = stock.import_all()
        _keep_for_ever(stocked.packages)
        with socket.socket(fileno=file) as line:
            if stock.is_reusable(stocked) and (request := _fork_on_request(line)):
                _become(request)
                line.sendall(b"%d\n" % os.getpid())
                return stocked
    except BaseException:
        traceback.print_exc()
    os._exit(0)


def _keep_for_ever(packages: set[str]) -> None:
    """To collect them, or take them apart at its exit, a fork would copy all their pages."""
    _kept.update((name, each) for name, each in sys.modules.items() if name.partition(".")[0] in packages)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_kept))
    for finalizer in list(vars(weakref.finalize)["_registry"]):
        finalizer.atexit = False
    gc.freeze()


def _spare_the_kept() -> None:
    """Python empties only the modules that it finds there."""
    for name in _kept:
        sys.modules.pop(name, None)


def _fork_on_request(line: socket.socket) -> Any:
    """The request, in its fork. The server gets nothing, once kbisect has gone or the path is stale."""
    installed = stock.path_files()
    with line.makefile("rb") as requests:
        line.sendall(b"0\n")
        while (request := requests.readline()) and stock.path_files() == installed:
            if not (child := os.fork()):
                return json.loads(request)
            line.sendall(b"%d\n" % _status_of(child, line))
    return None


def _status_of(child: int, line: socket.socket) -> int:
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        if select.select([line], [], [], _POLL_SECONDS)[0]:  # kbisect has gone
            with suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(ended[1])


def _become(request: Any) -> None:
    os.setsid()
    _redirect(request["log"])
    os.chdir(request["directory"])
    for name in [name for name in os.environ if name.startswith("KBISECT_")]:
        del os.environ[name]
    os.environ.update(request["environment"])
    sys.argv[1:], sys.orig_argv[1:] = request["arguments"], request["command"][1:]
    importlib.invalidate_caches()
    importlib.reload(run)
    ctypes.CDLL(None).kbisect_begin_run()


def _redirect(path: str) -> None:
    output = os.open(path, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
        os.dup2(output, stream.fileno())
    os.close(output)
