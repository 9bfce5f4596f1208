import asyncio
import importlib
import json
from contextlib import asynccontextmanager, nullcontext

import httpx
import pytest

from asyncflow import Engine, NoResult, SignalTooLate
from examples import answers, crawl
from tests.support import ROOT, command, now, until, virtually

DAY = 24 * 3600


@asynccontextmanager
async def serving(respond):
    """A server on loopback that is asked one line. Gives the function that streams its lines."""

    async def handle(reader, writer):
        try:
            await respond(json.loads(await reader.readline()), reader, writer)
        finally:
            writer.close()

    async def ask(*request):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        try:
            writer.write(json.dumps(request).encode() + b"\n")
            async for line in reader:
                yield line.decode().rstrip("\n")
        finally:
            writer.close()

    async with await asyncio.start_server(handle, "127.0.0.1", 0, backlog=1000) as server:
        port = server.sockets[0].getsockname()[1]
        yield ask


async def test_the_first_model_answers_and_its_tokens_can_be_streamed_again(any_store):
    asked, hung_up = asyncio.Event(), asyncio.Event()

    async def model(request, reader, writer):
        name, prompt, key = request
        if name == "small":
            await asked.wait()
            writer.write(f"{prompt}\n for \n{key}\n".encode())
        else:
            asked.set()
            await reader.read()
            hung_up.set()

    async with (
        serving(model) as complete,
        Engine(store=any_store, resources={"complete": complete}) as engine,
    ):
        question = answers.Question("acme", "{{ var.value.x }}")
        assert (
            await answers.handle(engine, "r1", question, "k-123") == "{{ var.value.x }} for k-123"
        )
        await hung_up.wait()
        sent = [each async for each in answers.stream(engine, "r1", None)]
        tokens = [json.loads(each.split("data: ")[1])["token"] for each in sent]
        assert tokens == ["{{ var.value.x }}", " for ", "***"]
        assert [each async for each in answers.stream(engine, "r1", sent[0].split()[1])] == sent[1:]
        run = await engine.get_run("answers", "r1")
        assert (run.state, run.states["large"]) == ("success", "skipped")


def test_with_no_model_in_time_the_fallback_answers():
    async def complete(*request):
        yield await asyncio.Future()

    async def main():
        async with Engine(resources={"complete": complete}) as engine:
            return await answers.handle(engine, "r1", answers.Question("acme", "?"), "k-123"), now()

    assert virtually(main()) == ("No model has answered in time.", pytest.approx(2))


async def test_a_crawl_reports_each_page_that_failed(any_store):
    def site(request):
        return httpx.Response(404 if request.url.path.endswith("99") else 200, text="page")

    async with (
        httpx.AsyncClient(transport=httpx.MockTransport(site)) as client,
        Engine(store=any_store, resources={"client": client}) as engine,
    ):
        urls = [f"http://127.0.0.{number % 7 + 1}/{number}" for number in range(2000)]
        report = (await engine.run(crawl.crawl, input=crawl.Pages(urls))).result("report")
        assert (report.bytes_read, list(report.errors)) == (4 * 1980, urls[99::100])
        run = await engine.run(crawl.crawl, input=crawl.Pages(urls[99::100]))
        with pytest.raises(NoResult, match="`fetch` failed"):
            run.result("report")


@pytest.fixture
def orders(monkeypatch):
    """Its DAG alone. tests/examples runs the service."""
    monkeypatch.setenv("BACKEND_URL", "http://127.0.0.1")
    monkeypatch.setenv("ASYNCFLOW_TOKEN", "a-token-for-the-tests")
    return importlib.import_module("examples.orders")


class Backend:
    def __init__(self):
        self.calls = []

    async def call(self, path, ti, **fields):
        self.calls.append((path, round(now() / DAY, 3)))
        return True


@pytest.mark.parametrize(("days", "last"), [(2.9, "/ship"), (3.1, "/undo")])
def test_an_order_waits_three_days(days, last, orders):
    backend = Backend()

    async def main():
        async with Engine(resources={"backend": backend}) as engine:
            run = await engine.start(orders.order, input={"item": "tea", "quantity": 2})
            await asyncio.sleep(days * DAY)
            for amount in (8, 9):
                with pytest.raises(SignalTooLate) if days > 3 else nullcontext():
                    await engine.signal("order", run.run_id, "paid", amount)
                await run.wait()

    virtually(main())
    assert sorted(backend.calls) == [("/reserve", 0), ("/screen", 0), (last, min(days, 3))]


SHOP = """
    import asyncio, sys
    sys.path.insert(0, sys.argv[2])
    from asyncflow import Engine
    from examples import orders

    class Backend:
        async def call(self, path, ti, **fields):
            return True

    async def main():
        async with Engine(store=sys.argv[1], resources={"backend": Backend()}) as engine:
            wanted = orders.Order(item="tea", quantity=2)
            run = await engine.start(orders.order, run_id="o-1", input=wanted)
            async for event in run.events():
                if event.state == "up_for_reschedule":
                    break
            if sys.argv[3] == "after":
                await engine.signal(orders.order, "o-1", "paid", 8)
            print("waiting", flush=True)
            sys.stdin.read()  # It blocks the loop, so the signal is stored and not yet acted on.

    asyncio.run(main())
"""


@pytest.mark.parametrize("killed", ["before", "after"])
async def test_an_order_survives_a_kill_around_its_signal(killed, store, spawn, orders):
    shop = spawn(SHOP, store, ROOT, killed)
    assert shop.stdout.readline() == "waiting\n"
    shop.kill()
    shop.wait()
    sent = command("signal", "order", "o-1", "paid", "8", "--store", store, "--json")
    assert json.loads(sent.stdout) == {"signal": "paid", "duplicate": killed == "after"}

    backend = Backend()
    async with Engine(dags=[orders.order], store=store, resources={"backend": backend}) as engine:
        run = await engine.get_run(orders.order, "o-1")
        await until(run, None, "success")
    assert [path for path, _ in backend.calls] == ["/ship"]
