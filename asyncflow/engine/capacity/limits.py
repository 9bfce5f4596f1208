"""The limits of one engine, and which of them a try must find room in."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from msgspec import Struct

from asyncflow.core.errors import DefinitionError
from asyncflow.core.wording import did_you_mean
from asyncflow.engine.capacity.slots import Claim, Slots
from asyncflow.graph.options import TaskOptions
from asyncflow.runtime.configuration import parallelism

if TYPE_CHECKING:
    from asyncflow.engine.program import Program, Step
    from asyncflow.graph.dag import DAG

UNLIMITED = -1
ACTIVE_RUNS = "runs"
"""Begins the key of a DAG's `max_active_runs`."""
ON_DASK = 5000


def _one_of(size: int, what: str) -> Claim:
    return ((Slots(f"the engine's {size} {what}", size, is_place=True), 1),)


class Limits:
    """Those that all runs share."""

    def __init__(
        self, threads: int, subprocesses: int, processes: int, pools: Mapping[str, int]
    ) -> None:
        self.thread = _one_of(threads, "threads")
        self._places: dict[tuple[str, ...], Claim] = {
            ("",): (),
            ("subprocess",): _one_of(subprocesses, "subprocesses"),
            ("process",): _one_of(processes, "worker processes"),
            ("isolated",): _one_of(parallelism(), "isolated processes (parallelism)"),
        }
        self.held_up: dict[Slots, Counter[tuple[object, Slots]]] = {}
        """The tries that hold a part of each limit, with the limits that their calls wait for."""
        self.run_callers: dict[tuple[str, str], Any] = {}
        """By DAG and run id, the instance that has called a run and is waiting for it."""
        self.own_pools = dict(pools)
        self.pool_sizes = {TaskOptions.pool: UNLIMITED} | self.own_pools
        self._stored_pools: Mapping[str, int] = {}
        self._declared: dict[str, dict[str, int]] = {}
        """By its id, the pools that each DAG gave when it last began a run."""
        self._most_needed: Counter[str] = Counter()
        self.dropped_pools: dict[str, int] = {}
        self._shared: dict[tuple[str, ...], Slots] = {}
        self._keyed: WeakValueDictionary[tuple[str, ...], Slots] = WeakValueDictionary()
        self._make_shared: Callable[[tuple[str, ...], str, int], Slots] = lambda key, name, size: (
            Slots(name, size)
        )

    def share_through(self, make: Callable[[tuple[str, ...], str, int], Slots]) -> None:
        """From now on the limits that span runs are a store's."""
        self._make_shared = make

    def of_place(self, place: tuple[str, ...]) -> Claim:
        """On Dask each set of resources has its own, so that a scarce one holds up no other."""
        if place not in self._places:
            self._places[place] = _one_of(ON_DASK, "places on Dask")
        return self._places[place]

    def adopt_stored_pools(self, sizes: Mapping[str, int]) -> None:
        """The engine's own sizes come first, then the store's, then a DAG's."""
        for pool in self._stored_pools.keys() - sizes.keys() - self.own_pools.keys():
            self.drop_pool(pool)
        self._stored_pools = sizes
        for pool in sizes.keys() - self.own_pools.keys():
            self.resize_pool(pool, sizes[pool])

    def resize_pool(self, pool: str, size: int) -> None:
        self.pool_sizes[pool] = size
        if ("pool", pool) in self._shared:
            self.shared(
                ("pool", pool), f"the pool `{pool}`", sys.maxsize if size == UNLIMITED else size
            )

    def drop_pool(self, pool: str) -> None:
        """The runs that have begun keep its last size."""
        for pools in self._declared.values():
            pools.pop(pool, None)
        if pool == TaskOptions.pool:
            self.resize_pool(pool, UNLIMITED)
        else:
            self.dropped_pools[pool] = self.pool_sizes.pop(pool)

    def taken_in(self, pool: str) -> int:
        slots = self._shared.get(("pool", pool))
        return slots.taken if slots else 0

    def shared(self, key: tuple[str, ...], name: str, size: int | None, room: int = 1) -> Claim:
        """The limit that goes by `key`. It takes the size that the latest run gives it."""
        if size is None or size == UNLIMITED:
            return ()
        if key not in self._shared:
            self._shared[key] = self._make_shared(key, name, size)
        self._shared[key].resize(f"{name} ({size})", size)
        return ((self._shared[key], room),)

    def keyed(self, key: tuple[str, ...], name: str, size: int) -> Claim:
        """The same for one of any number of keys. It is forgotten once nobody has a claim on it."""
        if (slots := self._keyed.get(key)) is None:
            slots = self._keyed[key] = self._make_shared(key, name, size)
        elif slots.size != size:
            slots.resize(name, size)
        return ((slots, 1),)

    def declare_pools_of(self, dag_id: str, pools: Mapping[str, int]) -> None:
        """In place of those that it gave before. Of several DAGs' sizes, the largest applies."""
        if (old := self._declared.get(dag_id, {})) == pools:
            return
        self._declared[dag_id] = dict(pools)
        for pool in {*old, *pools} - self.own_pools.keys() - self._stored_pools.keys():
            if given := {each[pool] for each in self._declared.values() if pool in each}:
                # A task that already waits for it must still fit.
                size = UNLIMITED if UNLIMITED in given else max(*given, self._most_needed[pool])
                self.resize_pool(pool, size)

    def check_pools(self, dag: DAG, program: Program) -> None:
        """A task that could never get its slots is an error now, and not a hang later."""
        sizes = self.pool_sizes
        for (pool, needed), task in program.pools.items():
            if pool not in sizes:
                problem = (
                    f"is in the pool `{pool}`, which has no size.{did_you_mean(pool, sizes, 0.8)} "
                    f"Give it one with Engine(pools={{{pool!r}: 8}}) or --pool {pool}=8."
                )
            elif UNLIMITED < sizes[pool] < needed:
                problem = (
                    f"needs {needed} of the pool `{pool}`'s slots, and that has {sizes[pool]}."
                )
            else:
                if needed > 1:
                    self._most_needed[pool] = max(needed, self._most_needed[pool])
                continue
            raise DefinitionError(
                f"`{task.task_id}` {problem}", dag.ids.locations.get(task.task_id)
            )


