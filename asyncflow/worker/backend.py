"""A worker's side of `Backend`."""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Mapping,
    Sequence,
)
from collections.abc import Set as AbstractSet
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from enum import Enum
from functools import cached_property, partial
from typing import Any, TypeVar

from asyncflow.core.errors import (
    AirflowFailException,
    AirflowSkipException,
    AsyncflowError,
    TryFinished,
    UnserializableValue,
)
from asyncflow.core.states import SUCCESS
from asyncflow.core.values import is_plain
from asyncflow.executors.attributes import Attributes
from asyncflow.executors.local import ENDS, TaskSpec, render_for_show
from asyncflow.executors.messages import Carried, Segment
from asyncflow.executors.wire import loads_each
from asyncflow.graph.dag import DAG
from asyncflow.graph.group import TaskGroup
from asyncflow.graph.outputs import Items
from asyncflow.graph.task import Task, has_methods_of
from asyncflow.runtime.context import Context
from asyncflow.runtime.log import STREAMS
from asyncflow.runtime.progress import as_json_data
from asyncflow.runtime.project_files import is_of_a_library
from asyncflow.runtime.rendering import shown_values
from asyncflow.runtime.run_info import RunInfo
from asyncflow.runtime.secrets.registry import SecretGroup, registry
from asyncflow.runtime.waiting import Clock, Pause
from asyncflow.worker.awaited import AwaitedCalls
from asyncflow.worker.calls import Caller, Proxy, RemoteRuns, RemoteVault
from asyncflow.worker.loop import SideLoop
from asyncflow.worker.project_state import ProjectState

T = TypeVar("T")
_FORWARDED = frozenset(
    {"waited", "summary", "summaries", "run_state", "previous_success", "xcom_push", "xcom_pull"}
    | {"add_outlets", "use_timeout", "outcomes", "result_of", "signal_sent", "asset_updates"}
    | {"task_shelf", "asset_shelf"}
)
_OF_ONE_COPY = frozenset({"_try_context", "_verbatim", "_is_definition", "_stands_for", "_copy_of"})
_NONE = object()


def _may_change(value: object) -> bool:
    """An object of the project's is shared with the DAG's task, so nothing shows its changes."""
    module = sys.modules.get(type(value).__module__)
    is_data = not (callable(value) or isinstance(value, Enum | DAG | TaskGroup | Task))
    return is_data and bool(module and vars(module).get("__file__") and not is_of_a_library(module))


