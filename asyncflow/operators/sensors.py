"""Sensors: tasks that wait for something. Between pokes they hold no thread or slot."""

from __future__ import annotations

import glob
import os
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from itertools import count
from typing import Any

from asyncflow.core.backoff import backed_off
from asyncflow.core.errors import (
    AirflowFailException,
    AirflowNotFoundException,
    AirflowSensorTimeout,
    AirflowSkipException,
    ArgumentError,
    AsyncflowError,
    TaskDeferralTimeout,
)
from asyncflow.core.wording import describe
from asyncflow.graph.arguments import convert, duration, optional, seconds
from asyncflow.graph.source import is_overridden
from asyncflow.operators.base import BaseAsyncOperator, by_dialect, is_nearer
from asyncflow.operators.bash import RunsBash
from asyncflow.operators.python import CallsFunction
from asyncflow.runtime.backend import current_try
from asyncflow.runtime.calls import (
    block_on,
    call,
    call_blocking,
    is_async,
    to_thread,
    without_blocking,
)
from asyncflow.runtime.connections import Connection
from asyncflow.runtime.context import Context
from asyncflow.runtime.secrets import mask
from asyncflow.runtime.waiting import (
    AirflowRescheduleException,
    BaseTrigger,
    PokeAgain,
    TriggerEvent,
    current_clock,
    idle_for,
)


class PokeReturnValue:
    """What a poke returns if the sensor is to have a result."""

    def __init__(self, is_done: bool, xcom_value: Any = None) -> None:
        self.is_done = is_done
        self.xcom_value = xcom_value

    def __bool__(self) -> bool:
        return bool(self.is_done)


def _result_of(found: Any) -> Any:
    return found.xcom_value if isinstance(found, PokeReturnValue) else None


async def _wait_in_place(seconds: float) -> None:
    """Sleep, and lend out the thread or worker, which the awaited task may need."""
    backend = current_try.get()
    async with backend.standing_aside(wholly=False) if backend else nullcontext():
        await idle_for(seconds)


