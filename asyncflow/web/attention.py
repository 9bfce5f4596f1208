"""What needs attention now."""

from __future__ import annotations

from collections.abc import Mapping
from time import time
from typing import NamedTuple

from asyncflow.engine.api.survey import Found, Survey, Waiting
from asyncflow.scheduler.scheduler import scheduler_of
from asyncflow.web.site import Site

MOST = 1000
"""The most entries in each list."""
_A_DAY, _GRACE = 86_400, 60
_HELD_UP = "It has as many unfinished runs as it may, so this waits for one of them to end."


class Late(NamedTuple):
    dag_id: str
    run_id: str | None
    due: float | None
    why: str


class Tile(NamedTuple):
    title: str
    state: str
    """The state that gives the tile its colour."""
    size: int
    path: tuple[str, ...]
    query: Mapping[str, str] = {}

    @property
    def has_more(self) -> bool:
        return self.size >= MOST


async def failed(site: Site) -> list[Found]:
    """A monthly DAG's failure must not drop out of sight after a day."""

    def find(runs: Survey) -> list[Found]:
        latest = [run for run in runs.latest() if run.state == "failed"]
        both = {run[:2]: run for run in (*latest, *runs.failed_since(time() - _A_DAY, MOST))}
        return sorted(list(both.values())[:MOST], key=lambda run: -(run.ended or 0))

    return await site.internals.survey(find)


async def late(site: Site) -> list[Late]:
    found, before = [], site.internals.clock.now() - _GRACE
    if scheduler := scheduler_of(site.engine):
        for dag_id in scheduler.dags:
            _, is_paused, coming, problem = scheduler.status(dag_id)
            due = coming.run_after.timestamp() if coming else None
            if problem and not is_paused:
                found.append(Late(dag_id, None, due, problem))
            elif due and due < before and scheduler.is_held_up(dag_id):
                found.append(Late(dag_id, None, due, _HELD_UP))
    for run in await site.internals.survey(lambda runs: runs.queued_before(before, MOST)):
        why = f"It is queued: {run.reason or 'the engine has more runs than it can begin'}."
        found.append(Late(run.dag_id, run.run_id, run.created, why))
    return sorted(found, key=lambda each: each.due or 0)[:MOST]


async def waiting(site: Site) -> list[Waiting]:
    found = await site.internals.survey(lambda runs: runs.waiting_for_people(MOST))
    return sorted(found, key=lambda each: each.since)


async def tiles(site: Site) -> list[Tile]:
    running, held = await site.internals.survey(
        lambda runs: [runs.count(state, MOST) for state in ("running", "held")]
    )
    broken = len(site.load_errors())
    return [
        Tile("failed", "failed", len(await failed(site)), ("attention", "failed")),
        Tile("running", "running", running, ("runs",), {"state": "running"}),
        Tile("late", "late", len(await late(site)), ("attention", "late")),
        Tile("held", "held", held, ("runs",), {"state": "held"}),
        Tile(
            "waiting for a person", "deferred", len(await waiting(site)), ("attention", "waiting")
        ),
        Tile(
            f"{'file that does' if broken == 1 else 'files that do'} not load",
            "failed",
            broken,
            ("attention", "broken"),
        ),
    ]
