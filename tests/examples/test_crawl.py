import asyncio
import json
import sys
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from tests.support import ROOT

PER_HOST = 4
PAGE = b"<p>A page</p>"


class FlakySite:
    """Of 100 pages one is missing, one is broken, five fail once and two hang up once."""

    def __init__(self, stall_after):
        self.asked, self.served = Counter(), Counter()
        self.open, self.most_open = Counter(), Counter()
        self.pages_left = stall_after
        self.flowing = asyncio.Event()
        self.stalled = asyncio.Event()

    def status_of(self, number):
        kind, is_first = number % 100, self.asked[number] == 1
        if is_first and kind < 7:
            return 503 if kind < 5 else None
        return {98: 404, 99: 500}.get(kind, 200)

    async def answer(self, host, number):
        self.asked[number] += 1
        self.open[host] += 1
        self.most_open[host] = max(self.most_open[host], self.open[host])
        status = self.status_of(number)
        self.pages_left -= 1
        if self.pages_left < 0:
            if min(self.open.values()) >= PER_HOST:
                self.stalled.set()
            await self.flowing.wait()
        self.open[host] -= 1
        self.served[number] += status == 200
        return status

    async def handle(self, reader, writer):
        host = writer.get_extra_info("sockname")
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                path = (await reader.readuntil(b"\r\n\r\n")).split()[1]
                if not (status := await self.answer(host, int(path[1:]))):
                    break
                head = f"HTTP/1.1 {status} -\r\nContent-Length: {len(PAGE)}\r\n\r\n"
                writer.write(head.encode() + PAGE)
        writer.close()

    @asynccontextmanager
    async def serving(self, hosts, pages):
        async with AsyncExitStack() as stack:
            origins = []
            for number in range(1, hosts + 1):
                server = await asyncio.start_server(self.handle, f"127.0.0.{number}", 0)
                await stack.enter_async_context(server)
                address = server.sockets[0].getsockname()
                self.open[address] = 0
                origins.append("http://{}:{}".format(*address))
            stack.callback(self.flowing.set)
            yield [f"{origins[number % hosts]}/{number}" for number in range(pages)]


async def test_a_killed_crawl_goes_on_and_reports_what_failed(spawn, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("no_proxy", "*")
    crawl = [sys.executable, "-m", "examples.crawl", "urls.txt", "crawl.db"]
    site = FlakySite(stall_after=150)
    async with site.serving(hosts=3, pages=300) as urls:
        (tmp_path / "urls.txt").write_text("\n".join(urls))
        killed = spawn(crawl)
        await site.stalled.wait()
        killed.kill()
        killed.wait()
        site.flowing.set()
        output, _ = await asyncio.to_thread(spawn(crawl).communicate)

    report = json.loads(output)
    assert (report["fetched"], report["bytes_read"]) == (294, 294 * len(PAGE))
    assert set(report["errors"]) == {*urls[98::100], *urls[99::100]}
    assert "no such page" in report["errors"][urls[298]]
    assert "500" in report["errors"][urls[299]]
    assert (site.asked[298], site.asked[299]) == (1, 4)
    assert set(site.most_open.values()) == {PER_HOST}
    assert site.served.total() - 294 <= 3 * PER_HOST  # Only what the kill cut off is fetched twice.
