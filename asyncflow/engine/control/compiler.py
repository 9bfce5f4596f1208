"""From a DAG to the program that this engine runs for it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from typing import Any

from asyncflow.core.blocking import WouldBlock, quickly
from asyncflow.engine.control.resources import require_resources
from asyncflow.engine.program import CALLED, Callee, Program, Step
from asyncflow.engine.state.graph import InstanceGraph
from asyncflow.engine.state.shared import Shared
from asyncflow.graph.dag import DAG
from asyncflow.graph.plan import Node
from asyncflow.operators.decorators import TaskFactory

Rewrite = Callable[[DAG, Program], Program]
_LARGE = 300


class Compiler:
    def __init__(self, shared: Shared, rewrite: Rewrite | None, is_stored: bool) -> None:
        self._shared, self._rewrite, self._is_stored = shared, rewrite, is_stored
        self._default = shared.executors.default
        self._under_way: dict[DAG, asyncio.Task[None]] = {}

    def is_slow(self, dag: DAG) -> bool:
        """It has many tasks, or large constants that a store must describe."""
        if Program.is_ready(dag, self._default):
            return False
        if len(dag.task_dict) > _LARGE:
            return True
        try:
            quickly(self._describe, dag)
        except WouldBlock:
            return True
        return False

    async def prepare(self, dag: DAG) -> None:
        """A large one compiles in a thread, as that takes some microseconds a task."""
        if not self.is_slow(dag):
            return
        if (task := self._under_way.get(dag)) is None:
            shared = self._shared
            task = shared.in_background(shared.threads.run(partial(self._compile, dag)))
            task.add_done_callback(lambda _: self._under_way.pop(dag).cancelled() or _.exception())
            self._under_way[dag] = task
        await asyncio.shield(task)
        self._shared.require_open()

    def _compile(self, dag: DAG) -> None:
        self._describe(dag)
        Program.of(dag.plan, self._default)

    def _describe(self, dag: DAG) -> None:
        if self._is_stored:
            from asyncflow.store.graphs import snapshot_of

            snapshot_of(dag)

    def program_for(self, dag: DAG, own_resources: Iterable[str]) -> Program:
        """It raises unless this engine has all that a run needs."""
        program = Program.of(dag.plan, self._default)
        if self._rewrite:
            program = self._rewrite(dag, program)
        self._shared.limits.declare_pools_of(dag.dag_id, dag.pools)
        self._check(dag, program, own_resources)
        return program

    def callee(self, graph: InstanceGraph, factory: TaskFactory[..., Any]) -> Callee:
        dag, program = graph.info.dag, graph.program
        name = factory.task_id + CALLED * (factory.task_id in graph.plan.positions)
        step = Step(Node(factory.task_for_calls(dag, name), 0, {}, 0), self._default)
        step = program.adapt(step) if program.adapt else step
        step.factory = None if not step.executor and not step.isolates_callbacks else copy(factory)
        self._check(dag, Program(program.plan, [step], {}), ())
        return program.callees.setdefault(factory, Callee(step))

    def _check(self, dag: DAG, program: Program, own_resources: Iterable[str]) -> None:
        shared = self._shared
        shared.limits.check_pools(dag, program)
        if dag.environment and program.shares_process:
            dag.environment.impose()
        if program.on_dask:
            shared.executors.require_dask(program.on_dask)
        if program.resources:
            require_resources(dag, program, {*shared.resources, *own_resources})
