"""One task, run alone."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING

from asyncflow.core.rules import FAILURE
from asyncflow.core.states import FAILED, SKIPPED, DagRunState
from asyncflow.engine.flow import Flow
from asyncflow.engine.mapping import Fan
from asyncflow.engine.operations import task_named
from asyncflow.engine.reasons import why

if TYPE_CHECKING:
    from asyncflow.engine.host import Host
    from asyncflow.engine.program import Program
    from asyncflow.runtime.run_info import RunInfo


class Rehearsal(Flow):
    """Its other instances are borrowed for their XComs. They hear nothing, and never start."""

    updates_assets = False

    def __init__(
        self,
        host: Host,
        info: RunInfo,
        program: Program,
        task_id: str,
        map_index: int | None,
        like: Flow | None,
    ) -> None:
        super().__init__(host, info, program)
        self._map_index = map_index
        self._target = target = task_named(self, task_id)
        target.step = target.step.changed(retries=0, looks_back=False)
        target.node = node = copy(target.node)
        node.downstream, node.links = [], ()
        node.waits_for = node.waits_for_pairs = target.waiting_for = 0
        self.unfinished = 1
        for position, other in enumerate(self.instances):
            name = other.node.task_id
            if other is not target:
                other.is_detached = True
                if like and name in like.plan.positions:
                    self.instances[position] = like.instance_of(name)

    def judge_openers(self) -> None:
        target = self._target
        if not isinstance(target, Fan):
            target.pick_up()
            return
        target.pairs = 0
        if refusal := target.expand(alone=True):
            self.bus.publish(target, FAILED, refusal[1])
        elif self._map_index is not None:
            for member in target.each(all=True):
                if member.map_index != self._map_index:
                    member.end_if_waiting("another index was asked for", SKIPPED)
        self.end_if_done()

    def on_failure(self, instance: object) -> None:
        """There is nothing else to stop."""

    def apply_skips(self, by: object) -> None:
        """Nor to skip."""

    def _conclude(self) -> None:
        size = len(self._target.mapped_items or ())
        if self._target.bits() & FAILURE:
            self.publish(DagRunState.FAILED, why(self._target))
        elif self._map_index is not None and self._map_index not in range(size):
            self.publish(DagRunState.FAILED, f"it has no map index {self._map_index}")
        else:
            self.publish(DagRunState.SUCCESS)