class BaseSensorOperator(BaseAsyncOperator):
    """Subclass it and write `poke`, as `def` or `async def`.

    In the mode "poke" all of a try's pokes share one copy of the operator. In "reschedule" each
    gets a new one and no earlier XComs, and the `timeout` counts from the first try.
    """

    ui_color = "#e6f1f2"
    valid_modes = ["poke", "reschedule"]
    _called_at: float | None = None

    def __init__(
        self,
        *,
        poke_interval: timedelta | float = 60,
        timeout: timedelta | float | None = None,
        mode: str = "poke",
        soft_fail: bool = False,
        silent_fail: bool = False,
        never_fail: bool = False,
        exponential_backoff: bool = False,
        max_wait: timedelta | float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if mode not in self.valid_modes:
            raise ArgumentError(f'A sensor\'s mode is "poke" or "reschedule", not {mode!r}.')
        if soft_fail and never_fail:
            raise ArgumentError("A sensor takes soft_fail or never_fail, not both.")
        self.poke_interval: float = convert("poke_interval", poke_interval, seconds)
        self.timeout: float = convert(
            "timeout", self.dag_dialect.sensor_timeout if timeout is None else timeout, seconds
        )
        self.mode = mode
        self.soft_fail = soft_fail
        self.silent_fail = silent_fail
        self.never_fail = never_fail
        self.exponential_backoff = exponential_backoff
        self.max_wait: timedelta | None = convert("max_wait", max_wait, optional(duration))

    def poke(self, context: Context) -> Any:
        """Return whether the wait is over, or a `PokeReturnValue`."""
        raise NotImplementedError(f"{self.task_type} must define `poke(self, context)`.")

    async def apoke(self, context: Context) -> Any:
        return await self.poke(context)

    @classmethod
    def is_repeatable(cls) -> bool:
        return True

    @property
    def is_async(self) -> bool:
        return is_async(self.poke)

    @property
    def reschedule(self) -> bool:
        return self.mode == "reschedule"

    def execute(self, context: Context) -> Any:
        for pokes in self._count_pokes():
            found = None
            with self._sorting_errors():
                found = call_blocking(self.poke, context)
            if found:
                return _result_of(found)
            seconds = self._pause_or_wait(pokes, context)
            if backend := current_try.get():
                backend.on_loop(_wait_in_place(seconds))  # Unlike `sleep`, a stop ends this.
            else:
                time.sleep(seconds)
        return None

    async def aexecute(self, context: Context) -> Any:
        for pokes in self._count_pokes():
            found = None
            with self._sorting_errors():
                found = await (self.apoke(context) if self.is_async else call(self.poke, context))
            if found:
                return _result_of(found)
            await _wait_in_place(self._pause_or_wait(pokes, context))
        return None

    def _may_pause(self) -> bool:
        """A pause unwinds its caller, and `execute` is then called anew."""
        if self.reschedule or not self.dag_dialect.sensors_execute_once:
            return self.owns_try()
        # Providers override it to choose between poking and deferring, which is safe to repeat.
        is_providers = getattr(self.execute, "__module__", "").startswith("airflow.providers.")
        return self.owns_try() and (is_providers or not is_overridden(self, "execute"))

    def _count_pokes(self) -> Iterator[int]:
        if self._may_pause() and (backend := current_try.get()):
            return count(backend.pauses + 1)
        self._called_at = current_clock().elapsed()
        return count(1)

    def _seconds_waited(self, across_tries: bool) -> float:
        """Seconds since its try began or, inside another task, since it was called."""
        if self._called_at is not None:
            return current_clock().elapsed() - self._called_at
        backend = current_try.get()
        return backend.waited(across_tries) if backend else 0

    @contextmanager
    def _sorting_errors(self) -> Iterator[None]:
        try:
            yield
        except AirflowSkipException:
            raise
        except Exception as error:
            is_final = isinstance(error, AirflowFailException)
            if self.silent_fail and not is_final:
                self.log.error("The poke raised %s", describe(error))
            elif self.never_fail or (self.soft_fail and is_final):
                raise AirflowSkipException(describe(error)) from error
            else:
                raise

    def _pause_or_wait(self, pokes: int, context: Context) -> float:
        """Pauses its own try if it can. Otherwise it gives the seconds to wait in place."""
        seconds = self._next_wait(pokes, self._seconds_waited(self.reschedule), context)
        backend = current_try.get()
        if not (backend and self._may_pause() and (self.reschedule or backend.can_pause())):
            return seconds
        if self.reschedule:
            pause: PokeAgain = AirflowRescheduleException.after(seconds)
        else:
            pause = PokeAgain(seconds, afresh=False)
        pause.reason = self._waiting_reason() or pause.reason
        pause.is_portable = self._is_only_a_timer()
        raise pause

    def _waiting_reason(self) -> str | None:
        return None

    def _is_only_a_timer(self) -> bool:
        return False

    def _next_wait(self, pokes: int, waited: float, context: Context) -> float:
        """The last poke is at the timeout."""
        if waited >= self.timeout:
            raise self._timed_out()
        return min(self.interval_after(pokes, context), self.timeout - waited + 1e-6)

    def _timed_out(self) -> AsyncflowError:
        failure = AirflowSkipException if self.soft_fail else AirflowSensorTimeout
        return failure(f"the sensor timed out after {self.timeout:g} s")

    def interval_after(self, pokes: int, context: Context) -> float:
        if not self.exponential_backoff:
            return self.poke_interval
        longest = self.max_wait.total_seconds() if self.max_wait else self.timeout
        seed = f"{context.get('run_id')}/{self.task_id}"
        return backed_off(self.poke_interval / 2, 2, pokes, longest, seed)

    def resume_execution(
        self, next_method: str, next_kwargs: Mapping[str, Any], context: Context
    ) -> Any:
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except AsyncflowError as error:
            if self.soft_fail or self.never_fail:
                raise AirflowSkipException(str(error)) from error
            if isinstance(error, TaskDeferralTimeout):
                raise AirflowSensorTimeout(str(error)) from None
            raise


class BuiltInSensor(BaseSensorOperator):
    """Takes Airflow's switches for deferring, which change nothing: every wait frees its slots."""

    end_from_trigger = False

    def __init__(
        self,
        *,
        deferrable: bool = False,
        start_from_trigger: bool = False,
        end_from_trigger: bool = False,
        trigger_kwargs: object = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.deferrable = deferrable
        if end_from_trigger:
            self.end_from_trigger = end_from_trigger


class PythonSensor(CallsFunction, BaseSensorOperator):
    """Waits until `python_callable` returns something true."""

    _has_list_of_args = True

    @property
    def is_async(self) -> bool:
        return is_async(self.poke) or (
            self._signature.is_async and is_nearer(self, "apoke", than="poke")
        )

    def poke(self, context: Context) -> Any:
        return call_blocking(self.python_callable, *self.op_args, **self.determine_kwargs(context))

    async def apoke(self, context: Context) -> Any:
        if is_async(self.poke):
            return await self.poke(context)
        kwargs = await without_blocking(self.determine_kwargs, context)
        return await self.python_callable(*self.op_args, **kwargs)


class BashSensor(RunsBash, BaseSensorOperator):
    """Waits until a command exits with 0. With `retry_exit_code`, any other code is a failure."""

    template_fields: Sequence[str] = ("bash_command", "env")

    def __init__(
        self,
        *,
        bash_command: str,
        env: Mapping[str, Any] | None = None,
        output_encoding: str = "utf-8",
        retry_exit_code: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.bash_command = bash_command
        self.env = env
        self.output_encoding = output_encoding
        self.retry_exit_code = retry_exit_code

    @property
    def is_async(self) -> bool:
        return is_nearer(self, "apoke", than="poke")

    def poke(self, context: Context) -> Any:
        return block_on(self.apoke(context))

    async def apoke(self, context: Context) -> bool:
        code, _ = await self.run_command(context)
        if code and self.retry_exit_code not in (None, code):
            raise AirflowFailException(f"The command exited with code {code}.")
        return not code


class FileSensor(BuiltInSensor):
    """Waits for a file that matches a glob, or for such a folder to hold a file."""

    template_fields: Sequence[str] = by_dialect(("filepath", "fs_conn_id"))
    ui_color = "#91818a"

    def __init__(
        self,
        *,
        filepath: str | os.PathLike[str],
        fs_conn_id: str = "fs_default",
        recursive: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.filepath = filepath
        self.fs_conn_id = fs_conn_id
        self.recursive = recursive

    @property
    def path(self) -> str:
        return os.path.join(base_path_of(self.fs_conn_id), self.filepath)

    def poke(self, context: Context) -> bool:
        return _has_file(self.path, self.recursive)

    def _waiting_reason(self) -> str:
        return f"waiting for {mask(self.path)}"


def base_path_of(conn_id: str) -> str:
    """The `path` in the Connection's extra. `fs_default` need not exist."""
    try:
        return str(Connection.get(conn_id).extra_dejson.get("path", ""))
    except AirflowNotFoundException:
        if conn_id != "fs_default":
            raise
        return ""


class FileTrigger(BaseTrigger):
    """Fires with True once a file matches a glob, or such a folder holds a file."""

    def __init__(
        self, filepath: str, recursive: bool = False, poke_interval: float = 5.0, **kwargs: Any
    ) -> None:
        self.filepath = filepath
        self.recursive = recursive
        self.poke_interval = poke_interval

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return f"{__name__}.{type(self).__name__}", {
            k: v for k, v in vars(self).items() if k != "task_instance"
        }

    async def run(self) -> AsyncIterator[TriggerEvent]:
        while not await to_thread(lambda: _has_file(os.fspath(self.filepath), self.recursive)):
            await idle_for(self.poke_interval)
        yield TriggerEvent(True)


class FileDeleteTrigger(FileTrigger):
    """Deletes the file as it fires, so that an asset's watcher fires once for each."""

    def __init__(self, filepath: str, poke_interval: float = 5.0, **kwargs: Any) -> None:
        super().__init__(filepath, poke_interval=poke_interval)

    async def run(self) -> AsyncIterator[TriggerEvent]:
        while not os.path.isfile(self.filepath):
            await idle_for(self.poke_interval)
        os.remove(self.filepath)
        yield TriggerEvent(True)


class DirectoryFileDeleteTrigger(FileDeleteTrigger):
    """The same, but its event says which file it was."""

    def __init__(self, *, directory: str, filename: str, poke_interval: float = 5.0) -> None:
        super().__init__(os.path.join(directory, filename), poke_interval)
        self.directory, self.filename = directory, filename

    def serialize(self) -> tuple[str, dict[str, Any]]:
        path, known = super().serialize()
        return path, {name: known[name] for name in ("directory", "filename", "poke_interval")}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        async for _ in super().run():
            yield TriggerEvent({"filepath": self.filepath})


def _has_file(pattern: str, recursive: bool) -> bool:
    matches = glob.iglob(pattern, recursive=recursive)
    return any(
        os.path.isfile(path) or any(files for *_, files in os.walk(path)) for path in matches
    )
