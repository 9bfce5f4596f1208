"""The facts of a run that never change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any

from asyncflow.core.dates import iso, to_utc
from asyncflow.core.events import AssetUpdate, Partition
from asyncflow.core.states import DagRunType
from asyncflow.runtime.secrets import secrets_in
from asyncflow.runtime.secrets.registry import Scope
from asyncflow.runtime.secrets.spellings import spellings_of
from asyncflow.runtime.state import Shelf

if TYPE_CHECKING:
    from pendulum import DateTime

    from asyncflow.graph.dag import DAG
    from asyncflow.graph.timetables import DataInterval

LOST = object()


class RunInfo:
    """Dates are worked out on first use, so a run whose tasks read none pays for none."""

    has_unstored_secrets = False
    input: Any = None
    resources: Mapping[str, Any] = {}
    """Resources given to this run alone. One that did not outlive its process is `LOST`."""
    deadline: float | None = None
    run_type = DagRunType.MANUAL
    due: float | None = None
    """When its schedule made it due."""
    updates: Sequence[AssetUpdate] = ()
    """The asset updates that made it due."""
    partition: Partition | None = None
    parent: int | None = None
    """The key of the stored run whose task started it."""
    tenant = ""
    labels: Mapping[str, str] = {}
    start_at: float | None = None
    input_with_members: Any = None
    """For one that is enqueued by id: its plain input, but for the members of enums."""
    first_ids: Mapping[str, str] = {}
    """For each task that has been renamed during the run, the id that it began with."""

    def __init__(
        self,
        dag: DAG,
        run_id: str,
        conf: dict[str, Any],
        created: float,
        logical_date: datetime | None = None,
        data_interval: DataInterval | None = None,
    ) -> None:
        self.dag = dag
        self.dag_id = dag.dag_id
        self.run_id: str = run_id
        self.conf: dict[str, Any] = conf
        self.created: float = created
        self.logical_time = logical_date.timestamp() if logical_date else created
        self.ended: float | None = None
        self.has_own_interval = data_interval is not None
        if data_interval:
            self.data_interval = data_interval

    @property
    def has_dates(self) -> bool:
        """If false, its tasks see no dates, and its logical date only orders it among runs."""
        return self.run_type is not DagRunType.ASSET_TRIGGERED and not self.partition

    def first_id(self, task_id: str) -> str:
        """A task's idempotency key and its state go by this."""
        return self.first_ids.get(task_id, task_id)

    @property
    def delay_reason(self) -> str:
        return f"it is to start at {iso(self.start_at)}" if self.start_at else ""

    @property
    def named_texts(self) -> list[str]:
        """The texts of `named_secrets`, without creating that for a run that has none."""
        return list(self.named_secrets.texts) if "_scope" in vars(self) else []

    @property
    def shelf(self) -> Shelf:
        """Its tasks' state, if it has no store. Two threads that ask at once get the same."""
        shelf: Shelf = vars(self).setdefault("_shelf", Shelf())
        return shelf

    @property
    def named_secrets(self) -> Scope:
        """The secrets that its tasks have given to `mask_secret`."""
        scope: Scope = vars(self).get("_scope") or vars(self).setdefault("_scope", Scope())
        return scope

    def under(self, dag: DAG, input: Any) -> RunInfo:
        """The same run under another version of its DAG, with that one's classes in its input."""
        self.shelf, self.named_secrets  # Create them now, so that the copy shares them.
        twin = copy(self)
        twin.dag, twin.input = dag, input
        vars(twin).pop("secrets", None)
        return twin

    @cached_property
    def logical_date(self) -> DateTime:
        return to_utc(self.logical_time)

    @cached_property
    def data_interval(self) -> DataInterval:
        return self.dag.timetable.infer_manual_data_interval(run_after=self.logical_date)

    def find_secrets(self) -> None:
        """Now, in a thread if need be, rather than on the loop for the first line of a log."""
        self.given_secrets

    @cached_property
    def given_secrets(self) -> set[str]:
        return secrets_in([self.conf, self.input]) if self.conf or self.input is not None else set()

    @cached_property
    def secrets(self) -> list[str]:
        """Spellings of the secrets in its conf, params, input and resources, masked in this run."""
        found = self.given_secrets
        if self.dag.params or self.resources:
            texts = [value for value in self.resources.values() if isinstance(value, str)]
            found = found | secrets_in([dict(self.dag.params), self.resources, {"secret": texts}])
        return [*{spelling for secret in found for spelling in spellings_of(secret)}]

    def add_resources(self, resources: Mapping[str, Any], *, replace: bool = False) -> None:
        kept = {name: value for name, value in self.resources.items() if value is not LOST}
        self.resources = {**self.resources, **resources, **({} if replace else kept)}
        vars(self).pop("secrets", None)
