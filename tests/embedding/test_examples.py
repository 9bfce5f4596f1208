import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager
from decimal import Decimal

import pytest

from asyncflow import Engine, NoResult
from examples import answers, ingestion, orders
from tests.support import ROOT, command, now, until, virtually

DAY = 24 * 3600


def test_they_pass_a_type_checker():
    words = [sys.executable, "-m", "mypy", "--strict", "examples"]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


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


async def test_an_ingestion_reports_each_item_that_failed(any_store):
    async def page(request, reader, writer):
        writer.write(b"" if request[0].endswith("99") else b"page\n")

    async with serving(page) as ask, Engine(store=any_store) as engine:

        async def download(url):
            (line,) = [line async for line in ask(url)]
            return line.encode()

        urls = [f"http://host{number % 7}/{number}" for number in range(2000)]
        report = await ingestion.ingest(engine, urls, download)
        assert (report.bytes_read, list(report.errors)) == (4 * 1980, urls[99::100])
        with pytest.raises(NoResult, match="`fetch` failed"):
            await ingestion.ingest(engine, urls[99::100], download)


@pytest.mark.parametrize(
    ("days", "reply", "last"),
    [(2.9, "thanks", "ship 2 tea for 8"), (3.1, "refund", "release 2 tea")],
)
def test_an_order_waits_three_days(days, reply, last):
    done = []

    async def warehouse(line):
        done.append((line, round(now() / DAY, 3)))

    async def main():
        async with Engine(resources={"warehouse": warehouse}) as engine:
            run = await orders.place(engine, "o-1", orders.Order(item="tea", quantity=2))
            await asyncio.sleep(days * DAY)
            assert await orders.on_payment(engine, "o-1", Decimal(8)) == reply
            await run.wait()
            assert await orders.on_payment(engine, "o-1", Decimal(9)) == reply

    virtually(main())
    assert done == [("reserve 2 tea", 0), (last, min(days, 3))]


SHOP = """
    import asyncio, sys
    sys.path.insert(0, sys.argv[2])
    from decimal import Decimal
    from asyncflow import Engine
    from examples import orders

    async def warehouse(line):
        print(line, file=sys.__stdout__, flush=True)

    async def main():
        async with Engine(store=sys.argv[1], resources={"warehouse": warehouse}) as engine:
            run = await orders.place(engine, "o-1", orders.Order(item="tea", quantity=2))
            async for event in run.events():
                if event.state == "up_for_reschedule":
                    break
            if sys.argv[3] == "after":
                await orders.on_payment(engine, "o-1", Decimal(8))
            print("waiting", flush=True)
            sys.stdin.read()  # It blocks the loop, so the signal is stored and not yet acted on.

    asyncio.run(main())
"""


@pytest.mark.parametrize("killed", ["before", "after"])
async def test_an_order_survives_a_kill_around_its_signal(killed, store, spawn):
    shop = spawn(SHOP, store, ROOT, killed)
    done = list(iter(shop.stdout.readline, "waiting\n"))
    shop.kill()
    shop.wait()
    sent = command("signal", "order", "o-1", "paid", "8", "--store", store, "--json")
    assert json.loads(sent.stdout) == {"signal": "paid", "duplicate": killed == "after"}

    async def warehouse(line):
        done.append(f"{line}\n")

    async with Engine(
        dags=[orders.order], store=store, resources={"warehouse": warehouse}
    ) as engine:
        run = await engine.get_run(orders.order, "o-1")
        await until(run, None, "success")
    assert done == ["reserve 2 tea\n", "ship 2 tea for 8\n"]
