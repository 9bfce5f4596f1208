"""Read-only views of a run's task instances and their tries."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from asyncflow.core.copying import isolate
from asyncflow.core.events import LogEntry
from asyncflow.core.states import SKIPPED, TaskInstanceState
from asyncflow.engine.api.arguments import shown_arguments
from asyncflow.engine.control.storage import storage_of
from asyncflow.engine.state.calls import Called
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.reasons import why
from asyncflow.engine.state.run import RunState
from asyncflow.engine.state.stages import Stream
from asyncflow.engine.state.tries import Try
from asyncflow.graph.outputs import RETURN_KEY
from asyncflow.runtime.calls import awaitable
from asyncflow.runtime.log import abbreviated
from asyncflow.runtime.rendering import shown_values, templated_values
from asyncflow.runtime.secrets import MASK, is_sensitive, mask
from asyncflow.runtime.tracebacks import format_error

_PAGE_CHARACTERS, _PAGE_ENTRIES = 100_000, 1000


class LogPage(NamedTuple):
    entries: list[LogEntry]
    first: int
    """The place of the first of them, to give as `before`."""
    last: int
    has_earlier: bool


class TryRecord:
    """One try, as it stood when this was made. Times are seconds since the Unix epoch."""

    def __init__(self, run: RunState, instance: Instance, record: Try) -> None:
        self._run, self._task, self._record = run, instance.step.task, record
        self._source = run.bus.key, instance.node.task_id, instance.map_index, record.number
        self.number = record.number
        self.state = record.state
        self.reason = record.reason
        self.started = record.started
        self.ended = record.ended
        self.engine_time = record.lag
        """How many of its seconds were the engine's."""
        self.error = record.error

    @property
    def traceback(self) -> str | None:
        """The error with the user's frames only, and with secrets masked."""
        return None if self.error is None else self._masked(format_error(self.error))

    @property
    def rendered_fields(self) -> dict[str, str]:
        """With a store or a web page, the templated fields as text, with secrets masked."""
        task, fields = self._task, self._record.rendered
        if self._record.sources:
            fields = shown_arguments(self._record.sources, self._run.graph)
        elif fields is None:
            fields = getattr(task, "recorded_fields", None) or shown_values(templated_values(task))
        return {name: self._masked(text) for name, text in fields.items()}

    @property
    def outcome(self) -> str | None:
        """How the try ended, as the last entry of its log. It is written only when it is read."""
        record = self._record
        if self.error:
            return self.traceback
        if self.state is SKIPPED:
            return f"Skipped: {record.reason}"
        if RETURN_KEY in record.xcoms and self._task.show_return_value_in_logs:
            shown = record.returned or abbreviated(record.xcoms[RETURN_KEY], self._run.info.secrets)
            return self._masked(f"Returned {shown}")
        return None

    @property
    def xcoms(self) -> dict[str, Any]:
        """Those that this try pushed."""
        return isolate(dict(self._record.xcoms))

    def xcoms_in_brief(self) -> dict[str, str]:
        """Each as a line of text, with secrets masked."""
        secrets = self._run.info.secrets
        return {
            key: MASK if is_sensitive(key) else mask(abbreviated(value, secrets), secrets)
            for key, value in list(self._record.xcoms.items())
        }

    @property
    def output(self) -> list[LogEntry]:
        """What the try printed and logged. It may block briefly on a store."""
        return storage_of(self._run).whole_log(self._source, self._record)

    @property
    def log(self) -> str:
        return "\n".join([*(entry.text for entry in self.output), *filter(None, [self.outcome])])

    aget_output = awaitable(output.fget)  # type: ignore[attr-defined]
    aget_log = awaitable(log.fget)  # type: ignore[attr-defined]

    async def read(self, *, follow: bool = False) -> AsyncIterator[list[LogEntry]]:
        """Its output in pieces. With `follow`, as it comes, until the try has ended."""
        await self._committed()
        async for piece in storage_of(self._run).read_log(
            self._source, self._record, follow=follow
        ):
            yield piece

    async def follow(self) -> AsyncIterator[LogEntry]:
        """A stored try's output from its start, as it comes, until the try has ended."""
        async for piece in self.read(follow=True):
            for entry in piece:
                yield entry

    async def log_page(self, *, before: int | None = None, after: int = 0) -> LogPage:
        """The end of what lies between two places in its output."""

        def read() -> LogPage:
            found: list[tuple[int, LogEntry]] = []
            size, has_earlier = 0, False
            for place, entry in storage.log_backwards(self._source, self._record, before or 2**62):
                has_earlier = place > after and (
                    size > _PAGE_CHARACTERS or len(found) == _PAGE_ENTRIES
                )
                if place <= after or has_earlier:
                    break
                found.append((place, entry))
                size += len(entry.text)
            first, last = (found[-1][0], found[0][0]) if found else (after, after)
            return LogPage([entry for _, entry in reversed(found)], first, last, has_earlier)

        storage = storage_of(self._run)
        await self._committed()
        return await storage.read(read)

    async def _committed(self) -> None:
        if journal := self._run.bus.journal:
            await journal.settled()

    def _masked(self, text: str) -> str:
        return mask(text, self._run.info.secrets)

    def __repr__(self) -> str:
        return f"<try {self.number}: {self.state}>"


