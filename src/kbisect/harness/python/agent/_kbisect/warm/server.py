"""Forks for each run, in the midst of Python's start-up. Each fork then goes on with that, as if alone."""

import ctypes
import importlib
import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from typing import Any

from _kbisect import run
from _kbisect.warm.stock import Stock, path_files

_POLL_SECONDS = 0.005


def serve(file: int) -> Stock:
    """Returns only in a fork. If the server is of no use it exits, and kbisect starts the test itself."""
    with suppress(BaseException):  # or Python would go on to run the test, in the server
        _redirect(os.devnull)
        stock = Stock()
        with socket.socket(fileno=file) as line:
            if stock.fill() and (request := _fork_on_request(line, stock)):
                _become(request)
                line.sendall(b"%d\n" % os.getpid())
                return stock
    os._exit(0)


def _fork_on_request(line: socket.socket, stock: Stock) -> Any:
    """The request, in its fork. The server gets nothing, once kbisect has gone or it is out of date."""
    installed = path_files()
    with line.makefile("rb") as requests:
        line.sendall(b"0\n")
        while (request := requests.readline()) and path_files() == installed and stock.fill():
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
