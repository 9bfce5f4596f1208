"""`examples/pipeline.py` on a mock source, killed once, and again a day later.

python -m benchmarks.pipeline [DOCUMENTS]
"""

import asyncio
import json
import os
import signal
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Awaitable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

PAGE, EVERY_CHANGED = 100, 100
ROOT = Path(__file__).parents[1]


class Source:
    """Documents of 2 kB, over HTTP. On its second day one in a hundred has changed."""

    def __init__(self, size: int) -> None:
        self.size, self.day = size, 1
        self.downloads, self.listings = Counter[int](), 0
        self.is_half_read = asyncio.Event()

    def version_of(self, number: int) -> int:
        return 1 if number % EVERY_CHANGED else self.day

    def _body(self, path: str) -> str:
        if "?after=" in path:
            self.listings += 1
            first = int(path.partition("=")[2] or 0)
            last = min(first + PAGE, self.size)
            entries = [{"id": n, "version": self.version_of(n)} for n in range(first, last)]
            return json.dumps({"entries": entries, "next": str(last) if last < self.size else None})
        self.downloads[number := int(path.rpartition("/")[2])] += 1
        if len(self.downloads) > self.size // 2:
            self.is_half_read.set()
        return f"Document {number}\n{'word ' * 400}"

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                body = self._body((await reader.readuntil(b"\r\n\r\n")).split()[1].decode())
                head = f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n"
                writer.write((head + body).encode())


@dataclass
class Figures:
    first_batch: float = 0
    """Seconds from the start of the process."""
    peak_mb: float = 0
    downloaded_twice: int = 0
    listed_twice: int = 0
    first_day: float = 0
    second_day: float = 0
    second_day_downloads: int = 0


def versions_in(folder: Path) -> dict[int, int]:
    with closing(sqlite3.connect(folder / "index.db")) as db, suppress(sqlite3.OperationalError):
        return dict(db.execute("SELECT id, version FROM documents"))
    return {}


async def measure(size: int, folder: Path) -> Figures:
    async def run(killed_at: Awaitable[None] | None = None) -> float:
        start, env = perf_counter(), os.environ | {"PYTHONPATH": str(ROOT), "no_proxy": "*"}
        words = sys.executable, "-m", "examples.pipeline", url, f"day-{source.day}"
        with subprocess.Popen(words, cwd=folder, env=env, stdout=subprocess.DEVNULL) as process:
            ending = asyncio.ensure_future(asyncio.to_thread(os.wait4, process.pid, 0))
            try:
                waits = [ending, *([asyncio.ensure_future(killed_at)] if killed_at else [])]
                await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            finally:
                if not ending.done():
                    os.kill(process.pid, signal.SIGKILL)
            _, status, usage = await ending
        if os.waitstatus_to_exitcode(status) != (-signal.SIGKILL if killed_at else 0):
            raise RuntimeError("the pipeline has not ended as it should")
        if not killed_at and versions_in(folder) != {n: source.version_of(n) for n in range(size)}:
            raise RuntimeError("the index is wrong")
        figures.peak_mb = max(figures.peak_mb, usage.ru_maxrss / 1024)
        return perf_counter() - start

    async def halfway() -> None:
        start = perf_counter()
        while not versions_in(folder):
            await asyncio.sleep(0.02)
        figures.first_batch = perf_counter() - start
        await source.is_half_read.wait()

    source, figures = Source(size), Figures()
    async with await asyncio.start_server(source.serve, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        figures.first_day = await run(killed_at=halfway()) + await run()
        figures.downloaded_twice = source.downloads.total() - size
        figures.listed_twice = source.listings - -(-size // PAGE)
        source.day, source.downloads = 2, Counter()
        figures.second_day = await run()
        figures.second_day_downloads = source.downloads.total()
    return figures


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200_000
    with tempfile.TemporaryDirectory(dir=".", prefix=".bench-") as scratch:
        found = asyncio.run(measure(count, Path(scratch).resolve()))
    print(f"| A pipeline of {count:,} documents | Result |\n| --- | --- |")
    print(f"| Its first batch | {found.first_batch:.1f} s after its process starts |")
    print(f"| Peak memory | {found.peak_mb:.0f} MB |")
    print(
        f"| The first day, killed halfway | {found.first_day:.0f} s; {found.downloaded_twice} "
        f"downloads and {found.listed_twice} listings repeated |"
    )
    print(
        f"| The second day | {found.second_day:.0f} s; {found.second_day_downloads:,} downloads |"
    )
