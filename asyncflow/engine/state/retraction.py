"""Failing the tries whose records a store has refused.

A try's end is published before it is stored. But no code acts on an end until it is on disk, so
whatever followed from one that the store refuses can still be taken back.
"""

from __future__ import annotations

from collections.abc import Generator, Mapping

from asyncflow.core.errors import WriteRefused
from asyncflow.core.states import FAILED, SKIPPED, SUCCESS
from asyncflow.engine.state.clearing import clear
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.selection import related
from asyncflow.engine.state.tries import Try


def reject(instance: Instance, record: Try, error: WriteRefused) -> bool:
    """Drop what its latest try holds. Returns whether its end must be retracted."""
    instance.interrupt(error)
    record.error, record.reason = error, str(error)
    record.forget_xcoms()
    record.rendered = record.sources = record.label = record.returned = record.wait = None
    record.skips = ()
    instance.save()
    return record.state in (SUCCESS, SKIPPED)


def followers(run: RunState, ended: Instance) -> Generator[None, None, list[Instance]]:
    """Those below it that have moved since its end, and whose code has not begun."""
    assert ended.event
    index, found = ended.map_index if ended.map_index >= 0 else None, []
    for each in related(run.graph, ended.node.task_id, index, down=True, up=False):
        has_begun = (
            each.has_had_a_try and each.last_try and each.last_try.started < ended.event.time
        )
        if each.event and each.event.number > ended.event.number and not has_begun:
            found.append(each)
        yield
    return found


def retract(
    run: RunState, failed: Mapping[Instance, Try], undone: list[Instance], stored: int
) -> Generator[None, None, None]:
    """`stored` is the number of the run's last event that is on disk."""
    since = {(each.node.task_id, each.map_index): stored for each in undone}
    for each, record in failed.items():
        since[each.node.task_id, each.map_index] = each.event.number - 1 if each.event else stored
        record.state = FAILED
    run.bus.take_back(stored, since | {(None, -1): stored})
    run.call_off_end()
    for each in run.graph.owed.keys() & failed.keys():
        each.note_callbacks(None)
    for each in undone:
        each.take_back_try()
        yield
    marks = {each: (FAILED, record.reason) for each, record in failed.items()}
    yield from clear(run, run.info.dag, run.info.input, run.graph.program, set(undone), marks)
    for each in failed:
        heir = run.graph[each.node.task_id].at(each.map_index)
        heir.owe_callbacks()
        run.on_failure(heir)
        yield
