"""What the worker asks of an engine. The working folder is its own, and starts empty."""

import asyncio
import subprocess
import sys
from collections.abc import Callable
from contextlib import AsyncExitStack
from urllib.request import urlopen

from benchmarks.peers import workloads
from benchmarks.peers.service import Serve
from benchmarks.peers.workloads import Case, Stamp

RunOnce = Callable[[str], object]
"""Runs the graph to its end under a run id. It may be async."""


class Adapter:
    packages: tuple[str, ...] = ()

    def __init__(self, config: str) -> None:
        self.config = config
        self.exit_stack = AsyncExitStack()

    async def start(self, cases: list[Case]) -> None:
        pass

    async def build(self, case: Case) -> RunOnce:
        raise NotImplementedError

    async def build_real(self, case: Case) -> RunOnce:
        """A chain of real tasks, whose run gives the last one's result."""
        raise NotImplementedError

    async def build_service(self) -> Serve:
        raise NotImplementedError

    def prepare(self, case: Case, run_ids: list[str]) -> None:
        """Before a repetition, and not timed."""

    async def settle(self, case: Case) -> dict:
        """After a repetition, and not timed. Returns details to record."""
        return {}

    def take_stamps(self) -> list[Stamp]:
        return workloads.take_stamps()


def start_server(*module_and_arguments: str) -> subprocess.Popen:
    """It lives until the turn ends, when the harness kills the worker's whole tree."""
    return subprocess.Popen([sys.executable, "-m", *module_and_arguments])


async def wait_until_up(url: str, *servers: subprocess.Popen) -> None:
    while all(server.poll() is None for server in servers):
        try:
            with urlopen(url):
                return
        except OSError:
            await asyncio.sleep(0.2)
    raise RuntimeError("a server exited")
