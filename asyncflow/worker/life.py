"""The life of a worker: take an order, carry it out, and put the process back as it was."""

from __future__ import annotations

import copy
import fcntl
import logging
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from contextvars import Context
from queue import SimpleQueue
from typing import Any

from asyncflow.core.errors import AirflowTaskTerminated
from asyncflow.executors.link import Frame, Kind
from asyncflow.executors.local import overrides, perform_blocking, perform_on_loop, run_callbacks
from asyncflow.executors.messages import Segment, Setting
from asyncflow.executors.processes import STOP_WAIT
from asyncflow.executors.wire import loads
from asyncflow.runtime import capture
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.secrets.registry import registry
from asyncflow.runtime.variables import mask_environment
from asyncflow.runtime.vault import serve_threads
from asyncflow.runtime.waiting import Pause
from asyncflow.worker.backend import RemoteBackend
from asyncflow.worker.calls import Caller
from asyncflow.worker.dags import Library
from asyncflow.worker.endings import ending_of
from asyncflow.worker.line import Line
from asyncflow.worker.loop import SideLoop

_INTERRUPT = signal.SIGUSR2


class Life:
    def __init__(self, link: int, lifeline: int) -> None:
        self._orders: SimpleQueue[Frame | None] = SimpleQueue()
        self._lifeline = lifeline
        os.set_inheritable(lifeline, False)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        self._die_with_parent(True)
        self._setting: Setting | None = None
        os.umask(umask := os.umask(0))
        self._umask = umask
        self._library, self._loop = Library(), SideLoop()
        self._backend: RemoteBackend | None = None
        self._before: tuple[int, dict[bytes, bytes]] | None = None
        self._cause: BaseException | None = None
        self._stopping: threading.Thread | None = None
        self._line = Line(link, self._on_order)

    def _die_with_parent(self, at_once: bool) -> None:
        """When the pipe closes the system sends SIGIO, which ends even code that holds the GIL."""
        fcntl.fcntl(self._lifeline, fcntl.F_SETFL, os.O_ASYNC if at_once else 0)

    def serve(self) -> None:
        logging.getLogger().addHandler(logging.NullHandler())  # Records go to the try's log.
        capture.install()
        registry.news = deque()
        self._streams = sys.stdout, sys.stderr
        signal.signal(_INTERRUPT, self._raise_cause)
        self._line.start()
        while order := self._orders.get():
            if order.kind == Kind.SETTING:
                self._setting = setting = pickle.loads(order.data)
                sys.path[:] = dict.fromkeys([*setting.import_path, *sys.path])
                self._put_back()
                mask_environment()
            else:
                Context().run(self._carry_out, order)
                self._put_back()

    def _put_back(self) -> None:
        setting = self._setting
        assert setting
        now = os.environ._data  # type: ignore[attr-defined]
        if now != setting.environment:
            for name in now.keys() - setting.environment.keys():
                del os.environb[name]
            os.environb.update(setting.environment)
            time.tzset()
        sys.stdout, sys.stderr = self._streams
        os.umask(self._umask)
        with suppress(OSError):
            os.chdir(setting.folder)

    def _carry_out(self, order: Frame) -> None:
        caller, error, reports_back = Caller(self._line), None, False
        try:
            if order.kind == Kind.PREPARE:
                self._library.get(order.data.decode(), caller)
            else:
                segment: Segment = loads(order.data[order.number :])
                reports_back = segment.reports_back
                self._perform(caller, segment, order.data[: order.number].decode())
        except BaseException as raised:
            error = raised
        if self._line.is_inherited:  # A forked process has come back from the task's code.
            os._exit(0)
        backend, self._backend = self._backend, None
        is_spent = self._is_spent()
        if self._stopping:
            self._stopping.join()
        carries = backend and (reports_back or isinstance(error, Pause))
        carried = backend.carry() if backend and carries else None
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        is_plain = error is None and carried is None
        ending = b"" if is_plain else caller.wire.dumps(ending_of(caller.wire, error, carried))
        caller.end(ending, is_spent)

    def _is_spent(self) -> bool:
        """A module that sets the environment as it is imported would not do so for the next try."""
        before, self._before = self._before, None
        now = os.environ._data  # type: ignore[attr-defined]
        return before is not None and before[0] != len(sys.modules) and before[1] != now

    def _perform(self, caller: Caller, segment: Segment, mark: str) -> None:
        for lesson in segment.secrets[1:]:
            registry.learn(lesson, None, is_news=False)
        if logging.root.level != segment.log_level:
            logging.root.setLevel(segment.log_level)
        loaded = self._library.get(segment.dag, caller)
        caller.wire, recipe = loaded.wire, loaded.recipe(segment)
        backend: Any = RemoteBackend(
            caller, self._loop, segment, mark, recipe, loaded.run(segment, caller)
        )
        registry.learn(segment.secrets[0], backend.run.named_secrets, is_news=False)
        current_try.set(backend)
        serve_threads(self, backend.vault)
        if segment.resumes:
            backend.recipe = recipe.changed(bare=None)
            recipe = backend.recipe = recipe.resumed(*segment.resumes, backend.task)
        if not segment.begins:
            recipe = backend.recipe = recipe.changed(begins=False)
        # A command has a session of its own, which only a worker that lives can end.
        runs_command = recipe.task.operator_class.uses_subprocess
        self._before = len(sys.modules), dict(os.environ._data)  # type: ignore[attr-defined]
        self._backend = backend
        try:
            if self._cause:
                raise self._cause
            if runs_command:
                self._die_with_parent(False)
            if recipe.on_loop:
                self._loop.run(perform_on_loop(recipe, backend))
            else:
                perform_blocking(recipe, backend)
        finally:
            if runs_command and not self._cause:
                self._die_with_parent(True)

    def _on_order(self, order: Frame | None) -> None:
        if order and order.kind != Kind.STOP:
            return self._orders.put(order)
        if order is None:
            self._orders.put(None)
            self._line.give_up_on_replies(AirflowTaskTerminated("the engine is gone"))
            last_resort = threading.Timer(2 * STOP_WAIT, os.killpg, (0, signal.SIGKILL))
            last_resort.daemon = True
            last_resort.start()
        if self._cause is None:
            has_cause = order and order.data
            self._cause = (
                loads(order.data) if has_cause else AirflowTaskTerminated("the engine is gone")  # type: ignore[union-attr]
            )
            if backend := self._backend:
                backend.caller.interruption = self._cause
                stopping = threading.Thread(target=self._stop, args=(backend,), daemon=True)
                stopping.start()
                self._stopping = stopping
        return None

    def _stop(self, backend: RemoteBackend) -> None:
        """`on_kill` may use the engine, though the try's own code may not."""
        task: Any = backend.operator
        if task and overrides(task, "on_kill"):
            twin: Any = copy.copy(backend)
            twin.caller = Caller(self._line)
            twin.caller.wire, twin.caller.is_on_kill = backend.caller.wire, True
            vars(twin).pop("other_runs", None)
            current_try.set(twin)
            self._loop.run(run_callbacks(task.on_kill))
        if not backend.recipe.on_loop:
            signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT)
        self._loop.cancel_all()

    def _raise_cause(self, *_: object) -> None:
        if self._cause and self._backend:
            raise self._cause
