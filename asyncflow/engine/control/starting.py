"""From a request for a run to that run: a new one, or the one that already has its id."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from asyncflow.core.copying import isolate
from asyncflow.core.dates import to_utc
from asyncflow.core.errors import ArgumentError, InputError, RunConflict
from asyncflow.core.states import DagRunType
from asyncflow.core.values import Undecodable, record_fields, same_data
from asyncflow.engine.control.resources import checked_resources
from asyncflow.engine.control.storage import Condition, Storage
from asyncflow.engine.state.renewal import renewed
from asyncflow.engine.state.run import RunState
from asyncflow.graph.arguments import convert, positive_seconds
from asyncflow.graph.dag import DAG
from asyncflow.graph.inputs import as_plain_data, validated
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.run_info import RunInfo
from asyncflow.runtime.run_options import StartAt, label_pairs, start_time, tenant_name
from asyncflow.runtime.secrets import searchable_text
from asyncflow.runtime.secrets.registry import SecretGroup, registry

if TYPE_CHECKING:
    from asyncflow.core.events import AssetUpdate, Partition
    from asyncflow.graph.timetables import DagRunInfo, DataInterval

_RUN_ID = re.compile(r"[A-Za-z0-9_.~:+-]{1,250}")


class RunRequest(Struct):
    dag: DAG
    input: Any = None
    conf: Mapping[str, Any] | None = None
    run_id: str | None = None
    logical_date: datetime | str | None = None
    resources: Mapping[str, Any] | None = None
    timeout: timedelta | float | None = None
    data_interval: DataInterval | None = None
    may_be_refused: bool = True
    """False for a run that is part of work which the engine has already accepted."""
    run_type: DagRunType = DagRunType.MANUAL
    due: float | None = None
    updates: Sequence[AssetUpdate] = ()
    partition: Partition | None = None
    parent: int | None = None
    labels: Mapping[str, str] | None = None
    tenant: str | None = None
    start_at: StartAt | None = None
    parents_secrets: Collection[str] = ()

    def make_child_of(self, run: RunState) -> None:
        self.may_be_refused, self.parent, self.tenant = False, run.bus.key, run.info.tenant
        self.parents_secrets = [*run.info.secrets, *run.info.named_texts]

    @classmethod
    def for_date(cls, dag: DAG, run_type: DagRunType, run: DagRunInfo) -> RunRequest:
        return cls(
            dag,
            run_id=dag.calendar.run_id(run_type, run),
            logical_date=run.logical_date,
            data_interval=run.data_interval,
            may_be_refused=False,
            run_type=run_type,
            due=run.run_after.timestamp(),
            partition=dag.timetable.partition_at(run.run_after),
        )


async def start(storage: Storage, request: RunRequest) -> tuple[RunState, bool]:
    """The run, and whether it is new."""
    storage.shared.require_open()
    dag, run_id = request.dag, request.run_id
    if not isinstance(dag, DAG):
        hint = " A @dag function must be called." if callable(dag) else ""
        hint = " With a store, `enqueue` takes an id." if isinstance(dag, str) else hint
        raise ArgumentError(f"Only a DAG can be run, not {dag!r}.{hint}")
    if run_id is not None:
        _check_id(run_id)
    if storage.catalog.source:
        dag = request.dag = await storage.catalog.current(dag)
        if request.input is not None:  # Its sender may be of an earlier load.
            request.input = await storage.shared.io_threads.run(
                partial(renewed, request.input, dag)
            )
    if run_id and storage.store:  # Of several callers, the first decides what the run is.
        async with storage.lock(dag.dag_id, run_id, "start"):
            return await _join_or_create(storage, request)
    return await _join_or_create(storage, request)


async def start_new(storage: Storage, request: RunRequest) -> RunState:
    """As Airflow has it: a run with the same id or logical date is a conflict."""
    dag_id, date = request.dag.dag_id, _date_of(request)
    async with storage.lock(dag_id, str(date), "date") if date else nullcontext():
        if date and (
            other := await storage.read(
                partial(storage.history.run_id_at, dag_id, date.timestamp())
            )
        ):
            raise RunConflict(f"The run {other} of `{dag_id}` has that logical date.")
        run, is_new = await start(storage, request)
    if not is_new:
        raise RunConflict(f"The run {request.run_id} of `{dag_id}` exists.")
    return run


async def _join_or_create(storage: Storage, request: RunRequest) -> tuple[RunState, bool]:
    dag, run_id = request.dag, request.run_id
    while True:  # Another process may take the id, or prune its run, between two steps.
        if run_id and (known := await storage.read(partial(storage.history.info_of, dag, run_id))):
            await _require_same(storage, request, known)
            if run := await storage.join(dag, run_id, checked_resources(request.resources)):
                run.is_joined = True
                return run, False
            continue
        if request.may_be_refused and storage.shared.gate.is_full:
            storage.shared.gate.require_room(_tenant_of(request))
        if run := await create(storage, request):
            return run, True


async def enqueue(storage: Storage, request: RunRequest, *, is_by_id: bool) -> RunState:
    """A known id gives its run. Without the DAG, only its tenant is compared."""

    def new_info() -> RunInfo:
        if is_by_id:
            return unchecked_info(request, storage.shared.unique_time())
        return run_info_for(storage, request)

    await storage.compiler.prepare(request.dag)
    while True:
        info = await without_blocking(new_info, fallback=storage.shared.io_threads.run)
        if run := await storage.enqueue(info):
            return run
        if request.run_id and (run := await storage.find(info.dag_id, info.run_id)):
            asked = RunRequest(request.dag, tenant=request.tenant) if is_by_id else request
            await _require_same(storage, asked, run.info)
            return run


async def create(
    storage: Storage, request: RunRequest, condition: Condition | None = None
) -> RunState | None:
    """`None` if its id has been taken meanwhile, or if the `condition` does not hold."""
    dag, compiler = request.dag, storage.compiler
    if dag.max_active_runs:  # Older runs have the first claim on its room.
        await storage.resumed()
    if compiler.is_slow(dag):
        await compiler.prepare(dag)
    if request.input is None and request.conf is None:
        info = run_info_for(storage, request)
    else:
        in_thread = storage.shared.io_threads.run
        info = await without_blocking(run_info_for, storage, request, fallback=in_thread)
    storage.shared.require_open()
    if request.run_id and storage.history.get(dag.dag_id, request.run_id):
        return None
    program = compiler.program_for(dag, info.resources)
    storage.catalog.note_run(dag)
    return await storage.create(info, program, condition)


def _check_id(run_id: str) -> None:
    if not (isinstance(run_id, str) and _RUN_ID.fullmatch(run_id)):
        raise InputError(f"The run id {run_id!r} does not match {_RUN_ID.pattern}.")


def run_info_for(storage: Storage, request: RunRequest) -> RunInfo:
    dag, info = request.dag, _without_input(request, storage.shared.unique_time())
    if dag.params:
        dag.params.resolve(info.conf, dag)
    if dag.input_model or request.input is not None:
        info.input = input_of(request)
    if request.parents_secrets:  # It may have been given one under a name that tells nothing.
        given = searchable_text([info.conf, info.input])
        if held := frozenset(each for each in request.parents_secrets if each in given):
            registry.add(SecretGroup(None, held), info.named_secrets)
    if info.conf or info.input is not None:
        info.find_secrets()
    return info


def unchecked_info(request: RunRequest, created: float) -> RunInfo:
    """For a DAG of which only the id is known. Its engine may lack the input's class."""
    info = _without_input(request, created)
    info.input = as_plain_data(request.input)
    if request.input is not None:
        info.input_with_members = as_plain_data(request.input, keeps_members=True)
    return info


