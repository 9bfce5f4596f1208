"""The life of a worker: take an order, carry it out, and put the process back as it was."""

from __future__ import annotations

import atexit
import copy
import logging
import os
import pickle
import signal
import sys
import threading
from contextlib import suppress
from contextvars import Context
from functools import partial
from queue import SimpleQueue
from typing import Any

from msgspec import structs

from asyncflow.core.errors import AirflowTaskTerminated, AirflowTaskTimeout, AsyncflowError
from asyncflow.executors.link import Frame, Kind
from asyncflow.executors.local import (
    overrides,
    perform_blocking,
    perform_on_loop,
    report_callbacks,
    run_callbacks,
    run_callbacks_blocking,
    task_callbacks,
)
from asyncflow.executors.messages import Callback, Segment
from asyncflow.executors.processes import STOP_WAIT
from asyncflow.executors.wire import loads, loads_each
from asyncflow.graph.arguments import as_list
from asyncflow.operators.sensors import BaseSensorOperator
from asyncflow.runtime import capture
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.context import context_variables
from asyncflow.runtime.environment import Setting, variables_now
from asyncflow.runtime.orphans import MARK_VARIABLE
from asyncflow.runtime.secrets.registry import SecretGroup, registry
from asyncflow.runtime.variables import mask_environment
from asyncflow.runtime.vault import serve_threads
from asyncflow.runtime.waiting import Pause
from asyncflow.worker.backend import RemoteBackend
from asyncflow.worker.calls import Caller
from asyncflow.worker.children import ADDRESS_VARIABLE, serve_children
from asyncflow.worker.dags import DagCache
from asyncflow.worker.endings import ending_of
from asyncflow.worker.link import EngineLink
from asyncflow.worker.loop import SideLoop
from asyncflow.worker.output import flush, redirect
from asyncflow.worker.project_state import ProjectState
from asyncflow.worker.threads import share_with_threads

_INTERRUPT = signal.SIGUSR2


