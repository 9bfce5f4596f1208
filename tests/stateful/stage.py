"""Keeping the three worlds in step.

A store changes the order in which tries end, and with it what a run comes to. So tries are held,
and are let go one at a time in all worlds, each time the stored ones have caught up with memory.

Operations that race for a run leave it undetermined. Such a run is let go to its end, after which
the worlds agree that it has ended. It is still played on and checked, but no longer compared.
"""

import asyncio
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from itertools import count

import httpx

from asyncflow import SignalTooLate, StoreError, TaskNotFound
from tests.stateful.sketches import CROWD, PROBE, RECEIVE, Sketch
from tests.stateful.tasks import is_onlooker
from tests.stateful.views import ENDED, differences, picture
from tests.stateful.worlds import World

PATIENCE = 15


@dataclass
class Known:
    """What is expected of a run in every world."""

    sketch: Sketch
    version: int
    """Of the code that its tries run."""
    newest: int = 0
    """A clear gives a run that is going the newest code too, if it finds anything to clear."""
    is_determined: bool = True
    runs_freely: bool = False
    may_be_parked: bool = False
    is_going: bool = True


@asynccontextmanager
async def in_time(complaint):
    try:
        async with asyncio.timeout(PATIENCE):
            yield
    except TimeoutError:
        raise AssertionError(complaint()) from None


def as_onlooker(coroutine):
    context = copy_context()
    context.run(is_onlooker.set, True)
    return asyncio.create_task(coroutine, context=context)


class Stage:
    def __init__(self, sketches, stores):
        self.sketches, self.known = sketches, {}
        self._all = {each.dag_id: each for each in (*sketches, CROWD, PROBE)}
        self._numbers = count()
        self.has_fault = self.interrupts_all = False
        """In this batch an engine is taken for dead, while its tries go on."""
        self.worlds = [
            World(name, store, self._all.values(), self.known)
            for name, store in {"memory": None, **stores}.items()
        ]
        self.memory, *self.stored = self.worlds

    def sketch(self, dag_id):
        return self._all[dag_id]

    def new_id(self):
        return f"r{next(self._numbers)}"

    def runs(self):
        """Those that operations may pick."""
        return [name for name, run in self.known.items() if run.sketch in self.sketches]

    def going(self):
        return [name for name, run in self.known.items() if run.is_going]

    def crowd(self):
        """The run that fills the small pool, if there is one."""
        return next((name for name in self.going() if self.known[name].sketch is CROWD), None)

    def held(self, run_id):
        return sorted(each for each in self.memory.ledger.held if each.run_id == run_id)

    async def play(self, operations):
        """Launch them in one pass of the loop, and return once all worlds are at rest."""
        changed = [run_id for each in operations for run_id in each.changes(self)]
        self.has_fault = has_fault = any(each.is_fault for each in operations)
        self.interrupts_all = False
        for each in operations:
            each.prepare(self)
        for world in self.stored:
            world.ledger.may_overlap = self.interrupts_all
        unsure = [each for each in operations if each.reruns or not each.can_be_repeated]
        at_risk = {name for each in unsure for name in each.changes(self)} if has_fault else ()
        for run_id in changed:
            run = self.known[run_id]
            run.is_determined &= changed.count(run_id) == 1
            run.is_determined &= not (self.interrupts_all or run_id in at_risk)
            if any(each.reruns and run_id in each.changes(self) for each in operations):
                run.newest = self.memory.version
            if not run.is_going:
                run.version, run.is_going, run.runs_freely = self.memory.version, True, False
        calls = {
            world: [asyncio.create_task(_answer(each, world, has_fault)) for each in operations]
            for world in self.worlds
        }
        try:
            await self._see_through(operations, calls)
        finally:
            everything = [call for each in calls.values() for call in each]
            for call in everything:
                call.cancel()
            await asyncio.gather(*everything, return_exceptions=True)
        await as_onlooker(self._settle())
        for position, each in enumerate(operations):
            answers = {world.name: calls[world][position].result() for world in self.worlds}
            if each.has_one_answer(self, changed):
                assert all(a == answers["memory"] for a in answers.values()), f"{each}: {answers}"

    async def _see_through(self, operations, calls):
        def unanswered():
            late = [
                f"{operation} in {world.name}"
                for world in self.worlds
                for operation, call in zip(operations, calls[world], strict=True)
                if call.cancelled() or not call.done()
            ]
            return f"No answer to {late}"

        async with in_time(unanswered):
            for own in calls.values():
                pairs = zip(operations, own, strict=True)
                await asyncio.gather(*(call for each, call in pairs if not each.awaits_the_end))
        if loose := [name for name in self.going() if not self.known[name].is_determined]:
            loose = {*loose, *filter(None, [self.crowd()])}
            for run_id in loose:
                self.known[run_id].runs_freely = True
            for world in self.worlds:
                await self._let_end(world, sorted(loose))
        async with in_time(unanswered):
            await asyncio.gather(*(call for own in calls.values() for call in own))

    async def _let_end(self, world, run_ids):
        async def have_ended():
            for run_id in run_ids:
                seat, run = await as_onlooker(world.find(run_id))
                seen[run_id] = picture(run)
                for (task_id, index), state in seen[run_id]["instances"].items():
                    if state == "up_for_reschedule":
                        with suppress(SignalTooLate, TaskNotFound):
                            if task_id == RECEIVE.task_id:
                                key = f"{index}.{seen[run_id]['tries'][task_id, index]}"
                                await seat.engine.send(run.dag_id, run_id, "note", key=key)
                            else:
                                await seat.engine.signal(
                                    run.dag_id, run_id, task_id, map_index=index
                                )
            return all(each["run"] in ENDED for each in seen.values())

        seen = {}
        for each in [each for each in world.ledger.held if each.run_id in run_ids]:
            world.ledger.release(each)
        async with in_time(lambda: f"A run does not end in {world.name}: {seen}"):
            await world.until(have_ended)

    async def _settle(self):
        while True:
            await self.memory.quiet()
            wanted = await self._standing(self.memory)
            for world in self.stored:
                await self._catch_up(world, wanted)
            ungated = [
                each
                for each in self.memory.ledger.held
                if not self.known[each.run_id].sketch[each.task_id].gated
            ]
            if not ungated:
                break
            for world in self.worlds:
                world.ledger.release(min(ungated))
        for run_id in self.going():
            if run_id not in wanted or wanted[run_id]["run"] in ENDED:
                self.known[run_id].is_going = False
                async with in_time(lambda: "`run.wait()` outlasts its run"):
                    for world in self.worlds:
                        await (await world.find(run_id))[1].wait()

    async def _catch_up(self, world, wanted):
        async def agrees():
            found[:] = differences(wanted, await self._standing(world))
            return not found

        found = []
        async with in_time(lambda: "\n".join([f"memory against {world.name}:", *found])):
            await world.until(agrees)

    async def _standing(self, world):
        standing = {}
        for run_id in self.going():
            if self.known[run_id].is_determined:
                seat, run = await world.find(run_id)
                seen = standing[run_id] = picture(run)
                seen["is seen to"] = (
                    run.is_running_here or run.state in ENDED or await seat.has_parked(run_id)
                )
                seen["held"] = sorted(each for each in world.ledger.held if each.run_id == run_id)
        return standing


async def _answer(operation, world, has_fault):
    while True:
        try:
            return await operation.apply(world)
        except operation.refusals as refusal:
            return type(refusal).__name__
        except (StoreError, httpx.HTTPStatusError) as error:
            status = getattr(error, "response", httpx.Response(503)).status_code
            if not has_fault or status != 503:
                raise
