"""Under which version of its DAG a stored run goes on, given those that other engines have."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Protocol, TypeVar

from asyncflow.engine.subscribers import logger
from asyncflow.graph.ids import UNBOUND
from asyncflow.runtime.calls import without_blocking
from asyncflow.store import offers

if TYPE_CHECKING:
    from asyncflow.engine.control.catalog import Catalog
    from asyncflow.graph.dag import DAG
    from asyncflow.runtime.run_info import RunInfo
    from asyncflow.store.rows import RunRow
    from asyncflow.store.store import Store

_OFFERS_KEPT = 0.25
T = TypeVar("T")


class _Read(Protocol):
    async def __call__(self, query: Callable[[], T], /) -> T: ...


class Versions:
    def __init__(
        self, catalog: Catalog, store: Store, read: _Read, owner: str, *, resumes: bool
    ) -> None:
        self._catalog, self._store, self._read = catalog, store, read
        self._owner, self._resumes = owner, resumes
        self._successors: list[offers.Offer] = []
        self._successors_expire = 0.0
        self._awaited: set[tuple[str, str]] = set()

    def latest(self, dag_id: str) -> DAG | None:
        """The DAG, if this engine resumes its runs unasked."""
        return self._catalog.dags.get(dag_id) if self._resumes else None

    def choose(self, dag: DAG, version: str) -> DAG | None:
        """A run stays on its own version for as long as any engine has that. It may block."""
        if version in (dag.version or "", UNBOUND):
            return dag
        if own := self._catalog.version(dag.dag_id, version or None):
            return own
        if any(each[:2] == (dag.dag_id, version) for each in self._offers_of_others()):
            return None
        if not self._is_older(dag, version):
            return dag
        if (dag.dag_id, version) not in self._awaited:
            self._awaited.add((dag.dag_id, version))
            message = "Runs of `%s` wait for an engine with their version %s, or a newer one."
            logger.warning(message, dag.dag_id, version)
        return None

    def _is_older(self, dag: DAG, version: str) -> bool:
        """Older code may misread what a run has done so far."""
        return offers.is_older(self._store, dag.dag_id, dag.version or "", version)

    async def of(self, dag: DAG, row: RunRow) -> DAG | None:
        return await without_blocking(self.choose, dag, row.dag_version, fallback=self._read)

    async def current(self, info: RunInfo, given: DAG | None) -> DAG | None:
        """The DAG, as it is now, for a run that may have been `given` one here."""
        catalog, dag_id = self._catalog, info.dag_id
        if not (given or self.latest(dag_id)):
            await catalog.refresh(dag_id)
        if dag := given or self.latest(dag_id):
            own = catalog.version(dag.dag_id, version := info.dag.version)
            own = dag if dag.version == version else own
            if not own and await self._read(partial(self._is_older, dag, version or "")):
                return None
            return await catalog.current(own or dag)
        catalog.refuse_if_missing(dag_id, info.dag.fileloc)
        return None

    async def is_offered(self, row: RunRow) -> bool:
        """Whether another engine would resume that run."""

        def look() -> bool:
            others = (each for each in self._offers_of_others() if each.dag_id == row.dag_id)
            is_older = partial(offers.is_older, self._store, row.dag_id)
            return any(not is_older(each.version, row.dag_version) for each in others)

        return await self._read(look)

    def is_outdated(self, dag: DAG) -> bool:
        """Whether another engine has this version and a newer one, and so should get new runs."""
        if monotonic() > self._successors_expire:
            others = self._offers_of_others()
            self._successors = [each for each in others if each.version != each.newest]
            self._successors_expire = monotonic() + _OFFERS_KEPT
        is_outdated = any(
            each[:2] == (dag.dag_id, dag.version or "")
            and not self._catalog.version(dag.dag_id, each.newest or None)
            for each in self._successors
        )
        if is_outdated:  # That engine may leave before it has taken them.
            self._successors_expire = 0
        return is_outdated

    def _offers_of_others(self) -> set[offers.Offer]:
        return offers.of_others(self._store, self._owner)
