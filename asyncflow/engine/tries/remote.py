"""A try whose code runs in a worker. The worker's calls to `Backend` are made on the try here."""

from __future__ import annotations

import asyncio
import codecs
import inspect
import logging
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from asyncflow.core.blocking import WouldBlock, WouldWait, may_block, quickly
from asyncflow.core.errors import (
    AirflowSkipException,
    AirflowTaskTerminated,
    AirflowTaskTimeout,
    AsyncflowError,
    StoredError,
    TryFinished,
    UnserializableValue,
    WorkerDied,
)
from asyncflow.core.wording import describe, listing
from asyncflow.engine.capacity import slots
from asyncflow.engine.program import ISOLATED
from asyncflow.engine.tries.shipment import Shipment, is_as_loaded
from asyncflow.executors.link import Frame, Kind, Worker
from asyncflow.executors.messages import Callback, Carried, DagPayload, Ending, Segment
from asyncflow.executors.processes import STOP_WAIT
from asyncflow.executors.wire import Wire, loads, loads_each, shared
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.log import STREAMS
from asyncflow.runtime.secrets.registry import SecretGroup, registry
from asyncflow.runtime.tracebacks import FORMATTED

if TYPE_CHECKING:
    from asyncflow.engine.tries.backend import LocalBackend
    from asyncflow.engine.tries.own_timeouts import OwnTimeouts
    from asyncflow.graph.dag import DAG
    from asyncflow.graph.task import Task
    from asyncflow.runtime.run_info import RunInfo

_NOTICEABLE_WAIT = 1.0
_MOST_LOST = 5
_LONGEST_WAIT = 300.0
"""For a worker to load a DAG, or to run its exit handlers."""
_LAST_WORDS = 4000
_LARGE_CALL = 200_000
_told: WeakKeyDictionary[Worker, frozenset[SecretGroup]] = WeakKeyDictionary()

_OF_BACKEND = """asset_updates emit identity keep_rendered outcomes previous_success put_item
    receive_signal resource result_of run_state signal_sent skip summaries summary waited
    write_log xcom_pull xcom_push
    task_shelf.get task_shelf.names task_shelf.put asset_shelf.get asset_shelf.names asset_shelf.put
    vault.delete_variable vault.get_connection vault.get_variable vault.set_variable
    other_runs.cancel other_runs.dags other_runs.find other_runs.run_again other_runs.run_id_at
    other_runs.states other_runs.summaries other_runs.wait other_runs.watch
    other_runs.is_paused add_outlets use_callbacks use_timeout"""
_OF_REMOTE = """add_secrets await_call come_back dag give_up gone keep mapped_item mapped_sources
    note_idle note_timeout payload run source_item stand_aside start"""
_CALLS = {
    **{name: attrgetter(name) for name in _OF_BACKEND.split()},
    **{f"remote.{name}": attrgetter(name) for name in _OF_REMOTE.split()},
}
"""All that a worker may call, by the name that it sends."""