class Life:
    """A worker's main loop. An isolated one is killed after one segment and its callbacks."""

    def __init__(self, descriptors: list[int], *, is_isolated: bool) -> None:
        link, *pipes = descriptors
        self._orders: SimpleQueue[Frame | None] = SimpleQueue()
        self._is_isolated, self._last_ahead = is_isolated, next(reversed(sys.modules))
        self._setting: Setting | None = None
        os.umask(umask := os.umask(0))
        self._umask = umask
        self._dags, self._loop = DagCache(is_isolated), SideLoop()
        self._caller: Caller | None = None
        self._backend: RemoteBackend | None = None
        self._stayed: RemoteBackend | None = None
        """That of the try whose callbacks this process waits for."""
        self._before: tuple[int, dict[bytes, bytes]] | None = None
        self._cause: BaseException | None = None
        self._stopping: threading.Thread | None = None
        self._link = EngineLink(link, redirect(*pipes), self._on_order)

    def serve(self) -> None:
        logging.getLogger().addHandler(logging.NullHandler())  # Records go to the try's log.
        capture.install()
        registry.on_added = self._report_secrets
        self._streams = sys.stdout, sys.stderr
        signal.signal(_INTERRUPT, self._raise_cause)
        self._link.start()
        context = Context()
        while order := self._orders.get():
            if order.kind == Kind.SETTING:
                self._settle(*pickle.loads(order.data))
            else:
                context = context if self._stayed else Context()
                context.run(self._carry_out, order)
                if not self._is_isolated:
                    self._put_back()

    def _settle(self, setting: Setting, address: str) -> None:
        if self._setting is None:
            serve_children(address, self._call)
        variables = setting.variables | {ADDRESS_VARIABLE.encode(): os.fsencode(address)}
        kept = [] if self._is_isolated else sys.path
        path = list(dict.fromkeys([*setting.import_path, *kept]))
        self._setting = Setting(variables, setting.folder, path)
        self._setting.restore()

    def _call(self, path: str, *args: Any) -> Any:
        if self._caller is None:
            raise AsyncflowError("Its try is over.")
        return self._caller.call(path, *args)

    def _report_secrets(self, group: SecretGroup) -> None:
        with suppress(AsyncflowError, AirflowTaskTerminated, AirflowTaskTimeout):
            self._call("remote.add_secrets", [group])

    def _put_back(self) -> None:
        assert self._setting
        structs.replace(self._setting, import_path=list(sys.path)).restore()
        sys.stdout, sys.stderr = self._streams
        os.umask(self._umask)

    def _carry_out(self, order: Frame) -> None:
        stayed, error = self._stayed, None
        self._caller = caller = stayed.caller if stayed else Caller(self._link)
        caller.is_over = False
        try:
            if order.kind == Kind.PREPARE:
                mask_environment()
                name, payload = loads(order.data)
                self._dags.prepare(name, caller, payload)
            elif stayed:
                self._go_on(stayed, order)
            else:
                segment = Segment(*loads(order.data[order.number :]))
                self._perform(caller, segment, order.data[: order.number].decode())
        except BaseException as raised:
            error = raised
        if self._link.is_inherited:  # A forked process has come back from the task's code.
            flush()
            os._exit(0)
        backend, self._backend = self._backend, None
        is_spent = self._is_spent()
        if self._stopping:
            self._stopping.join()
        ending = b""
        if backend or error is not None:
            ending = self._ending(caller, None if stayed else backend, error)
        if self._is_isolated and backend and not (self._cause or self._stayed):
            _run_exit_handlers()
        flush()
        caller.end(ending, is_spent)

    def _ending(
        self, caller: Caller, backend: RemoteBackend | None, error: BaseException | None
    ) -> bytes:
        carried, stays = None, False
        if backend:
            if not backend.is_callback:
                report_callbacks(backend.spec, backend)  # type: ignore[arg-type]
            if backend.reports_back or isinstance(error, Pause):
                carried = backend.carry()
            if stays := backend.stay_after(error):
                self._stayed = backend
        if error is None and not (carried or stays):
            return b""
        return caller.wire.dumps(ending_of(caller.wire, error, carried)._replace(stays=stays))

    def _go_on(self, backend: RemoteBackend, order: Frame) -> None:
        """As in Airflow, a callback has the very operator, context and error of its try."""
        self._backend = backend
        if self._cause:
            raise self._cause
        if order.kind == Kind.EXIT:
            self._stayed = None
            return
        segment = Segment(*loads(order.data[order.number :]))
        assert segment.callback and segment.carried
        for name, value in loads_each(segment.carried.context).items():
            backend.context.setdefault(name, value)
        _call_back(segment.callback, backend)

    def _is_spent(self) -> bool:
        """Whether an import may have set variables, which it would not redo for the next try."""
        before, self._before = self._before, None
        return before is not None and before[0] != len(sys.modules) and before[1] != variables_now()

    def _perform(self, caller: Caller, segment: Segment, mark: str) -> None:
        for group in segment.other_secrets:
            registry.add(group, None, notify=False)
        if logging.root.level != segment.log_level:
            logging.root.setLevel(segment.log_level)
        loaded = self._dags.get(segment.dag, caller)
        caller.wire, spec = loaded.wire, loaded.spec(segment)
        backend: Any = RemoteBackend(
            caller, self._loop, segment, mark, spec, loaded.run(segment, caller)
        )
        backend.is_alone = self._is_isolated
        if texts := segment.run_secrets:
            registry.add(SecretGroup(None, texts), backend.run.named_secrets, notify=False)
        share_with_threads(backend)
        serve_threads(self, backend.vault)
        os.environ[MARK_VARIABLE] = mark
        if self._is_isolated or backend.run.dag.dialect.is_airflow:
            os.environ.update(context_variables(spec.task, backend.context))
        state = segment.carried.project_state if segment.carried else b""
        pokes = issubclass(spec.task.operator_class, BaseSensorOperator) and not segment.callback
        if pokes or segment.reports_back:
            loaded.wire.note_sentinels()
        if self._is_isolated and (state or pokes or segment.reports_back):
            backend.project_state = ProjectState(spec.task, loaded.wire, state, self._last_ahead)
        if segment.resumes and not segment.callback:
            backend.spec = spec.changed(bare=None)
            spec = backend.spec = spec.resumed(*segment.resumes, backend.task)
        if not segment.begins:
            spec = backend.spec = spec.changed(begins=False)
        self._before = len(sys.modules), dict(variables_now())
        if segment.callback:
            spec = backend.spec = spec.changed(on_loop=False)
        self._backend = backend
        if self._cause:
            raise self._cause
        if self._is_isolated and overrides(spec.task, "on_kill"):
            self._stop_on_sigterm()
        if segment.callback:
            _call_back(segment.callback, backend)
        elif not spec.on_loop:
            perform_blocking(spec, backend)
        elif self._is_isolated:
            self._loop.run_here(perform_on_loop(spec, backend))
        else:
            self._loop.run(perform_on_loop(spec, backend))

    def _on_order(self, order: Frame | None) -> None:
        if order and order.kind != Kind.STOP:
            if self._stayed:  # What stopped its try is not meant for the callbacks.
                self._cause = self._stayed.caller.interruption = None
            return self._orders.put(order)
        if order is None:
            self._orders.put(None)
            self._link.give_up_on_replies(AirflowTaskTerminated("the engine is gone"))
            last_resort = threading.Timer(2 * STOP_WAIT, os.killpg, (0, signal.SIGKILL))
            last_resort.daemon = True
            last_resort.start()
        is_gone = not (order and order.data)
        return self._interrupt(
            AirflowTaskTerminated("the engine is gone") if is_gone else loads(order.data)  # type: ignore[union-attr]
        )

    def _interrupt(self, cause: BaseException) -> None:
        if self._cause is None:
            self._cause = cause
            if backend := self._backend:
                backend.caller.interruption = cause
                stopping = threading.Thread(target=self._stop, args=(backend,), daemon=True)
                stopping.start()
                self._stopping = stopping

    def _stop_on_sigterm(self) -> None:
        """As in Airflow. A child that the try forks must still die of it."""
        cause = AirflowTaskTerminated("its process got SIGTERM")
        signal.signal(signal.SIGTERM, lambda *_: self._interrupt(cause))
        os.register_at_fork(after_in_child=partial(signal.signal, signal.SIGTERM, signal.SIG_DFL))

    def _stop(self, backend: RemoteBackend) -> None:
        """`on_kill` may use the engine, though the try's own code may not."""
        task: Any = backend.operator
        with suppress(Exception):  # Now, as it may be killed before it has stopped.
            if not backend.is_callback:
                report_callbacks(backend.spec, backend)  # type: ignore[arg-type]
            if backend.reports_back:
                backend.caller.tell("remote.keep", backend.carry())
        if task and overrides(task, "on_kill") and not backend.is_callback:
            twin: Any = copy.copy(backend)
            twin.caller = Caller(self._link)
            twin.caller.wire, twin.caller.is_on_kill = backend.caller.wire, True
            vars(twin).pop("other_runs", None)
            current_try.set(twin)
            self._loop.run(run_callbacks(task.on_kill))
        if not backend.spec.on_loop:
            signal.pthread_kill(threading.main_thread().ident or 0, _INTERRUPT)
        self._loop.cancel_all()

    def _raise_cause(self, *_: object) -> None:
        if self._cause and self._backend:
            raise self._cause


def _run_exit_handlers() -> None:
    """That of `multiprocessing` would wait for any child that the try has left running."""
    if util := sys.modules.get("multiprocessing.util"):
        atexit.unregister(util._exit_function)
    atexit._run_exitfuncs()
    if util:
        for child in sys.modules["multiprocessing"].active_children():
            child.kill()
        util._exit_function()


def _call_back(callback: Callback, backend: RemoteBackend) -> None:
    if callback.is_dags:
        callbacks = as_list(getattr(backend.run.dag, callback.attribute))
    else:
        with suppress(Exception):  # Its try has failed to build it too.
            backend.task
        task = backend.operator or backend.spec.task
        callbacks = task_callbacks(task, callback.attribute, backend.context)
    run_callbacks_blocking(callbacks[callback.position :][:1], backend.context)
