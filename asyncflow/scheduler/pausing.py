"""Pausing DAGs from outside, even before a scheduler has seen them."""

from collections.abc import Iterable, Sequence

from asyncflow.engine.api.engine import Engine, internals_of
from asyncflow.graph.dag import DAG
from asyncflow.scheduler.bookmarks import Bookmark
from asyncflow.scheduler.scheduler import bookmarks_of
from asyncflow.store import schedules
from asyncflow.store.store import Store


def paused_among(store: Store, dags: Iterable[DAG]) -> set[str]:
    marks = {row[0]: Bookmark(*row).is_paused for row in schedules.moved_after(store, 0)}
    return {
        dag.dag_id
        for dag in dags
        if marks.get(dag.dag_id, dag.is_paused_upon_creation is not False)
    }


async def set_paused_early(engine: Engine, dags: Sequence[DAG], is_paused: bool) -> None:
    """A scheduler that meets one of them later finds it so."""
    bookmarks = bookmarks_of(internals_of(engine))
    # Only those that have no bookmark get this one.
    await bookmarks.move({dag.dag_id: (None, Bookmark(dag.dag_id, is_paused=True)) for dag in dags})
    for dag in dags:
        await bookmarks.set_paused(dag.dag_id, is_paused)
