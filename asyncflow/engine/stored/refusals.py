"""What follows when the store refuses a write: only its owner fails, and the rest is committed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import StoreError, WriteRefused
from asyncflow.core.states import DagRunState
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.phases import EDITED, SUSPENDING
from asyncflow.engine.state.retraction import followers, reject, retract
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.tries import Try
from asyncflow.engine.stored.journal import Owner, Write
from asyncflow.engine.subscribers import logger
from asyncflow.store import writes
from asyncflow.store.events import number_before
from asyncflow.store.rows import storable
from asyncflow.store.writer import Work

if TYPE_CHECKING:
    from asyncflow.engine.stored.storage import DurableStorage

_LOST_LINE = "A part of this log could not be stored."
_THE_HOLD = "the hold"  # No task has such an id.
_KEPT_IN_A_RETRACTION = (
    writes.TRIES,
    writes.ITEMS,
    writes.LOGS,
    writes.INPUTS,
    writes.GRAPHS_OF_RUNS,
)


async def answer_for(storage: DurableStorage, refused: list[tuple[Work, WriteRefused]]) -> None:
    """The journal has the other writes, and commits nothing until this returns."""
    by_run: dict[int, dict[Owner, WriteRefused]] = defaultdict(dict)
    for write, error in refused:
        if isinstance(write, writes.Rows) and write.sql is writes.LOGS:
            *source, _, text = write.rows[0]
            if not text.startswith(_LOST_LINE):
                storage.journal.add_log((*source, "error", storable(f"{_LOST_LINE} {error}")))
        elif owner := _owner_of(write):
            by_run[owner.run][owner] = error
        else:
            logger.error("A write has been dropped. %s", error)
    for key, errors in by_run.items():
        run = storage.loaded(key)
        error = next(iter(errors.values()))
        if Owner(key, _THE_HOLD) in errors:
            if run:
                storage.shared.in_background(_hold_here(storage, run, error))
        elif run is None or not await run.perform(_fail_tries(storage, run, errors)):
            _hold(storage, key, run, error)


def _owner_of(write: Work) -> Owner | None:
    if isinstance(write, writes.Rows) and write.sql is not writes.CACHE:
        return Owner(*write.rows[0][: 4 if write.sql is writes.TRIES else 1])
    return write.owner if isinstance(write, Write) else None


def _try_of(run: RunState, owner: Owner) -> tuple[Instance, Try] | None:
    """`None` unless it is its instance's latest, and has not been refused before."""
    if owner.task_id not in run.graph:
        return None
    task = run.graph[owner.task_id]
    if owner.map_index >= len(task.mapped_items or ()):
        return None
    instance = task.at(owner.map_index)
    last = instance.last_try if instance.has_had_a_try else None
    is_it = last and last.number == owner.number and not isinstance(last.error, WriteRefused)
    return (instance, last) if last and is_it else None


def _fail_tries(
    storage: DurableStorage, run: RunState, errors: dict[Owner, WriteRefused]
) -> Generator[None, None, bool]:
    """False if that cannot mend it."""
    journal, key = storage.journal, run.bus.key
    tries = [_try_of(run, owner) for owner in errors]
    if not (all(tries) and run in storage.active) or run.ownership is EDITED:
        return False
    failed, undone = {}, dict[Instance, None]()
    for (instance, record), error in zip(filter(None, tries), errors.values(), strict=True):
        if reject(instance, record, error):
            failed[instance] = record
            undone |= dict.fromkeys((yield from followers(run, instance)))
    stale = {*errors, *(_owner(key, each) for each in undone if each.open_try)}
    _drop(storage, key, lambda sql, row: sql is writes.TRIES and row[:4] in stale)
    for instance, _ in filter(None, tries):
        journal.note(instance)
    if not failed:
        return True
    if run.stopper or run.phase is SUSPENDING or not run.shared.is_open:
        return False
    dropped = _drop(storage, key, lambda sql, _: sql not in _KEPT_IN_A_RETRACTION)
    batches = (number_before(row) for sql, row in dropped if sql is writes.EVENTS)
    stored = min(batches, default=run.bus.saved)
    run.keep_in(journal)
    yield from retract(run, failed, list(undone), stored)
    return True


def _owner(key: int, instance: Instance) -> Owner:
    return Owner(key, instance.node.task_id, instance.map_index, instance.try_number)


def _drop(
    storage: DurableStorage, key: int, is_stale: Callable[[str, tuple[Any, ...]], bool]
) -> list[tuple[str, tuple[Any, ...]]]:
    """Take some of a run's rows out of the next commit, and return them."""
    dropped = []

    def without(write: Work) -> Work:
        if not isinstance(write, writes.Rows):
            return write
        kept = []
        for row in write.rows:
            if row[0] == key and is_stale(write.sql, row):
                dropped.append((write.sql, row))
            else:
                kept.append(row)
        return writes.Rows(write.sql, kept)

    storage.journal.gather()
    storage.journal.pending[:] = map(without, storage.journal.pending)
    return dropped


def _hold(storage: DurableStorage, key: int, run: RunState | None, error: WriteRefused) -> None:
    """All of it that is not on disk is dropped, as by a crash."""
    journal, reason = storage.journal, storable(str(error).rstrip("."))
    logger.error("The run %s is held. %s", run.info.run_id if run else key, error)
    if run:
        storage.owned.abandon(run)
    _drop(storage, key, lambda sql, _: sql is not writes.LOGS)
    journal.pending[:] = [
        write
        for write in journal.pending
        if not (isinstance(write, Write) and write.owner and write.owner.run == key)
    ]
    held = {"state": DagRunState.HELD, "reason": reason, "ended": None, "owed": None}
    journal.write(lambda db: writes.update_run(db, key, owner=None, **held), Owner(key, _THE_HOLD))
    journal.committed().add_done_callback(lambda _: journal.on_change())


async def _hold_here(storage: DurableStorage, run: RunState, error: WriteRefused) -> None:
    """Not even its hold can be stored. The next engine finds it as after a crash."""
    names = run.info.dag_id, run.info.run_id
    # The store says that it is running, which no look, begun or to come, may bring back.
    async with storage.lock(*names):
        with suppress(StoreError):
            if row := await storage.read(partial(storage.store.find_run, *names)):
                storage.tracking[run].stamp = row.stamp
        storage.unfollow(run)
        run.hold(str(error).rstrip("."))
        run.settle()