class RunLimits(Struct):
    """One run's claims, each worked out when a try first needs it."""

    _limits: Limits
    _dag: DAG
    _claims: dict[object, Claim] = {}

    def _active_tasks(self, size: int) -> Claim:
        dag = self._dag
        if dag.dialect.active_tasks_span_runs:
            return self._limits.shared(("tasks", dag.dag_id), "max_active_tasks", size)
        return self._claims.setdefault(None, ((Slots(f"max_active_tasks ({size})", size), 1),))

    def of_run(self) -> Claim:
        dag_id, size = self._dag.dag_id, self._dag.max_active_runs
        return self._limits.shared((ACTIVE_RUNS, dag_id), "max_active_runs", size) if size else ()

    def while_running(self, step: Step) -> Claim:
        """What a try holds only while its code runs."""
        if (claim := self._claims.get(step.needs)) is None:
            limits, (place, pool, room) = self._limits, step.needs
            size = (limits.pool_sizes if pool in limits.pool_sizes else limits.dropped_pools)[pool]
            claim = limits.of_place(place)
            if size != UNLIMITED:
                claim += limits.shared(("pool", pool), f"the pool `{pool}`", size, room)
            if self._dag.max_active_tasks:
                claim += self._active_tasks(self._dag.max_active_tasks)
            self._claims[step.needs] = claim
        return claim if step.on_loop else self._limits.thread + claim

    def while_open(self, step: Step) -> Claim:
        """What it holds while it waits, too."""
        task = step.task
        if step.name not in self._claims:
            claim: Claim = ()
            for name in filter(None, dict.fromkeys((step.name, task._bounds.renamed_from))):
                key, size = ("instances", self._dag.dag_id, name), task.max_active_tis_per_dag
                claim += self._limits.shared(key, "max_active_tis_per_dag", size)
            if size := task.max_active_tis_per_dagrun:
                claim += ((Slots(f"max_active_tis_per_dagrun ({size})", size), 1),)
            self._claims[step.name] = claim
        return self._claims[step.name]