class InstanceRecord:
    """One task in one run. It follows the run as that goes on."""

    def __init__(self, run: RunState, instance: Instance) -> None:
        self._run, self._known, self._graph = run, instance, run.graph
        self.dag_id, self.run_id = run.info.dag_id, run.info.run_id
        self.task_id = instance.node.task_id
        self.map_index = instance.map_index

    @property
    def _instance(self) -> Instance:
        """Clearing a run, or reading it anew from a store, gives it new instances."""
        graph = self._run.graph
        if (graph is not self._graph or self._known.is_detached) and self.task_id in graph:
            task = graph[self.task_id]
            if self.map_index < len(task.mapped_items or ()):
                self._known, self._graph = task.at(self.map_index), graph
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
        return self._instance.name

    @property
    def caller(self) -> tuple[str, int] | None:
        """For a call, the task id and the map index of the instance that made it."""
        instance = self._instance
        return instance.call.caller if isinstance(instance, Called) else None

    @property
    def rendered_map_index(self) -> str:
        last = self._instance.last_try
        return last.label if last and last.label is not None else str(self.map_index)

    @property
    def try_number(self) -> int:
        return self._instance.try_number

    @property
    def tries(self) -> list[TryRecord]:
        found, instance = [], self._instance
        record = instance.last_try
        while record:
            found.append(TryRecord(self._run, instance, record))
            record = record.previous
        return found[::-1]

    @property
    def duration(self) -> float | None:
        """Seconds from the first try's start to the last one's end, since it was last cleared."""
        tries = [each for each in self.tries if each.number > self._instance.cleared_at]
        return (tries[-1].ended or self._run.bus.now()) - tries[0].started if tries else None

    @property
    def error(self) -> BaseException | None:
        return self._instance.error

    @property
    def log(self) -> str:
        """The log of its latest try. It may block briefly on a store."""
        instance = self._instance
        return TryRecord(self._run, instance, instance.last_try).log if instance.last_try else ""

    aget_log = awaitable(log.fget)  # type: ignore[attr-defined]

    @property
    def xcoms(self) -> dict[str, Any]:
        instance = self._instance
        whole = instance.values(RETURN_KEY).values() if isinstance(instance, Stream) else ()
        xcoms = instance.xcoms | dict(zip([RETURN_KEY], whole, strict=False))
        return isolate(instance.graph.for_reader(xcoms))

    def xcom_pull(self, task_ids: str | None = None, key: str = RETURN_KEY) -> Any:
        """For tests that were written for Airflow's `dag.test()`."""
        indexes = None if task_ids else [self.map_index]
        values = isolate(self._run.graph.pull(task_ids or self.task_id, key, indexes))
        return (
            next(iter(values.values()), None)
            if indexes or -1 in values or not values
            else [*values.values()]
        )

    def __repr__(self) -> str:
        return f"<{self.name}: {self.state}>"


def instance_of(record: InstanceRecord) -> Instance:
    """For this package alone."""
    return record._instance  # noqa: SLF001