def _without_input(request: RunRequest, created: float) -> RunInfo:
    dag, conf = request.dag, {} if request.conf is None else _conf_of(request)
    if request.run_id is not None:
        _check_id(request.run_id)
    run_id = request.run_id or f"manual__{datetime.fromtimestamp(created, UTC).isoformat()}"
    date = None if request.logical_date is None else _date_of(request)
    info = RunInfo(dag, run_id, conf, created, date, request.data_interval)
    if request.tenant is not None:
        info.tenant = _tenant_of(request)
    if request.labels is not None:
        info.labels = convert("labels", request.labels, label_pairs)
    if request.start_at is not None:
        info.start_at = convert("start_at", request.start_at, partial(start_time, now=created))
    if request.resources is not None:
        info.resources = checked_resources(request.resources)
    if request.timeout is not None:
        info.deadline = (info.start_at or created) + convert(
            "timeout", request.timeout, positive_seconds
        )
    if request.run_type is not DagRunType.MANUAL:
        info.run_type, info.due, info.updates = request.run_type, request.due, request.updates
        info.partition = request.partition
    if request.parent:
        info.parent = request.parent
    return info


def _tenant_of(request: RunRequest) -> str:
    return "" if request.tenant is None else str(convert("tenant", request.tenant, tenant_name))


def _conf_of(request: RunRequest) -> dict[str, Any]:
    if request.conf is not None and not isinstance(request.conf, Mapping):
        raise ArgumentError(f"A run's conf is a dict, not {type(request.conf).__name__}.")
    return isolate(dict(request.conf)) if request.conf else {}


def _date_of(request: RunRequest) -> datetime | None:
    date = request.logical_date
    return None if date is None else convert("logical_date", date, _exact_date)


def _exact_date(given: datetime | str) -> datetime:
    """A run keeps it as a float, which far from today is coarser than a microsecond."""
    date = to_utc(given)
    if not (1 < date.year < 9999 and datetime.fromtimestamp(date.timestamp(), UTC) == date):
        raise ValueError("give a date in the years 2 to 9998, in whole seconds if it is far off.")
    return date


def input_of(request: RunRequest) -> Any:
    dag = request.dag
    if dag.input_model is None:
        raise InputError(f"The DAG `{dag.dag_id}` takes no input. Give it `input=Model`.")
    return validated(dag.input_model, {} if request.input is None else request.input)


async def _require_same(storage: Storage, request: RunRequest, known: RunInfo) -> None:
    in_thread = storage.shared.io_threads.run
    await without_blocking(_refuse_if_different, request, known, fallback=in_thread)


def _refuse_if_different(request: RunRequest, known: RunInfo) -> None:
    """What the request leaves out cannot differ, so an id alone always finds its run."""
    date = _date_of(request)
    if request.input is not None and not (
        type(known.input) is Undecodable or _is_same_input(request, known.input)
    ):
        what = "input"
    elif request.conf is not None and not same_data(_conf_of(request), known.conf):
        what = "conf"
    elif date and date != known.logical_date:
        what = "logical date"
    elif request.tenant is not None and request.tenant != known.tenant:
        what = "tenant"
    else:
        return
    raise RunConflict(
        f"The run {known.run_id} of `{known.dag_id}` exists, with a different {what}."
    )


def _is_same_input(request: RunRequest, known: Any) -> bool:
    """But for fields that the model makes anew each time, such as an id or the present time."""
    given, again = input_of(request), input_of(request)
    if isinstance(known, dict):  # It was enqueued by id, and no engine has taken it.
        with suppress(InputError):
            known = input_of(RunRequest(request.dag, known))
    for name in record_fields(given) or ():
        if not same_data(getattr(given, name), getattr(again, name)):
            object.__setattr__(given, name, getattr(known, name, None))
    return same_data(given, known)
