"""Noticing a call that blocks while asyncflow's own code has an event loop.

A task's code, or a test's, may make one. What counts is whose coroutine or callback it is.
"""

import asyncio
import inspect
import os
import sqlite3
import sys
import sysconfig
import tempfile
import threading
import time
from pathlib import Path

import psycopg

import asyncflow

_OURS = f"{Path(asyncflow.__file__).parent}{os.sep}"
_LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<frozen")
_AUDITED = {
    "open",
    "os.listdir",
    "os.scandir",
    "os.system",
    "shutil.rmtree",
    "socket.getaddrinfo",
    "socket.gethostbyname",
    "sqlite3.connect",
}
# Each reads a small file, and only the first time.
_CACHED = ("<frozen importlib", "linecache.py", f"zoneinfo{os.sep}", "mimetypes.py")
# From 3.13 a traceback parses its lines, and a SyntaxError there looks for the file <unknown>.
_QUICK = (os.devnull, "/proc", "<unknown>", f"{_OURS}web{os.sep}templates")

calls = []
"""Those that have been noticed."""


def note(what):
    if asyncio._get_running_loop() and (caller := _our_caller(sys._getframe(2))):
        calls.append(f"{caller}: {' '.join(str(what).split())[:80]}")


def _our_caller(frame):
    ours = []
    while frame:
        code = frame.f_code
        if code.co_filename.startswith(_OURS):
            ours.append(f"{code.co_filename.removeprefix(_OURS)}:{frame.f_lineno}")
            if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
                break
        elif code.co_filename == asyncio.runners.__file__:
            break
        elif not code.co_filename.startswith(_LIBRARIES) or _is_harmless(code):
            return None
        frame = frame.f_back
    return " < ".join(ours)


def _is_harmless(code):
    is_starting = code is threading.Thread.start.__code__
    is_providers = f"airflow{os.sep}providers" in code.co_filename  # A task's code, like a user's.
    return is_starting or is_providers or any(name in code.co_filename for name in _CACHED)


def _audit(event, details):
    if event in _AUDITED and not (event == "open" and isinstance(details[0], int)):  # As a pipe.
        # Whether a command left its folder empty. A test may move the folder for those.
        scratch = os.path.join(tempfile.tempdir or "", "asyncflow-")
        if not str(details[0]).removeprefix("b'").startswith((*_QUICK, scratch)):
            note((event, details[0]))


def _noted(function, what):
    def noted(*arguments, **options):
        if arguments[-1:] != (0,):  # A wait of no seconds only looks.
            note(what)
        return function(*arguments, **options)

    return noted


def install():
    """For good, as an audit hook cannot be removed."""
    connect = sqlite3.connect

    def traced_connect(*arguments, **options):
        (db := connect(*arguments, **options)).set_trace_callback(lambda query: note(query))
        return db

    sys.addaudithook(_audit)
    sqlite3.connect = traced_connect
    psycopg.Connection.wait = _noted(psycopg.Connection.wait, "PostgreSQL")
    psycopg.connect = _noted(psycopg.connect, "connecting to PostgreSQL")
    time.sleep = _noted(time.sleep, "sleep")
    threading.Condition.wait = _noted(threading.Condition.wait, "another thread")
    os.fsync = _noted(os.fsync, "fsync")