class RemoteBackend:
    clock = Clock()
    guardian = None
    project_state: ProjectState | None = None
    is_alone = False
    """No other try uses its process."""
    _uncopied: Collection[str] = ()
    _names: AbstractSet[str] = frozenset()
    """Of the attributes that its operator began with."""

    def __init__(
        self,
        caller: Caller,
        loop: SideLoop,
        segment: Segment,
        mark: str,
        spec: TaskSpec,
        run: RunInfo,
    ) -> None:
        self.caller, self._loop = caller, loop
        self._carried, self.is_callback = segment.carried, bool(segment.callback)
        self.spec = spec
        self.run = run
        self.task_id, self.map_index = segment.task_id, segment.map_index
        self.number, self.forgiven, self.pauses = segment.number, segment.forgiven, segment.pauses
        self.is_stored, self.keeps_rendered = segment.is_stored, segment.keeps_rendered
        self.process_mark, self.streams = mark, segment.streams
        self.reports_back, self._may_stay = segment.reports_back, segment.may_stay
        self._calls = AwaitedCalls(caller, loop)
        self.context = Context(self)  # type: ignore[arg-type]
        if segment.carried:
            self.context.update(loads_each(segment.carried.context))

    def __getattr__(self, name: str) -> Any:
        if name not in _FORWARDED:
            raise AttributeError(name)
        return Proxy(self.caller.call, name)

    @property
    def operator(self) -> Task | None:
        """Its copy of the operator, if it has needed one."""
        return vars(self).get("_task")

    @property
    def task(self) -> Task:
        if self.operator is None:
            if self.spec.task.is_mapped:  # For whatever asks while its operator is being built.
                self._task = Task.copy_for_try(self.spec.task, self.context)
            self._task = self.spec.task.copy_for_try(self.context)
            if self.is_alone and not self.spec.task.is_mapped:
                self._share_data()
            self._names = set(vars(self._task))
            if self._carried and self._carried.attributes:
                self._carried.attributes.give_to(self._task)
            elif self.is_callback or (self.spec.bare and not self._carried):
                render_for_show(self.spec, self._task, self.context)
        return self._task

    def _share_data(self) -> None:
        """As in Airflow, an attribute is then the very list or dict that the file has given."""
        own, given = vars(self._task), vars(self.spec.task)
        self._uncopied = [n for n, v in given.items() if own[n] is not v and self._is_data(n)]
        own.update({name: given[name] for name in self._uncopied})

    def _is_data(self, name: str) -> bool:
        value = vars(self._task)[name]
        return is_plain(type(value)) and not has_methods_of(self._task, value)

    def _changed_attributes(self) -> dict[str, Any]:
        task, shared = self.operator, vars(self.spec.task)
        return {
            name: value
            for name, value in (vars(task) if task else {}).items()
            if name not in _OF_ONE_COPY
            and not has_methods_of(task, value)
            and (
                name in self._uncopied or value is not shared.get(name, _NONE) or _may_change(value)
            )
        }

    def can_pause(self) -> bool:
        changed = self._changed_attributes()
        lost = changed.keys() - self.caller.wire.dumps_each(changed).keys()
        # A cached property makes its value again.
        if not all(hasattr(getattr(type(self.task), name, None), "__get__") for name in lost):
            return False
        return not (self.project_state and self.project_state.would_lose_an_iterator())

    def carry(self) -> Carried:
        wire = self.caller.wire
        state = self.project_state.changes() if self.project_state else b""
        changed = self._changed_attributes()
        deleted = self._names - vars(self._task).keys() if self._names else ()
        attributes = Attributes.of(wire, changed, deleted) if changed or deleted else None
        return Carried(attributes, wire.dumps_each(self.context.additions()), state)

    def stay_after(self, error: BaseException | None) -> bool:
        """If callbacks may follow that end, it becomes their backend."""
        cause = self.caller.interruption
        kinds = [ENDS[SUCCESS]] if error is None and not cause else ENDS.values()
        task = self.operator or self.spec.task
        if self.is_callback or not self._may_stay or isinstance(error, Pause):
            return self.is_callback and self._may_stay
        if not any(getattr(task, kind) for kind in kinds):
            return False
        self.is_callback, self.spec = True, self.spec.changed(on_loop=False)
        is_failure = not isinstance(error, AirflowSkipException | TryFinished | None)
        if is_failure and (not cause or type(error) is type(cause)):
            self.context["exception"] = error
        return True

    @cached_property
    def other_runs(self) -> RemoteRuns:
        return RemoteRuns(self.caller)

    @property
    def vault(self) -> RemoteVault:
        return RemoteVault(self.caller.call)

    def refuse_if_stopped(self) -> None:
        if self.caller.interruption:
            raise self.caller.interruption

    def use_callbacks(self, names: dict[str, list[str]]) -> None:
        self.reports_back = True
        self.caller.tell("use_callbacks", names)

    def keep_rendered(self, values: Mapping[str, Any], sources: object = None) -> None:
        self.caller.tell("keep_rendered", shown_values(values, self.run.secrets))

    @cached_property
    def _items(self) -> Sequence[Any] | None:
        task, call = self.spec.task, self.caller.call
        expansion = task.mapped_group.expansion if task.mapped_group else task._expansion
        if expansion and expansion.calls_function:  # Those are the user's code, so they run here.
            if isinstance(sizes := call("remote.mapped_sources"), int):
                items = expansion.growing_items(lambda at, _: call("remote.source_item", 0, at))
                items.length = sizes
                return items
            lists = (
                Items(size, partial(call, "remote.source_item", n)) for n, size in enumerate(sizes)
            )
            return expansion.items(lambda _: next(lists))
        found = call("remote.mapped_item")  # The list may be huge: only its length and one item.
        return found and Items(found[0], lambda _: found[1])

    def mapped_items(self) -> Sequence[Any] | None:
        return self._items

    def identity(self) -> tuple[str, int | str]:
        if self.map_index < 0:
            return self.run.first_id(self.task_id), -1
        return self.caller.call("identity")  # type: ignore[no-any-return]

    def own_item(self) -> Any:
        return (self._items or ())[self.map_index]

    def skip(self, task_ids: Iterable[str], reason: str) -> None:
        self.caller.call("skip", list(task_ids), reason)

    def resource(self, name: str) -> Any:
        try:
            return self.caller.call("resource", name)
        except UnserializableValue as error:
            raise AirflowFailException(
                f'The resource `{name}` needs a task with executor="local". {error}'
            ) from None

    def name_secrets(self, texts: frozenset[str]) -> None:
        registry.add(SecretGroup(None, texts), self.run.named_secrets)

    def emit(self, data: Any) -> None:
        self.caller.call("emit", None if data is None else as_json_data(data, self.run.secrets))

    async def receive_signal(self, *, is_last_call: bool) -> Any:
        return await self.caller.acall("receive_signal", is_last_call=is_last_call)

    async def put_item(self, item: Any) -> None:
        await self.caller.acall("put_item", item)

    @property
    def can_call(self) -> bool:
        return self.spec.on_loop and self._loop.is_current

    async def call(self, factory: Any, args: Any, kwargs: dict[str, Any], key: Any) -> Any:
        return await self._calls.make("call", factory, args, kwargs, key)

    async def sleep(self, seconds: float) -> None:
        await self._calls.make("sleep", seconds)

    async def receive(self, name: str, model: type | None, timeout: float | None) -> Any:
        return await self._calls.make("receive", name, model, timeout)

    def write_log(self, level: str, text: str) -> bool:
        if self.caller.is_forked:  # A forked child can reach the log only by the pipes.
            data = (text if level in STREAMS else f"{text}\n").encode(errors="backslashreplace")
            with suppress(OSError):
                os.write(1 if level == "stdout" else 2, data)
            return True
        return self.caller.tell("write_log", level, str(text))

    @asynccontextmanager
    async def standing_aside(self, *, wholly: bool) -> AsyncIterator[None]:
        await self.caller.acall("remote.stand_aside", wholly)
        yield
        await self.caller.acall("remote.come_back")

    async def in_thread(self, function: Callable[[], T], *, internal: bool = False) -> T:
        outcome: Future[tuple[Any, BaseException | None]] = Future()

        def work() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result((function(), None))
                except BaseException as error:
                    outcome.set_result((None, error))

        threading.Thread(target=copy_context().run, args=(work,), daemon=True).start()
        value, error = await asyncio.wrap_future(outcome)
        if error is not None:
            raise error
        return value  # type: ignore[no-any-return]

    off_loop = in_thread

    def clean_up_later(self, function: Callable[[], object]) -> None:
        with suppress(OSError):
            function()

    def on_loop(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if self._loop.is_current:
            coroutine.close()
            raise AsyncflowError("This call would block the loop. Await `aexecute` in its place.")
        return self._loop.run(coroutine)
