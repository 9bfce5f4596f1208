"""Pausing DAGs from outside, even before a scheduler has seen them."""

from collections.abc import Iterable, Sequence
from itertools import starmap

from asyncflow.engine.api.engine import Engine, internals_of
from asyncflow.graph.dag import DAG
from asyncflow.scheduler.bookmarks import Bookmark
from asyncflow.scheduler.scheduler import bookmarks_of
from asyncflow.store import schedules
from asyncflow.store.store import Store


def pauses(store: Store, dags: Iterable[DAG] = ()) -> dict[str, bool]:
    """Whether each is paused: these, and all that the store has ever known."""
    marks = starmap(Bookmark, schedules.moved_after(store, 0))
    new = {dag.dag_id: dag.is_paused_upon_creation is not False for dag in dags}
    return new | {mark.dag_id: bool(mark.is_paused) for mark in marks}


async def set_paused(engine: Engine, dag_ids: Sequence[str], is_paused: bool) -> None:
    """It also holds for a DAG that a scheduler loads only later."""
    bookmarks = bookmarks_of(internals_of(engine))
    # This creates the missing bookmarks, and leaves the others as they are.
    await bookmarks.move({name: (None, Bookmark(name, is_paused=True)) for name in dag_ids})
    for name in dag_ids:
        await bookmarks.set_paused(name, is_paused)
