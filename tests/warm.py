"""Python processes that begin with asyncflow and its libraries imported.

Imports are most of what a short command costs. So a server makes them once and forks a process for
each command, which has its own arguments, environment, folder, streams and exit. The server runs
this file, which therefore imports nothing else from the tests.
"""

import atexit
import gc
import json
import os
import runpy
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from importlib import import_module, invalidate_caches
from types import ModuleType

IMPORTS = """
    anyio._backends._asyncio asyncflow.cli asyncflow.cli.lines asyncflow.cli.running
    asyncflow.compat.loader asyncflow.compat.settings.support asyncflow.engine.stored.storage
    asyncflow.engine.tries.remote asyncflow.executors.isolated asyncflow.graph.jinja
    asyncflow.store.sqlite.database asyncflow.store.store asyncflow.store.vault croniter jinja2.ext
    pendulum psycopg pydantic.fields pydantic.main pydantic.type_adapter rich.table yaml
"""
# Python, or a library as it is imported, reads these. So another value needs a cold start.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")

is_enabled = True
_lock, _server = threading.Lock(), None


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


_ENVIRONMENT = dict(os.environ)


def start(words, *, env=None, **options):
    """As `Popen`. The process is not a child of this one, unless it had to start cold."""
    words, env = [*map(str, words)], dict(os.environ if env is None else env)
    can_fork = (
        is_enabled
        and sys.platform == "linux"
        and words[0] == sys.executable
        and (words[1] in ("-c", "-m") or words[1].endswith(".py"))
        and options.keys() <= _Forked.OPTIONS
        and _read_at_start(env) == _read_at_start(_ENVIRONMENT)
    )
    return (_Forked if can_fork else subprocess.Popen)(words, env=env, **options)


def run(words, *, input=None, timeout=280, **options):
    """As `subprocess.run`, with the output captured as text."""
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    pipes["stdin"] = subprocess.DEVNULL if input is None else subprocess.PIPE
    with start(words, encoding="utf-8", **pipes, **options) as process:
        try:
            output = process.communicate(input, timeout)
        finally:
            process.kill()
    return subprocess.CompletedProcess(words, process.returncode, *output)


class _Forked(subprocess.Popen):
    OPTIONS = {"cwd", "encoding", "start_new_session", "stderr", "stdin", "stdout", "text"}

    def __init__(self, words, *, env, cwd=".", start_new_session=False, **options):
        self._request = [words[1:], env, os.path.abspath(cwd), start_new_session]
        self._waiting = threading.Lock()
        super().__init__(words, **options)

    def _execute_child(self, *arguments):
        ends = arguments[10:16]  # Both of the pipe for stdin, for stdout and for stderr.
        streams = [n if end == -1 else end for n, end in enumerate([ends[0], ends[3], ends[5]])]
        self._line, theirs = socket.socketpair()
        with theirs, _lock:
            socket.send_fds(_line_to_server(), [b"."], [theirs.fileno(), *streams])
        self._close_pipe_fds(*ends)
        self._line.sendall(json.dumps(self._request).encode())
        self._line.shutdown(socket.SHUT_WR)
        self.pid = self._hear()

    def _hear(self):
        number = self._line.recv(4, socket.MSG_WAITALL)
        assert number, "The server of warm processes has gone."
        return int.from_bytes(number, signed=True)

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if not self._waiting.acquire(timeout=-1 if timeout is None else timeout):
            raise subprocess.TimeoutExpired(self.args, timeout)
        try:
            if self.returncode is None:
                (poller := select.poll()).register(self._line, select.POLLIN)
                if not poller.poll(timeout and max(timeout, 0) * 1000):
                    raise subprocess.TimeoutExpired(self.args, timeout)
                with self._line:
                    self.returncode = self._hear()
            return self.returncode
        finally:
            self._waiting.release()


def _line_to_server():
    global _server
    if _server is None:
        _server, theirs = socket.socketpair()
        with theirs:
            words = [sys.executable, "-P", __file__, str(theirs.fileno())]
            # Pipes, since Python chooses how to use a stream by what it is at the start.
            pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
            process = subprocess.Popen(words, env=_ENVIRONMENT, pass_fds=[theirs.fileno()], **pipes)
        atexit.register(process.communicate)
        atexit.register(_server.close)
        assert _server.recv(1), process.stderr.read().decode()
    return _server


def _serve(tests):
    """It returns only in a process that is to run something, with its arguments."""
    at_start, shared = set(sys.modules), {}
    atexit.register(_spare, shared)  # Before the libraries' own, so it is called after them.
    for name in IMPORTS.split():
        import_module(name)
    assert "airflow" not in sys.modules and threading.active_count() == 1
    shared.update(item for item in sys.modules.items() if item[0] not in at_start)
    shared["itself"] = shared  # A frozen cycle is never freed.
    gc.freeze()  # So that no collection copies the pages that are shared.
    signal.signal(signal.SIGCHLD, _reap)
    tests.send(b".")
    while descriptors := socket.recv_fds(tests, 1, 4)[1]:
        if not os.fork():
            tests.close()
            return _supervise(socket.socket(fileno=descriptors[0]), descriptors[1:])
        for each in descriptors:
            os.close(each)
    os._exit(0)


def _spare(modules):
    """Python takes apart only those that it finds, which would copy most of the shared pages."""
    for name in modules:
        sys.modules.pop(name, None)


def _reap(*_):
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _supervise(line, streams):
    """Forks the process, and tells its id and then its exit code."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with line.makefile("rb") as request:
        words, env, cwd, has_own_session = json.load(request)
    if pid := os.fork():
        try:
            for each in (*streams, 0, 1, 2):
                os.close(each)
            line.sendall(pid.to_bytes(4))
            code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            line.sendall(code.to_bytes(4, signed=True))
        finally:
            os._exit(0)
    line.close()
    if has_own_session:
        os.setsid()
    for number, each in enumerate(streams):
        os.dup2(each, number)
        os.close(each)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if tempfile := sys.modules.get("tempfile"):
        tempfile.tempdir = None
    invalidate_caches()
    return words


def _run_as_python_would(first, *rest):
    main = sys.modules["__main__"] = ModuleType("__main__")
    if first == "-m":
        sys.argv[:] = first, *rest[1:]
        sys.path.insert(0, os.getcwd())
        runpy._run_module_as_main(rest[0])
    elif first == "-c":
        sys.argv[:] = first, *rest[1:]
        sys.path.insert(0, "")
        exec(compile(rest[0], "<string>", "exec"), vars(main))
    else:
        sys.argv[:], main.__file__ = (first, *rest), os.path.abspath(first)
        sys.path.insert(0, os.path.dirname(main.__file__))
        with open(first, "rb") as file:
            code = compile(file.read(), main.__file__, "exec")
        exec(code, vars(main))


if __name__ == "__main__":
    _run_as_python_would(*_serve(socket.socket(fileno=int(sys.argv[1]))))
