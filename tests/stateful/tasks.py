"""The DAGs of the sketches. Their tries write a ledger, and wait there for their turn to end."""

import asyncio
from collections import Counter
from contextlib import suppress
from contextvars import ContextVar
from itertools import groupby
from typing import NamedTuple

from asyncflow import (
    DAG,
    AirflowFailException,
    AirflowSkipException,
    CallFailed,
    task,
    task_group,
    wait_for_signal,
)
from tests.stateful.sketches import LONGEST_LIST, POOLS
from tests.store.refusing import POISON

is_onlooker = ContextVar("is_onlooker", default=False)


class Try(NamedTuple):
    run_id: str
    task_id: str
    map_index: int
    number: int


class Ledger:
    """What the tasks of one world know at first hand."""

    def __init__(self, known, on_change, has_store):
        self._known, self._on_change, self.has_store = known, on_change, has_store
        self.poisoned = set()
        self.may_overlap = False
        self._slots = Counter()
        self.begun = set()
        self.held = {}
        self.complaints = []

    def note_start(self, this, version):
        if this in self.begun:
            self.complaints.append(f"{this} started twice")
        if is_onlooker.get():
            self.complaints.append(f"{this} has the context variables of someone who only looked")
        if run := self._known.get(this.run_id):
            self.begun.add(this)
            if version < run.version or (
                run.is_determined and version > max(run.version, run.newest)
            ):
                self.complaints.append(f"{this} ran version {version}, not {run.version}")

    def forget_surplus(self, run_id, task_ids, size):
        """Those past a list's end are deleted, so their numbers may come again."""
        self.begun -= {
            each
            for each in self.begun
            if each.run_id == run_id and each.task_id in task_ids and each.map_index >= size
        }

    async def work(self, this, spec):
        self._slots[spec.pool] += spec.slots
        if self._slots[spec.pool] > POOLS[spec.pool] and not self.may_overlap:
            self.complaints.append(f"{this} overfills the pool {spec.pool}")
        try:
            run = self._known.get(this.run_id)
            if run and spec.is_held and not run.runs_freely:
                self.held[this] = asyncio.get_running_loop().create_future()
                self._on_change()
                await self.held[this]
            else:
                await asyncio.sleep(0)
        finally:
            self._slots[spec.pool] -= spec.slots
            self.held.pop(this, None)
            self._on_change()

    def release(self, this, error=None):
        if (turn := self.held.pop(this, None)) and not turn.done():
            turn.set_exception(error) if error else turn.set_result(None)


def build(sketch, version, ledger):
    async def act(item=None, ti=None, task=None):
        spec, this = sketch[ti.task_id], Try(ti.run_id, ti.task_id, ti.map_index, ti.try_number)
        ledger.note_start(this, version)
        if spec.kind in ("caller", "receiver"):
            item = await make_calls(spec, ti)
        await ledger.work(this, spec)
        turn = this.number - 1 + max(this.map_index, 0)
        end = spec.script[turn % len(spec.script)]
        if this in ledger.poisoned:
            ledger.poisoned.remove(this)
            ti.xcom_push("note", POISON)
            if end != "fail" and not ledger.has_store:
                raise AirflowFailException("as the stores refuse it")
        if end != "ok":
            raise ValueError("as scripted") if end == "fail" else AirflowSkipException
        if spec.kind == "branch":
            return sorted(task.downstream_task_ids)[turn % 3 :][:1]
        if spec.kind == "list":
            size = (LONGEST_LIST - turn - version) % (LONGEST_LIST + 1)
            below = {each.task_id for each in sketch.tasks if each.over == spec.task_id}
            ledger.forget_surplus(this.run_id, below, size)
            return [f"{this.number}.{index}" for index in range(size)]
        return [version, item]

    async def make_calls(spec, ti):
        """It handles the first call's failure, and fails with the second's."""
        called, first = callees[f"{spec.task_id}_called"], None
        with suppress(CallFailed):
            first = await called.call("first")
        message = await ti.receive("note") if spec.kind == "receiver" else None
        return [first, message, await called.call("second")]

    async def stream(item=None, ti=None, task=None, task_state_store=None):
        if not await task_state_store.aget("has begun"):
            below = {each.task_id for each in sketch.tasks if sketch.root_of(each) == ti.task_id}
            ledger.forget_surplus(ti.run_id, below - {ti.task_id}, 0)
            await task_state_store.aset("has begun", True)
        yield "first"
        await act(item, ti, task)
        for _ in range(LONGEST_LIST - 1):
            yield "again"

    def factory(spec):
        window = {"window": 2} if spec.kind == "stream" else {}
        return (task.branch if spec.kind == "branch" else task)(
            stream if spec.kind == "stream" else act,
            task_id=spec.task_id.rpartition(".")[2],
            trigger_rule=spec.rule,
            retries=spec.retries,
            on_interrupt=spec.on_interrupt,
            pool=spec.pool,
            pool_slots=spec.slots,
            max_failures=spec.max_failures,
            **window,
        )

    def add(spec, item=None):
        if spec.kind == "signal":
            return wait_for_signal(spec.task_id.rpartition(".")[2], trigger_rule=spec.rule)
        return factory(spec)(item)

    def items(spec):
        if spec.batch:
            return made[spec.over].batch(spec.batch)
        return made[spec.over] if isinstance(spec.over, str) else list(range(spec.over))

    def add_group(name, specs):
        @task_group(group_id=name)
        def group(item):
            made.update({spec.task_id: add(spec, item) for spec in specs})

        group.expand(item=items(specs[0]))

    made, callees = {}, {spec.task_id: factory(spec) for spec in sketch.of_kind("called")}
    with DAG(sketch.dag_id) as dag:
        for name, specs in groupby(sketch.static, lambda spec: spec.group):
            if name:
                add_group(name, list(specs))
                continue
            for spec in specs:
                is_mapped = spec.over is not None
                made[spec.task_id] = (
                    factory(spec).expand(item=items(spec)) if is_mapped else add(spec)
                )
        for spec in sketch.tasks:
            for name in spec.above:
                made[name] >> made[spec.task_id]
            if spec.kind == "teardown":
                made[spec.task_id].as_teardown(setups=made[spec.above[0]])
    return dag
