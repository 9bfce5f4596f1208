"""Running a command in its own process group, from the loop and without a thread."""

import asyncio
import codecs
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from asyncflow.runtime.backend import current_try
from asyncflow.runtime.orphans import MARK_VARIABLE, OUTPUT_WAIT, TERMINATE_WAIT, all_pids

_CHUNK = 65_536


@lru_cache(maxsize=8)
def path_of(program: str, search_path: str | None) -> str:
    import shutil

    return shutil.which(program, path=search_path) or program


async def run_process(
    arguments: Sequence[str],
    *,
    env: Mapping[str, str],
    on_output: Callable[[str], None],
    cwd: str = os.curdir,
    encoding: str = "utf-8",
    on_start: Callable[[], None] = lambda: None,
) -> int:
    """Return the exit code. The output goes to `on_output` and to the running try's log.

    If this is cancelled, the whole process group is gone before it raises.
    """
    decoder = codecs.getincrementaldecoder(encoding)("backslashreplace")
    backend = current_try.get()

    def on_data(data: bytes) -> None:
        on_output(text := decoder.decode(data, not data))
        if backend:
            backend.write_log("stdout", text)

    if backend and (mark := backend.process_mark):
        env = {**env, MARK_VARIABLE: mark}
    group = _ProcessGroup(arguments, env, cwd, on_data)
    pid = group.leader.pid
    guardian = backend.guardian if backend else None
    try:
        if backend and guardian:
            guardian.watch(pid, backend.process_mark, is_command=True)
        on_start()
        await asyncio.wait([group.exited])
        if not group.output_ended.done():
            await asyncio.wait([group.output_ended], timeout=OUTPUT_WAIT)
    except BaseException:
        await group.terminate()
        raise
    finally:
        group.close()
        if guardian:
            guardian.forget(pid)
    return group.leader.wait()


def how_it_ended(code: int) -> str:
    return f"exited with code {code}" if code >= 0 else f"was ended by signal {-code}"


def watch_exit(process: subprocess.Popen[bytes]) -> asyncio.Future[None]:
    loop = asyncio.get_running_loop()
    exited: asyncio.Future[None] = loop.create_future()

    def on_exit() -> None:
        loop.remove_reader(pidfd)
        os.close(pidfd)
        exited.set_result(None)

    def wait_in_thread() -> None:
        process.wait()
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(exited.set_result, None)

    try:
        pidfd = os.pidfd_open(process.pid)
    except (AttributeError, OSError):  # Only Linux has them.
        threading.Thread(target=wait_in_thread, daemon=True).start()
    else:
        loop.add_reader(pidfd, on_exit)
    return exited


def signal_session(leader: int, number: int) -> None:
    """Call it before the leader is reaped, so that its id cannot have gone to another group."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)
    # A program such as `timeout` makes a group of its own, but stays in the leader's session.
    for pid in all_pids():
        with suppress(OSError):
            if os.getsid(pid) == leader != os.getpgid(pid):
                os.kill(pid, number)


class _ProcessGroup:
    def __init__(
        self,
        arguments: Sequence[str],
        env: Mapping[str, str],
        cwd: str,
        on_data: Callable[[bytes], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_data = on_data
        self.output_ended: asyncio.Future[None] = self._loop.create_future()
        self._pipe, child_end = os.pipe()
        try:
            self.leader = subprocess.Popen(
                arguments,
                stdin=subprocess.DEVNULL,
                stdout=child_end,
                stderr=child_end,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        except BaseException:
            os.close(self._pipe)
            raise
        finally:
            os.close(child_end)
        self._loop.add_reader(self._pipe, self._read)
        self.exited = watch_exit(self.leader)

    def _read(self) -> None:
        data = os.read(self._pipe, _CHUNK)
        if not data:
            self._loop.remove_reader(self._pipe)
            self.output_ended.set_result(None)
        self._on_data(data)

    async def terminate(self) -> None:
        """The pipe closes when the last process that holds it ends, which stands for the group."""
        try:
            signal_session(self.leader.pid, signal.SIGTERM)
            await asyncio.wait([self.exited, self.output_ended], timeout=TERMINATE_WAIT)
        finally:
            signal_session(self.leader.pid, signal.SIGKILL)
            self.exited.add_done_callback(lambda _: self.leader.poll())
        await asyncio.wait([self.exited, self.output_ended], timeout=OUTPUT_WAIT)
        self.leader.poll()

    def close(self) -> None:
        self._loop.remove_reader(self._pipe)
        os.close(self._pipe)