class Remote:
    """The engine's side of a try, or of a callback, that a worker makes."""

    def __init__(self, attempt: LocalBackend, executor: str) -> None:
        self._attempt, self._executor = attempt, executor
        program = attempt.instance.graph.program
        program.shipment = program.shipment or Shipment(attempt.instance.graph.info.dag, program)
        self._shipment: Shipment = program.shipment
        self._wire = self._shipment.wire
        self._worker: Worker | None = None
        self._problem: BaseException | None = None
        self._answering: set[asyncio.Task[Any]] = set()
        self._at_work: Worker | None = None
        self._awaiting: dict[int, asyncio.Task[Any] | None] = {}
        self._idle_with: set[int] | None = None
        self._asides: list[AsyncExitStack] = []
        self._decoders: dict[int, codecs.IncrementalDecoder] = {}
        self._is_calling_back = False
        self.stays = False
        """Its process has ended a try or a callback, and waits for more callbacks."""
        self._may_stay = executor == ISOLATED and is_as_loaded(attempt.run.dag)
        self._place: slots.Claim = ()
        """That process's, for as long as it stays."""

    async def hire(self) -> None:
        """Before a segment begins, so that a queue or a slow import costs it no time and no try."""
        attempt = self._attempt
        engine, name = attempt.shared, self._wire.name
        notice = engine.loop.call_later(_NOTICEABLE_WAIT, self._say_it_waits)
        try:
            for _ in range(_MOST_LOST):
                weight = attempt.instance.node.weight
                worker = await engine.executors.hire(
                    engine.threads, self._executor, attempt.step, weight
                )
                self._worker = worker
                if worker and name not in worker.dags:
                    with suppress(_OutOfReach):  # Nothing has started, so another will do.
                        async with asyncio.timeout(_LONGEST_WAIT):
                            await self._converse(await self._preparation())
                        worker.dags.difference_update(self.gone(worker.dags))
                        worker.dags.add(name)
                if self._worker:
                    return
            raise AsyncflowError(f"{_MOST_LOST} Dask workers were lost before it could start.")
        except TimeoutError:
            self._problem = AsyncflowError(
                f"Its worker was still loading after {_LONGEST_WAIT:g} s."
            )
        except Exception as error:
            is_ours = isinstance(error, AsyncflowError)
            self._problem = error if is_ours else AsyncflowError(f"It got no worker: {error}")
        finally:
            notice.cancel()

    async def _preparation(self) -> Frame:
        """A new process is sure to need the DAG. Any other asks for it, if it does."""
        payload = await without_blocking(self.payload) if self._executor == ISOLATED else None
        return Frame(Kind.PREPARE, 0, Wire().dumps((self._wire.name, payload)))

    def _say_it_waits(self) -> None:
        step = self._attempt.step
        needs = listing(step.dask_resources, 10)
        kind = "Dask worker" if step.executor == "dask" else "worker process"
        if self._attempt.record.ended is None:  # Or else this is for a callback.
            self._attempt.instance.say_it_waits(f"waiting for a {kind}{needs and f' with {needs}'}")

    @property
    def awaits_only_calls(self) -> bool:
        """What the worker has said of that holds until a call begins or ends."""
        return self._idle_with == self._awaiting.keys()

    def free_its_worker(self) -> None:
        if self._at_work:
            self._at_work.stand_aside()

    def release(self) -> None:
        """Its worker, unless that stays."""
        if not (self._worker and self.stays):
            self.let_go()

    def let_go(self) -> None:
        worker, place = self._worker, self._place
        self._worker, self._place, self.stays = None, (), False
        if worker:
            worker.release()
        slots.release(place)

    def serve(self, backend: LocalBackend) -> None:
        """The callbacks of its stopped try. A process that has yet to stop cannot stay now."""
        self._may_stay = self.stays
        if self.stays:
            self._attempt, backend.remote = backend, self

    async def dismiss(self) -> None:
        """A process that has stayed runs its exit handlers, and ends as its try would have."""
        record = self._attempt.record
        was_stopped = record.interruption or isinstance(record.error, AirflowTaskTerminated)
        try:
            if self.stays:
                with suppress(WorkerDied, TimeoutError):
                    async with asyncio.timeout(STOP_WAIT if was_stopped else _LONGEST_WAIT):
                        await self._converse(self._order(Kind.EXIT))
                if record.error is not None or was_stopped:
                    await self._kill()
        finally:
            self.let_go()

    async def _kill(self) -> None:
        """So that nothing which a failed try has started overlaps its retry."""
        if worker := self._worker:
            self._worker = None
            await worker.kill()

    def _order(self, kind: Kind, data: bytes = b"") -> Frame:
        mark = self._attempt.process_mark.encode()
        return Frame(kind, len(mark), mark + data)

    async def perform(self, callback: Callback | None = None) -> None:
        attempt, self._is_calling_back = self._attempt, bool(callback)
        try:
            if problem := self._problem:
                self._problem = None
                raise problem
            segment = self._wire.dumps(tuple(self._segment(callback)))
            await self._converse(self._order(Kind.PERFORM, segment))
        except _OutOfReach:
            attempt.count_as_interrupted()
            raise WorkerDied("interrupted, as its Dask worker was lost") from None
        except Exception as error:
            has_failed = not isinstance(error, AirflowSkipException | TryFinished)
            if has_failed and self._executor == ISOLATED and not self.stays:
                await self._kill()
            raise
        finally:
            self.release()

    def _segment(self, callback: Callback | None) -> Segment:
        attempt = self._attempt
        step, run = attempt.step, attempt.run
        task = step.task
        return Segment(
            self._wire.name,
            (run.run_id, run.created),
            run if self._executor == ISOLATED else None,
            task.task_id,
            attempt.map_index,
            attempt.number,
            attempt.forgiven,
            attempt.pauses,
            step.feeds_mapping,
            step.begins,
            step.resumes,
            self._for_callback() if callback else attempt.carried,
            not callback and bool(step.calls_back or step.has_afterwork or task.retry_policy),
            self._may_stay,
            attempt.is_stored,
            attempt.keeps_rendered,
            logging.getLogger().level,
            frozenset(run.named_secrets.texts),
            self._untold_secrets(),
            step.streams,
            step.factory and self._wire.dumps(step.factory if callback else step.factory.bare()),
            callback,
        )

    def _for_callback(self) -> Carried:
        carried, given = self._attempt.carried, self._attempt.context.additions()
        if self.stays:  # It has all the rest.
            carried, given = None, {name: given[name] for name in given.keys() & {"exception"}}
        context = self._wire.dumps_each(given)
        if "exception" in given and "exception" not in context:
            context["exception"] = self._wire.dumps(StoredError(describe(given["exception"])))
        return (carried or Carried(None, {}, b""))._replace(context=context)

    def _untold_secrets(self) -> list[SecretGroup]:
        assert self._worker
        lasting, told = registry.lasting(), _told.get(self._worker, frozenset())
        _told[self._worker] = lasting
        return [] if lasting is told else [*lasting - told]

    async def _converse(self, request: Frame) -> None:
        """If this is cancelled, the worker and its commands are gone first, unless it stays."""
        worker, self._worker = self._worker, None  # Nobody may release it meanwhile.
        assert worker
        worker.send(request)
        self._at_work = worker
        try:
            data = await self._serve(worker, keeps_output=request.kind != Kind.PREPARE)
        except BaseException as error:
            try:
                if isinstance(error, asyncio.CancelledError) and request.kind == Kind.PERFORM:
                    await self._ask_to_stop(worker)
            finally:
                if not self._worker:
                    await worker.kill()
            raise
        finally:
            for task in self._answering:
                task.cancel()
        self._worker = worker
        if data:
            self._take(self._loads(data))

    async def _ask_to_stop(self, worker: Worker) -> None:
        cause = self._attempt.record.interruption or AirflowTaskTerminated("it was cancelled")
        worker.send(Frame(Kind.STOP, 0, self._wire.dumps(type(cause)(*cause.args))))
        with suppress(Exception):
            async with asyncio.timeout(STOP_WAIT):
                data = await self._serve(worker, keeps_output=True)
            self.keep((ending := self._loads(data)).carried)
            if ending.stays and self._may_stay and not self._is_calling_back:
                self._worker = worker
                self._keep_place()

    async def _serve(self, worker: Worker, *, keeps_output: bool) -> bytes:
        """What a file prints as it loads, the engine has shown already."""
        unkept = b""
        while frame := await worker.receive():
            if frame.kind == Kind.ENDED:
                return frame.data
            if frame.kind == Kind.DIED:
                said = unkept.decode(errors="replace").strip()
                raise WorkerDied(f"Its worker process {frame.data.decode()}.\n{said}".strip())
            if frame.kind != Kind.OUTPUT:
                self._answer(worker, frame)
            elif keeps_output:
                self._write_output(frame)
            else:
                unkept = (unkept + frame.data)[-_LAST_WORDS:]
        raise _OutOfReach

    def _write_output(self, frame: Frame) -> None:
        if frame.number not in self._decoders:
            self._decoders[frame.number] = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        text = self._decoders[frame.number].decode(frame.data)
        self._attempt.write_log(STREAMS[frame.number - 1], text)

    def _answer(self, worker: Worker, frame: Frame) -> None:
        def reply(kind: Kind, value: Any) -> None:
            if frame.number:
                try:
                    worker.send(Frame(kind, frame.number, self._wire.dumps(value)))
                except UnserializableValue as error:
                    reply(
                        Kind.RAISE, AsyncflowError(describe(value)) if kind is Kind.RAISE else error
                    )

        async def reply_later(result: Any) -> None:
            try:
                while inspect.isawaitable(result):
                    result = await result
                reply(Kind.REPLY, result)
            except (Exception, AirflowTaskTimeout, AirflowTaskTerminated) as error:
                reply(Kind.RAISE, error)

        def answer() -> Any:
            if len(frame.data) > _LARGE_CALL:
                may_block()
            name, args, kwargs, is_on_kill = self._loads(frame.data)
            backend = self._attempt.for_callbacks() if is_on_kill else self._attempt
            return _CALLS[name](self if name.startswith("remote.") else backend)(*args, **kwargs)

        try:
            result = quickly(answer) if frame.number else answer()  # Log lines keep their order.
        except WouldWait:
            result = self._attempt.in_thread(answer, internal=True)
        except WouldBlock:
            result = self._attempt.off_loop(answer)
        except BaseException as error:
            return reply(Kind.RAISE, error)
        if not inspect.iscoroutine(result):
            return reply(Kind.REPLY, result)
        self._answering.add(task := self._attempt.shared.in_background(reply_later(result)))
        task.add_done_callback(lambda _: result.close())  # In case it never began.
        return task.add_done_callback(self._answering.discard)

    def keep(self, carried: Carried | None) -> None:
        if carried:
            self._attempt.carried = carried
            self._attempt.context.update(loads_each(carried.context, self._wire.environment))

    def _take(self, ending: Ending) -> None:
        self.keep(ending.carried)
        if ending.stays:
            self._keep_place()
        if ending.stand_in:
            error = ending.stand_in
            with suppress(UnserializableValue):
                error = self._loads(ending.error) if ending.error else error
            vars(error)[FORMATTED] = ending.traceback
            raise error

    def _keep_place(self) -> None:
        claim, self.stays = self._attempt.claim, True
        self._place = tuple(each for each in claim if each[0].is_place)
        self._attempt.claim = tuple(each for each in claim if not each[0].is_place)

    def fill_in(self, task: Task) -> bool:
        """With the attributes that the worker's copy of it had as it ended, if any came back."""
        attributes = (carried := self._attempt.carried) and carried.attributes
        if attributes:
            attributes.give_to(task, self._wire.environment)
        return bool(attributes)

    def _loads(self, data: bytes) -> Any:
        return loads(data, self._wire.environment)

    # The worker calls what follows, where `Backend`'s own form would not travel well.

    def payload(self, is_outdated: bool = False, problem: str = "") -> DagPayload:
        if problem:
            self._shipment.give_up_own_tasks(problem)
        return self._shipment.payload(is_outdated)

    def gone(self, dags: Iterable[str]) -> list[str]:
        return [name for name in dags if name not in shared]

    def run(self) -> RunInfo:
        return self._attempt.run

    def mapped_item(self) -> tuple[int, Any] | None:
        items = self._attempt.mapped_items()
        return None if items is None else (len(items), items[self._attempt.map_index])

    def mapped_sources(self) -> list[int] | int:
        """The lengths of the lists that its items are made from, or else that of its feed."""
        items: Any = self._attempt.mapped_items()
        return len(items) if self._attempt.instance.node.feed else [*map(len, items.sources)]

    def source_item(self, position: int, index: int) -> Any:
        items: Any = self._attempt.mapped_items()
        return items.sources[position][index]

    def add_secrets(self, groups: list[SecretGroup]) -> None:
        for group in groups:
            if group.source is None:
                self._attempt.name_secrets(group.texts)
            else:
                registry.add(group, None)

    async def dag(self, dag_id: str) -> DAG:
        find = partial(self._attempt.other_runs.dag, dag_id)
        return await self._attempt.in_thread(find, internal=True)

    async def start(self, dag_id: str, options: Mapping[str, Any]) -> RunInfo:
        return await self._attempt.other_runs.start(await self.dag(dag_id), **options)

    async def stand_aside(self, wholly: bool) -> None:
        self.free_its_worker()
        self._asides.append(aside := AsyncExitStack())
        await aside.enter_async_context(self._attempt.standing_aside(wholly=wholly))

    async def await_call(self, number: int, is_aside: bool, method: str, *args: Any) -> Any:
        if method not in ("call", "sleep", "receive"):
            raise AsyncflowError(f"A task cannot await `{method}`.")
        self._awaiting[number] = asyncio.current_task()
        if timeouts := self._own_timeouts() if is_aside else None:
            timeouts.note_call()
        try:
            return await getattr(self._attempt, method)(*args)
        finally:
            del self._awaiting[number]
            if timeouts:
                timeouts.note_end()

    def _own_timeouts(self) -> OwnTimeouts | None:
        """A callback has none."""
        return getattr(self._attempt, "own_timeouts", None)

    def note_timeout(self) -> None:
        if timeouts := self._own_timeouts():
            timeouts.note_timeout()

    def note_idle(self, calls: set[int]) -> None:
        self._idle_with = calls

    async def give_up(self, number: int) -> None:
        if task := self._awaiting.get(number):
            task.cancel()

    async def come_back(self) -> None:
        await self._asides.pop().aclose()


class _OutOfReach(Exception):
    """The worker's machine has gone, through no fault of the try's."""
