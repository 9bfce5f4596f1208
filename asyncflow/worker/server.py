"""A fork server: it imports packages once, forks a child for each try, and says how each ends."""

import json
import os
import select
import signal
import socket
from contextlib import suppress

from asyncflow.worker.preloading import find_generators, preload_our_own, preload_safely, reseed

_DESCRIPTORS = 5
_REAPING_WAIT = 0.5


def serve_forks(descriptor: int) -> list[int]:
    """It returns only in a child, with that child's descriptors."""
    os.set_inheritable(descriptor, False)
    engine = socket.socket(fileno=descriptor)

    def say(*message: object) -> None:
        with suppress(ConnectionError):  # Reading will say so.
            engine.sendall(f"{json.dumps(message)}\n".encode())

    preload_our_own()
    generators, (wake_read, wake_write) = None, socket.socketpair()
    wake_write.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake_write.fileno(), warn_on_full_buffer=False)
    while True:
        ready = select.select([engine, wake_read], [], [])[0]
        if wake_read in ready:
            wake_read.recv(4096)
            with suppress(ChildProcessError):
                while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                    say("exited", ended[0], os.waitstatus_to_exitcode(ended[1]))
        if engine not in ready:
            continue
        imports, descriptors = _request(engine)
        for entry in imports:
            say("importing", entry)
            if not preload_safely(entry):
                os._exit(0)
        generators = find_generators() if imports or generators is None else generators
        if not (pid := os.fork()):
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for each in engine, wake_read, wake_write:
                each.close()
            reseed(generators)
            return descriptors
        say("forked", pid)
        for number in descriptors:
            os.close(number)


def _leave() -> None:
    """It first reaps the children that are ending, as a container may have no init to do that."""
    signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
    signal.setitimer(signal.ITIMER_REAL, _REAPING_WAIT)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


def _request(engine: socket.socket) -> tuple[list[str], list[int]]:
    line, descriptors = b"", list[int]()
    while not line.endswith(b"\n"):
        data, more = b"", list[int]()
        with suppress(ConnectionError):  # The engine was killed with our messages unread.
            data, more, _, _ = socket.recv_fds(engine, 65_536, _DESCRIPTORS)
        if not data:
            _leave()
        line, descriptors = line + data, descriptors + more
    return json.loads(line), descriptors
