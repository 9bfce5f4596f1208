"""A scratch Dask cluster on loopback: a scheduler and workers in processes of their own."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers.processes import LOOPBACK, free_port

_QUIET = {"DASK_LOGGING__DISTRIBUTED": "error", "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES": "[]"}


class Cluster:
    def __init__(self, folder: Path, protocol: str, settings: Mapping[str, str]) -> None:
        self.folder, self._protocol, self._settings = folder, protocol, settings
        self.processes: list[subprocess.Popen[bytes]] = []
        port = free_port()
        self.address = f"{protocol}://{LOOPBACK}:{port}"
        self._start("scheduler", "--port", str(port))

    def add_worker(self, *options: str, threads: int = 2) -> subprocess.Popen[bytes]:
        return self._start("worker", self.address, "--no-nanny", f"--nthreads={threads}", *options)

    def _start(self, *words: str) -> subprocess.Popen[bytes]:
        # Even with no dashboard there is an HTTP port, so that gets an address too.
        where = ["--host", LOOPBACK, "--protocol", self._protocol, "--no-dashboard"]
        command = [
            sys.executable,
            "-m",
            "dask",
            *words,
            *where,
            f"--dashboard-address={LOOPBACK}:0",
        ]
        env = os.environ | _QUIET | {"TMPDIR": str(self.folder)}
        with open(self.folder / "dask.log", "ab") as log:
            process = subprocess.Popen(
                command, env=env | dict(self._settings), cwd=self.folder, stdout=log, stderr=log
            )
        self.processes.append(process)
        return process


@contextmanager
def scratch_cluster(folder: Path, protocol: str = "tcp", **settings: str) -> Iterator[Cluster]:
    """It has no worker yet. The settings are environment variables."""
    cluster = Cluster(folder, protocol, settings)
    try:
        yield cluster
    finally:
        for process in cluster.processes:
            process.kill()
            process.wait()
