"""A stream's try: putting its items into its feed, unless they are there already."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from asyncflow.core.copying import isolate
from asyncflow.core.errors import AirflowFailException, AirflowTaskTerminated
from asyncflow.core.fingerprints import fingerprint
from asyncflow.core.values import ATOMS, Undecodable
from asyncflow.engine.capacity import slots
from asyncflow.engine.control.inboxes import RECEIVER
from asyncflow.engine.state.phases import SUSPENDING
from asyncflow.engine.state.renewal import renewed
from asyncflow.engine.state.stages import Stage, Stream
from asyncflow.engine.tries.cursors import START, Cursor, CursorShelf
from asyncflow.engine.tries.matching import Unmatched
from asyncflow.graph.outputs import RETURN_KEY, items_of
from asyncflow.runtime.calls import without_blocking
from asyncflow.runtime.state import Shelf

if TYPE_CHECKING:
    from asyncflow.engine.state.calls import Called
    from asyncflow.engine.state.saved import Place
    from asyncflow.engine.tries.attempt import Attempt

_AT_ONCE = 32
_MOST_UNWRITTEN = 1024


class Producer:
    def __init__(self, attempt: Attempt) -> None:
        assert isinstance(attempt.instance, Stream)
        self._attempt, self._stream = attempt, attempt.instance
        self.began_after = self._stream.began_after
        self.cursor = START
        """The one that the generator goes by."""
        self._cursors: dict[int, Cursor] = {}
        """By position, that of each value which it has read. Any may be the one."""
        self.lacks_a_value = False
        """It has looked for one that is not set, which may be a cursor at its very beginning."""
        self._unmatched: Unmatched | None = None
        """From its first item on."""
        self._yielded = 0
        self.written: set[str] = set()
        """The names of the values that it has set."""
        self._parked_at = wait.items if (wait := attempt.record.wait) else 0
        self._passed = 0
        """So many of its feed's items cannot come again."""
        self.has_message = self.is_waiting = False

    @property
    def _calls(self) -> Sequence[Called]:
        ledger = self._stream.graph.ledgers.get((self._attempt.task_id, self._attempt.map_index))
        return ledger.calls if ledger else ()

    @property
    def any_call(self) -> Place | None:
        return next(((each.node.task_id, each.map_index) for each in self._calls), None)

    def remembers(self, call: Place) -> bool:
        """False once a clear has forgotten its calls."""
        task_id, index = call
        called: Any = task_id in self._stream.graph and self._stream.graph[task_id]
        return bool(called and index in called.members and called.members[index].call.caller)

    @property
    def position(self) -> int:
        """How many of its feed's items lie before a cursor that is set now."""
        size = self._stream.feed.contents.size
        return size - self._unmatched.count if self._unmatched else self.cursor.position

    def position_of_call(self, task_id: str) -> int:
        """A message that it asks for after a clear comes after all the items that were kept."""
        is_after_all = task_id == RECEIVER and self._stream.cleared_at
        return self._stream.feed.contents.size if is_after_all else self.position

    def note_message(self) -> None:
        """A clear has forgotten the messages that earlier items came from, so none is repeated."""
        if not self.has_message:
            first = next(each for each in self._calls if each.node.task_id == RECEIVER)
            self.has_message, self._passed = True, first.call.position if first.was_cleared else 0

    def cursor_for_now(self) -> Cursor:
        caller, size = self._attempt.caller, self._stream.feed.contents.size
        calls = max(self.cursor.calls, caller.last_order if caller else 0)
        bounds = self._unmatched.bounds(size) if self._unmatched else self.cursor.bounds
        return Cursor(self.position, calls, bounds)

    def note_cursor(self, cursor: Cursor) -> None:
        if not self._unmatched:
            self._cursors[cursor.position] = max(cursor, self._cursors.get(cursor.position, cursor))
            self._go_by(max(self._cursors))

    def note_call(self, made_at: int | None) -> None:
        """Before its first item, a call that it had made right after a value shows the cursor."""
        if not self._unmatched and self._cursors:
            is_cursor = made_at in self._cursors or (made_at == 0 and self.lacks_a_value)
            self._go_by((made_at or 0) if is_cursor else max(self._cursors))

    def _go_by(self, position: int) -> None:
        self.cursor = self._cursors.get(position, START)

    def guarding(self, shelf: Shelf) -> Shelf:
        return CursorShelf(shelf, self)

    async def put(self, item: Any) -> None:
        attempt, stream = self._attempt, self._stream
        value, data = await without_blocking(self._own, item)
        if not self._unmatched:
            given = stream.feed.contents, self.cursor.bounds, self._as_it_would_come
            self._unmatched = await without_blocking(Unmatched, *given)
        unmatched = self._unmatched
        if self._parked_at and attempt.caller and not attempt.caller.is_replaying:
            self._passed, self._parked_at = self._parked_at, 0
        if self._passed:
            unmatched.drop_before(self._passed)
            self._passed = 0
        self._yielded += 1
        if not self._yielded % _AT_ONCE:
            journal = stream.graph.bus.journal if not self._yielded % _MOST_UNWRITTEN else None
            await (journal.committed() if journal else asyncio.sleep(0))
        if unmatched.count and unmatched.match(await without_blocking(fingerprint, value)):
            return
        while stream.feed.is_full or attempt.owner.sweeps:
            await self._await_room()
        self._require_going()
        self._require_use()
        stream.feed.add(value, data)
        if stream.feed.is_full:
            await self._await_room()

    def _as_it_would_come(self, item: Any) -> Any:
        """A recorded one."""
        if self._stream.graph.is_mixed:
            item = renewed(item, self._attempt.load, is_strict=True)
        if type(item) is Undecodable:
            raise AirflowFailException(
                f"it might repeat items, as a recorded one cannot be read: {item.problem}. Mend "
                "that class and retry, or clear the stream with its downstream to begin again."
            )
        return item

    def _own(self, item: Any) -> tuple[Any, bytes | None]:
        value = item if type(item) in ATOMS else isolate(item)
        if journal := self._stream.graph.bus.journal:
            data, value = journal.round_trip(RETURN_KEY, value, {})
            return value, data
        return value, None

    async def _await_room(self) -> None:
        attempt = self._attempt
        self._require_going()
        if self._stream.feed.is_full:
            if attempt.remote:
                attempt.remote.free_its_worker()
            async with attempt.standing_aside(wholly=True), self._lending_limit():
                self.is_waiting = True
                try:
                    await self._stream.await_room()
                finally:
                    self.is_waiting = False
        await attempt.owner.until_swept()

    @asynccontextmanager
    async def _lending_limit(self) -> AsyncIterator[None]:
        """If its stages have its `Limit` too, they must not wait for it while it waits for them."""
        attempt, own = self._attempt, {each.name for each in self._stream.node.task._bounds.limit}
        feeds = (f for f in self._stream.graph.feeds.values() if f.plan.root is self._stream.node)
        theirs = (stage.node.task._bounds.limit for feed in feeds for stage in feed.stages)
        is_shared = any(each.name in own for limits in theirs for each in limits)
        keyed = attempt.keyed.claim if is_shared and attempt.keyed else ()
        attempt.open_claim, lent = slots.release_some(attempt.open_claim, keyed.__contains__)
        yield
        taken = await attempt.await_slots(lent)
        attempt.open_claim += taken

    def _require_use(self) -> None:
        """An endless source would otherwise go on for nothing."""
        stream = self._stream
        takers = [stream.graph[name] for name in stream.node.task.downstream_task_ids]
        if takers and all(isinstance(each, Stage) and each.cut for each in takers):
            raise AirflowFailException("all that is mapped over it has been stopped")

    def _require_going(self) -> None:
        attempt = self._attempt
        attempt.refuse_if_stopped()
        if (run := attempt.owner).stopper and run.stops(self._stream):
            raise AirflowTaskTerminated(run.stopper.reason)
        if self._stream.is_detached or (run.phase is SUSPENDING and attempt.step.reruns):
            raise attempt.suspend_with(run.shared) or asyncio.CancelledError

    async def finish(self) -> None:
        """If it has returned a list instead, as a test's stand-in does, that has its items."""
        result, feed = self._attempt.record.xcoms.get(RETURN_KEY), self._stream.feed
        if not self._yielded and result is not None and (feed.stages or feed.below):
            for item in items_of(result, f"`{self._attempt.task_id}`"):
                await self.put(item)
