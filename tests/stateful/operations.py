"""What is played. To add an operation, add a class with `@operation`."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass

from hypothesis import strategies as st

from asyncflow import SignalTooLate, TaskNotFound
from asyncflow.core.errors import ArgumentError
from asyncflow.engine.api.engine import internals_of
from tests.stateful import faults, views
from tests.stateful.sketches import CROWD, LONGEST_LIST
from tests.stateful.stage import Known, as_onlooker

OPERATIONS = []
MOST_RUNS = 5

one_of = st.sampled_from
SEATS = one_of([0, 1])
RARELY = one_of([False, False, True])


def operation(cls):
    OPERATIONS.append(cls := dataclass(frozen=True)(cls))
    return cls


@st.composite
def batches(draw, stage):
    """One operation, or several that are launched in one pass of the loop."""
    size = draw(one_of([1, 1, 1, 1, 1, 2, 3, 4]))
    kinds = [
        kind
        for kind in OPERATIONS
        if kind.is_possible(stage) and not (kind.plays_alone and size > 1)
        for _ in range(kind.weight)
    ]
    return [draw(one_of(kinds)).draw(draw, stage) for _ in range(size)]


class Operation:
    weight = 1
    plays_alone = False
    awaits_the_end = False
    """Whether it returns only once its run has ended."""
    reruns = False
    is_fault = False
    can_be_repeated = True
    """With no more effect, as it is after a `StoreError`."""
    refusals = ()
    """The errors that count as answers."""

    @classmethod
    def is_possible(cls, stage):
        return True

    @classmethod
    def draw(cls, draw, stage):
        """It must not go by the state of an undetermined run, or it could not be replayed."""
        return cls()

    def changes(self, stage):
        """The runs that it may change. Two changes of one run in a batch are a race."""
        return []

    def prepare(self, stage):
        """Note what is expected from now on, once for all worlds."""

    async def apply(self, world):
        """Do it in one world, and return an answer that all worlds must give."""
        raise NotImplementedError

    def has_one_answer(self, stage, changed):
        return True

    def _repr_pretty_(self, printer, cycle):
        printer.text(repr(self))


@dataclass(frozen=True)
class OnRun(Operation):
    run_id: str
    seat: int

    @classmethod
    def candidates(cls, stage):
        return stage.runs()

    @classmethod
    def is_possible(cls, stage):
        return bool(cls.candidates(stage))

    @classmethod
    def draw(cls, draw, stage):
        # A determined run tells more, so it is picked more often.
        runs = cls.candidates(stage)[::-1]
        run_id = draw(one_of([name for name in runs if stage.known[name].is_determined] * 3 + runs))
        return cls(run_id, draw(SEATS), *cls.details(draw, stage, stage.known[run_id].sketch))

    @classmethod
    def details(cls, draw, stage, sketch):
        return ()

    def changes(self, stage):
        return [self.run_id]

    async def apply(self, world):
        seat = world.seat(self.seat)
        return await self.on(seat, await seat.get_run(self.run_id))

    def has_one_answer(self, stage, changed):
        others = changed.count(self.run_id) - len(self.changes(stage))
        return stage.known[self.run_id].is_determined and not others


def _instance(draw, specs):
    spec = draw(one_of(specs))
    is_whole = (spec.over is None and spec.kind != "called") or draw(st.booleans())
    return spec.task_id, None if is_whole else draw(one_of(range(LONGEST_LIST)))


def _keys(records):
    return sorted((each.task_id, each.map_index) for each in records)


@operation
class Start(Operation):
    dag_id: str
    run_id: str
    seats: tuple[int, ...]
    """Through both at once, it is still one run."""

    weight = 2

    @classmethod
    def is_possible(cls, stage):
        return sum(stage.known[name].is_determined for name in stage.runs()) < MOST_RUNS

    @classmethod
    def draw(cls, draw, stage):
        seats = draw(one_of([(0,), (1,), (0, 1)]))
        return cls(draw(one_of([each.dag_id for each in stage.sketches])), stage.new_id(), seats)

    def changes(self, stage):
        return [self.run_id]

    def prepare(self, stage):
        stage.known[self.run_id] = Known(stage.sketch(self.dag_id), stage.memory.version)

    async def apply(self, world):
        seats = [world.seat(number) for number in self.seats]
        await asyncio.gather(
            *(each.engine.start(each.dags[self.dag_id], run_id=self.run_id) for each in seats)
        )


@operation
class Release(OnRun):
    """Open the gate for one try."""

    position: int

    weight = 2

    @classmethod
    def candidates(cls, stage):
        return [name for name in stage.going() if stage.held(name)]

    @classmethod
    def details(cls, draw, stage, sketch):
        return (draw(one_of(range(LONGEST_LIST))),)

    def changes(self, stage):
        # Room in the pool lets every run go on.
        return stage.going() if self.run_id == stage.crowd() else [self.run_id]

    def _chosen(self, world):
        held = sorted(each for each in world.ledger.held if each.run_id == self.run_id)
        return held[self.position % len(held)] if held else None

    async def apply(self, world):
        world.ledger.release(self._chosen(world))


@operation
class Poison(Release):
    """The try pushes what both stores refuse. In memory it fails instead, as it is to there."""

    weight = 1
    plays_alone = True

    def prepare(self, stage):
        # The list that is refused may already have cut its mapped tasks shorter. A stream is only
        # refused as it ends, so it has yielded items that it never does in memory.
        run, this = stage.known[self.run_id], self._chosen(stage.memory)
        kind = run.sketch[this.task_id].kind
        run.is_determined &= kind not in ("list", "stream") and not stage.crowd()

    async def apply(self, world):
        world.ledger.poisoned.add(self._chosen(world))
        await super().apply(world)


@operation
class Signal(OnRun):
    task_id: str
    map_index: int
    value: int

    can_be_repeated = False
    refusals = (SignalTooLate, TaskNotFound)

    @classmethod
    def candidates(cls, stage):
        return [name for name in stage.runs() if stage.known[name].sketch.of_kind("signal")]

    @classmethod
    def details(cls, draw, stage, sketch):
        spec = draw(one_of(sketch.of_kind("signal")))
        index = -1 if spec.over is None else draw(one_of(range(LONGEST_LIST)))
        return spec.task_id, index, draw(one_of([1, 2]))

    async def on(self, seat, run):
        return await seat.engine.signal(
            run.dag_id, run.run_id, self.task_id, self.value, map_index=self.map_index
        )


@operation
class Send(OnRun):
    key: str

    refusals = (SignalTooLate,)

    @classmethod
    def candidates(cls, stage):
        return [name for name in stage.runs() if stage.known[name].sketch.of_kind("receiver")]

    @classmethod
    def details(cls, draw, stage, sketch):
        return (draw(one_of("abcd")),)

    async def on(self, seat, run):
        return await seat.engine.send(run.dag_id, run.run_id, "note", self.key, key=self.key)

    def has_one_answer(self, stage, changed):
        return not stage.has_fault and super().has_one_answer(stage, changed)


@operation
class Clear(OnRun):
    task_id: str | None
    map_index: int | None
    options: tuple[str, ...]

    weight = 3
    reruns = True
    refusals = (TaskNotFound, ArgumentError)

    @classmethod
    def details(cls, draw, stage, sketch):
        target = (None, None) if draw(RARELY) else _instance(draw, sketch.tasks)
        options = st.lists(one_of(["downstream", "upstream", "only_failed"]), max_size=2)
        return *target, tuple(draw(options))

    async def on(self, seat, run):
        options = dict.fromkeys(self.options, True)
        return _keys(await run.clear(self.task_id, self.map_index, **options))


@operation
class Mark(OnRun):
    task_id: str
    map_index: int | None
    state: str

    weight = 2
    reruns = True
    refusals = (TaskNotFound, ArgumentError)

    @classmethod
    def details(cls, draw, stage, sketch):
        return *_instance(draw, sketch.tasks), draw(one_of(["success", "failed", "skipped"]))

    async def on(self, seat, run):
        await run.mark(self.task_id, self.state, self.map_index)


@operation
class Retry(OnRun):
    reruns = True

    async def on(self, seat, run):
        return _keys(await run.retry())


@operation
class Cancel(OnRun):
    awaits_the_end = True

    async def on(self, seat, run):
        return str((await run.cancel()).state)


@operation
class TryOneTask(OnRun):
    """`engine.test_task`."""

    task_id: str
    map_index: int | None

    @staticmethod
    def _able(stage, sketch):
        """The others would wait."""
        return [
            each
            for each in sketch.static
            if each.kind not in ("signal", "caller", "receiver")
            and not (each.pool == "small" and stage.crowd())
        ]

    @classmethod
    def candidates(cls, stage):
        return [name for name in stage.runs() if cls._able(stage, stage.known[name].sketch)]

    @classmethod
    def details(cls, draw, stage, sketch):
        return _instance(draw, cls._able(stage, sketch))

    def changes(self, stage):
        return []

    async def on(self, seat, run):
        dag = seat.dags[run.dag_id]
        trial = await seat.engine.test_task(dag, self.task_id, like=run, map_index=self.map_index)
        return str(trial.state)


@operation
class Look(OnRun):
    def changes(self, stage):
        return []

    async def apply(self, world):
        return await as_onlooker(super().apply(world))

    async def on(self, seat, run):
        views.picture(run)
        run.profile()
        async with aclosing(run.events()) as events:
            await anext(events)  # Another operation of its batch may keep the last from coming.
        await run.clear(dry_run=True)
        for record in run.get_task_instances():
            record.reason, record.xcoms, record.log, record.duration
        for view in views.WEB:
            await view(seat, run)
        return await run.questions()


@operation
class Park(Operation):
    """All that only waits leaves memory."""

    plays_alone = True

    def changes(self, stage):
        return stage.going()

    def prepare(self, stage):
        for run in map(stage.known.get, stage.going()):
            run.may_be_parked = True
            run.is_determined &= run.version == stage.memory.version  # It wakes with the new code.

    async def apply(self, world):
        for seat in world.seats if world.store else ():
            await internals_of(seat.engine).require_open().parking.sweep()


@operation
class Reload(Operation):
    plays_alone = True

    def changes(self, stage):
        return [name for name in stage.going() if stage.known[name].may_be_parked]

    def prepare(self, stage):
        for run_id in self.changes(stage):
            stage.known[run_id].is_determined = False

    async def apply(self, world):
        world.version += 1
        for seat in world.seats:
            seat.dags = world.build_dags()
            await seat.scheduler.add(seat.dags.values())


@operation
class Reopen(Operation):
    """Memory cannot, so there the running tries fail, as those do that are interrupted."""

    only: int | None
    """With one seat, the other takes up its runs."""

    plays_alone = True

    @classmethod
    def draw(cls, draw, stage):
        return cls(draw(one_of([None, None, 0, 1])))

    def changes(self, stage):
        return stage.going()

    def prepare(self, stage):
        for run_id in stage.going():
            run = stage.known[run_id]
            running = [run.sketch[each.task_id] for each in stage.held(run_id)]
            run.is_determined &= not (
                stage.crowd()  # Others may get the pool before it has it again.
                or run.version != stage.memory.version  # It resumes with the new code.
                or (running and self.only is not None)  # Either engine may have had it.
                or any(each.on_interrupt == "rerun" for each in running)
                or any(each.max_failures is not None for each in running)  # The order counts.
                or any(map(run.sketch.of_kind, ("caller", "receiver", "stream")))  # They idle.
            )

    async def apply(self, world):
        if world.store:
            await world.close(self.only)
            await world.open()
        else:
            for each in sorted(world.ledger.held):
                world.ledger.release(each, InterruptedError())


@dataclass(frozen=True)
class Fault(Operation):
    """It befalls the stores while the others of its batch are played."""

    is_fault = True

    async def apply(self, world):
        if world.store:
            async with world.one_fault_at_a_time:
                await asyncio.to_thread(self.befall, world.store)


@operation
class CutConnections(Fault):
    def befall(self, store):
        faults.cut_connections(store)


@operation
class Outage(Fault):
    seconds: float

    @classmethod
    def draw(cls, draw, stage):
        return cls(draw(one_of([0.01, 0.05, 0.3])))

    def befall(self, store):
        faults.go_away(store, self.seconds)


@operation
class LoseLease(Fault):
    which: int

    @classmethod
    def draw(cls, draw, stage):
        return cls(draw(SEATS))

    def changes(self, stage):
        return stage.going()

    def prepare(self, stage):
        stage.interrupts_all = True

    def befall(self, store):
        faults.take_lease(store, self.which)

    async def apply(self, world):
        await super().apply(world)
        for seat in world.seats:  # An engine learns of it from a commit.
            await seat.engine.update_asset("anything")


@operation
class Crowd(Start):
    """Fill the small pool, so that operations meet instances that are queued."""

    plays_alone = True

    @classmethod
    def is_possible(cls, stage):
        pools = {spec.pool for each in stage.sketches for spec in each.tasks}
        return "small" in pools and not stage.crowd()

    @classmethod
    def draw(cls, draw, stage):
        return cls(CROWD.dag_id, stage.new_id(), (draw(SEATS),))
