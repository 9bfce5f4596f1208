"""The DAGs that an engine knows, and which version of each is the current one."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol
from weakref import WeakSet, WeakValueDictionary

from asyncflow.core.errors import DagNotFound
from asyncflow.core.wording import did_you_mean
from asyncflow.graph.dag import DAG, by_version, top_of, with_subdags


class DagSource(Protocol):
    """A folder of files that change."""

    is_starting: bool

    async def refresh(self, dag_id: str) -> None:
        """Load its file again if that has changed, or is old."""

    def why_missing(self, dag_id: str, file: str | None) -> str | None:
        """If this DAG is its own, though no file builds it now."""


class Catalog:
    """An id stands for the version that was given last. Others serve their own runs."""

    def __init__(self, dags: Mapping[str, DAG] | Iterable[DAG]) -> None:
        listed = [*getattr(dags, "earlier", ())] if isinstance(dags, Mapping) else list(dags)
        self.given = given = dags if isinstance(dags, Mapping) else {d.dag_id: d for d in listed}
        self._given_versions = by_version(listed)
        self._scheduled_versions: dict[str, dict[str | None, DAG]] = {}
        self.revision = 0
        """Grows with each change to the ids and versions that it has."""
        self._scheduled: dict[str, DAG] = {}
        self.dags: Mapping[str, DAG] = ChainMap(self._scheduled, given)  # type: ignore[arg-type]
        self._ever_scheduled: WeakSet[DAG] = WeakSet()
        self._recently_run: WeakValueDictionary[str, DAG] = WeakValueDictionary()
        self.source: DagSource | None = None
        self.is_paused: Callable[[str], bool | None] = lambda dag_id: None
        """A scheduler puts its own here."""

    def add(self, dag: DAG) -> None:
        versions = self._scheduled_versions.setdefault(dag.dag_id, {})
        before = self._scheduled.get(dag.dag_id)
        self.revision += before is None or before.version != dag.version
        self._scheduled[dag.dag_id] = versions[dag.version] = dag
        self._ever_scheduled.add(dag)

    def remove(self, dag_id: str) -> None:
        del self._scheduled[dag_id], self._scheduled_versions[dag_id]
        self.revision += 1

    def version(self, dag_id: str, version: str | None) -> DAG | None:
        scheduled = self._scheduled_versions.get(dag_id, {}).get(version)
        latest = self.given.get(dag_id)
        given = latest if latest and latest.version == version else None
        return scheduled or given or self._given_versions.get((dag_id, version))

    def versions(self) -> set[tuple[str, str, str]]:
        """Each DAG's id and version, and the version that new runs of that id get."""
        scheduled = (dag for each in self._scheduled_versions.values() for dag in each.values())
        dags = *self.given.values(), *self._given_versions.values(), *scheduled
        return {(d.dag_id, d.version or "", self.dags[d.dag_id].version or "") for d in dags}

    def is_kin(self, own: DAG, other: DAG) -> bool:
        """Whether they are one DAG, or one has taken the other's place."""
        return own is other or (own in self._ever_scheduled and other in self._ever_scheduled)

    def follow(self, source: DagSource | None) -> None:
        self.source = source

    def note_run(self, dag: DAG) -> None:
        if self._recently_run.get(dag.dag_id) is not dag:
            self._recently_run[dag.dag_id] = dag

    def ids(self) -> set[str]:
        return {*self.dags, *self._recently_run}

    def get(self, dag_id: str) -> DAG | None:
        """One that the engine was given, or else one that it has run. It loads no file."""
        if dag_id in self.dags:
            return self.dags[dag_id]
        is_gone = self.source and self.source.why_missing(dag_id, None)
        return None if is_gone else self._recently_run.get(dag_id)

    def find(self, dag_id: str) -> DAG:
        """The same, but it may look in other files, and raises `DagNotFound`."""
        try:
            return self._scheduled.get(dag_id) or self.given[dag_id]
        except KeyError as missing:
            self.refuse_if_missing(dag_id)
            if dag := self._recently_run.get(dag_id):
                return dag
            if isinstance(missing, DagNotFound):  # It knows why, such as a file that is broken.
                raise
        raise DagNotFound(
            f"There is no DAG `{dag_id}` in Engine(dags=...), or beside the file that the command "
            f"runs.{did_you_mean(dag_id, self.dags)}"
        )

    def refuse_if_missing(self, dag_id: str, file: str | None = None) -> None:
        if (
            self.source
            and dag_id not in self.dags
            and (why := self.source.why_missing(dag_id, file))
        ):
            raise DagNotFound(why)

    async def refresh(self, dag_id: str) -> None:
        if self.source:
            await self.source.refresh(dag_id)

    async def current(self, dag: DAG) -> DAG:
        """Whatever has taken its place. Raises `DagNotFound` if its file is broken or gone."""
        if (top := top_of(dag)) not in self._ever_scheduled:
            return dag
        await self.refresh(top.dag_id)
        self.refuse_if_missing(top.dag_id)
        if (latest := self._scheduled_versions.get(top.dag_id, {}).get(top.version, top)) is top:
            return dag
        for each in with_subdags([latest]):
            if each.dag_id == dag.dag_id:
                return each
        raise DagNotFound(f"The DAG `{top.dag_id}` has no SubDAG `{dag.dag_id}` now.")
