"""Loading a file in a child first, where a crash or a hang does the engine no harm."""

from __future__ import annotations

import asyncio
import re
import signal
from contextlib import suppress
from functools import partial
from typing import Any

from asyncflow.core.errors import DagLoadError, Location
from asyncflow.engine.api.internals import Internals
from asyncflow.executors.link import Frame, Kind
from asyncflow.executors.messages import DagPayload
from asyncflow.executors.processes import WorkerProcess
from asyncflow.executors.wire import Wire, loads
from asyncflow.graph.source import DagFile

_DUMP_WAIT = 1.0
_KEPT_OUTPUT = 100_000


class Trial:
    def __init__(self, internals: Internals, worker: WorkerProcess, file: DagFile) -> None:
        self._internals, self._worker, self._file = internals, worker, file
        self._output = b""
        self.has_hung = self.has_loaded = False

    async def problem(self, timeout: float) -> DagLoadError | None:
        """A crash or a hang. An exception is left to the engine's load, which reports it better."""
        try:
            payload = DagPayload(None, self._file, None, True)
            self._worker.send(Frame(Kind.PREPARE, 0, Wire().dumps(("", payload))))
            async with asyncio.timeout(timeout):
                how = await self._serve()
            message = how and f"It crashes Python: the process that loaded it {how}."
        except TimeoutError:
            self.has_hung, message = True, f"It was still loading after {timeout:g} s."
            self._worker.signal(signal.SIGABRT)  # It then says where it is.
            with suppress(TimeoutError):
                await asyncio.wait_for(self._serve(), _DUMP_WAIT)
        finally:
            self._worker.release()
        path = re.escape(str(self._file.path).encode("ascii", "backslashreplace"))
        line = re.search(rb'File "%s", line (\d+)' % path, self._output)
        place = Location(str(self._file.path), int(line[1]) if line else None)
        return DagLoadError(message, place) if message else None

    async def _serve(self) -> str | None:
        """Returns how the child died, if it did."""
        while (frame := await self._worker.receive()).kind != Kind.ENDED:
            if frame.kind == Kind.DIED:
                return frame.data.decode()
            if frame.kind == Kind.OUTPUT:
                self._output = (self._output + frame.data)[-_KEPT_OUTPUT:]
            elif frame.number:
                try:
                    kind, answer = Kind.REPLY, await self._answer(*loads(frame.data)[:2])
                except Exception as error:
                    kind, answer = Kind.RAISE, error
                self._worker.send(Frame(kind, frame.number, Wire().dumps(answer)))
        self.has_loaded = not frame.data
        return None

    async def _answer(self, name: str, args: Any) -> Any:
        """It only reads, as the load that counts is the engine's."""
        if name in ("vault.get_variable", "vault.get_connection"):
            read = getattr(self._internals.vault, name.removeprefix("vault."))
            return await self._internals.read(partial(read, *args))
        return None
