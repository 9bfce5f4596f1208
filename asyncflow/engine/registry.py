"""The runs that an engine knows: all that are active, and a bounded history of ended ones."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow


class Registry:
    def __init__(self, history: int) -> None:
        self.active: dict[Flow, None] = {}
        self._history = history
        self._ended: deque[Flow] = deque()
        self._by_dag: dict[str, dict[str, Flow]] = {}

    def add(self, flow: Flow) -> None:
        self.active[flow] = None
        self._by_dag.setdefault(flow.info.dag_id, {})[flow.info.run_id] = flow

    def retire(self, flow: Flow) -> None:
        del self.active[flow]
        self._ended.append(flow)
        if len(self._ended) > self._history:
            info = self._ended.popleft().info
            del self._by_dag[info.dag_id][info.run_id]
            if not self._by_dag[info.dag_id]:
                del self._by_dag[info.dag_id]

    def get(self, dag_id: str, run_id: str) -> Flow | None:
        runs = self._by_dag.get(dag_id)
        return runs.get(run_id) if runs else None

    def of(self, dag_id: str) -> list[Flow]:
        return list(self._by_dag.get(dag_id, {}).values())

    def before(self, dag_id: str, logical_time: float) -> list[Flow]:
        """A DAG's runs with an earlier logical date, the latest first."""
        earlier = [flow for flow in self.of(dag_id) if flow.info.logical_time < logical_time]
        return sorted(earlier, key=lambda flow: flow.info.logical_time, reverse=True)
