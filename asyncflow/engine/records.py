"""Read-only views of a run's task instances and their tries."""

from __future__ import annotations

from collections.abc import AsyncIterator
from time import time
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import StoreError
from asyncflow.core.events import LogEntry
from asyncflow.core.states import SKIPPED, TaskInstanceState
from asyncflow.core.values import isolate
from asyncflow.engine.reasons import why
from asyncflow.graph.outputs import RETURN_KEY
from asyncflow.runtime.log import abbreviated
from asyncflow.runtime.rendering import shown_values, templated_values
from asyncflow.runtime.secrets import mask
from asyncflow.runtime.tracebacks import format_error

if TYPE_CHECKING:
    from asyncflow.engine.attempt import Attempt
    from asyncflow.engine.instance import Instance


class TryRecord:
    """One try, as it stood when this was made. Times are seconds since the Unix epoch."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._flow = attempt, attempt.flow  # A run is freed unless it is held.
        self.number = attempt.number
        self.state = attempt.state
        self.reason = attempt.reason
        self.started = attempt.started
        self.ended = attempt.ended
        self.engine_time = attempt.lag
        """How many of its seconds were the engine's."""
        self.error = attempt.error

    @property
    def traceback(self) -> str | None:
        """The error with the user's frames only, and with secrets masked."""
        return None if self.error is None else self._masked(format_error(self.error))

    @property
    def output(self) -> list[LogEntry]:
        """What the try printed and logged."""
        attempt = self._attempt
        if attempt.is_restored and (keeper := attempt.flow.host.keeper):
            return keeper.store.whole_log(attempt.log_source)
        return attempt.log.entries() if attempt.log else []

    async def follow(self) -> AsyncIterator[LogEntry]:
        """A stored try's output from its start, as it comes, until the try has ended."""
        from asyncflow.engine.durable.logs import follow_log

        if (keeper := self._attempt.flow.host.keeper) is None:
            raise StoreError("Following a log needs a store. Use `subscribe_to_output` without.")
        if journal := self._attempt.flow.bus.journal:
            await journal.committed()
        async for entry in follow_log(keeper.store, self._attempt.log_source):
            yield entry

    @property
    def rendered_fields(self) -> dict[str, str]:
        """With a store or a web page, the templated fields as text, with secrets masked."""
        attempt = self._attempt
        task = attempt.step.task
        written = getattr(task, "recorded_fields", None) or shown_values(templated_values(task))
        fields = written if attempt.rendered is None else attempt.rendered
        return {name: self._masked(text) for name, text in fields.items()}

    @property
    def outcome(self) -> str | None:
        """How the try ended, as the last entry of its log. It is written only when it is read."""
        attempt = self._attempt
        if self.error:
            return self.traceback
        if self.state is SKIPPED:
            return f"Skipped: {attempt.reason}"
        if RETURN_KEY in attempt.xcoms and attempt.step.task.show_return_value_in_logs:
            return self._masked(
                f"Returned {attempt.returned or abbreviated(attempt.xcoms[RETURN_KEY])}"
            )
        return None

    @property
    def log(self) -> str:
        return "\n".join([*(entry.text for entry in self.output), *filter(None, [self.outcome])])

    def _masked(self, text: str) -> str:
        return mask(text, self._attempt.run.secrets)

    def __repr__(self) -> str:
        return f"<try {self.number}: {self.state}>"


class InstanceRecord:
    """One task in one run. It follows the run as that goes on."""

    def __init__(self, instance: Instance) -> None:
        self._flow, self._known, self._among = instance.flow, instance, instance.flow.instances
        self.task_id = instance.node.task_id
        self.map_index = instance.map_index

    @property
    def _instance(self) -> Instance:
        """Clearing a run, or reading it anew from a store, gives it new instances."""
        flow = self._flow
        if flow.instances is not self._among and self.task_id in flow.plan.positions:
            task = flow.instance_of(self.task_id)
            if self.map_index < len(task.mapped_items or ()):
                self._known, self._among = task.at(self.map_index), flow.instances
        return self._known

    @property
    def state(self) -> TaskInstanceState | None:
        return self._instance.state

    @property
    def reason(self) -> str:
        """Why it is in its state, or why it still waits."""
        return why(self._instance)

    @property
    def name(self) -> str:
        """Its task's id, and for a mapped instance its index or rendered `map_index_template`."""
        return self.task_id if self.map_index < 0 else f"{self.task_id}[{self.rendered_map_index}]"

    @property
    def rendered_map_index(self) -> str:
        attempt = self._instance.attempt
        return attempt.label if attempt and attempt.label is not None else str(self.map_index)

    @property
    def try_number(self) -> int:
        return self._instance.try_number

    @property
    def tries(self) -> list[TryRecord]:
        found = []
        attempt = self._instance.attempt
        while attempt:
            found.append(TryRecord(attempt))
            attempt = attempt.previous
        return found[::-1]

    @property
    def duration(self) -> float | None:
        """Seconds from the first try's start to the last one's end, since it was last cleared."""
        tries = [each for each in self.tries if each.number > self._instance.cleared_at]
        return (tries[-1].ended or time()) - tries[0].started if tries else None

    @property
    def error(self) -> BaseException | None:
        return self._instance.attempt.error if self._instance.attempt else None

    @property
    def log(self) -> str:
        """The log of its latest try."""
        return TryRecord(self._instance.attempt).log if self._instance.attempt else ""

    @property
    def xcoms(self) -> dict[str, Any]:
        return isolate(self._instance.xcoms)

    def xcom_pull(self, task_ids: str | None = None, key: str = RETURN_KEY) -> Any:
        """For tests that were written for Airflow's `dag.test()`."""
        indexes = None if task_ids else [self.map_index]
        values = isolate(self._flow.pull(task_ids or self.task_id, key, indexes))
        return (
            next(iter(values.values()), None)
            if indexes or -1 in values or not values
            else [*values.values()]
        )

    def __repr__(self) -> str:
        return f"<{self.name}: {self.state}>"
