"""Leaving a stored run as it stands, so that the store holds what a crash would have left."""

from __future__ import annotations

from typing import TYPE_CHECKING

from asyncflow.core.states import DagRunState

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.instance import Instance


def suspend(flow: Flow, *, interrupt: bool = False) -> None:
    """For an engine that closes. Without `interrupt`, running tries may finish first."""
    flow.is_suspended = True
    flow.pacer.close()
    if flow.bus.journal:
        flow.bus.journal.gather()
    flow.host.gate.withdraw(flow)
    if flow.admission:
        flow.admission.cancel()
    for instance in flow.everyone():
        instance.suspend(interrupt)
    flow.end_if_done()


def suspend_paused(instance: Instance) -> None:
    """One whose try has paused since its run was suspended."""
    if journal := instance.flow.bus.journal:
        journal.gather()
    instance.suspend(interrupt=False)


def abandon(flow: Flow) -> None:
    """For an engine that may have been taken for dead. Only the store can say how it stands."""
    flow.is_ending = True
    suspend(flow, interrupt=True)
    for instance in flow.everyone():
        instance.detach()
        instance.let_go()
    flow.stand_down()
    if ending := flow.ending:
        flow.ending = None
        ending.cancel()
    if journal := flow.bus.journal:
        journal.note_release(flow)
        journal.gather()
    flow.bus.journal, flow.version, flow.info.ended = None, -1, None
    flow.bus.catch_up([], DagRunState.RUNNING, "")
    flow.ended.clear()
    if flow in flow.host.runs.active:
        flow.host.runs.retire(flow)
        flow.host.retirements.notify(flow.info.dag_id)
