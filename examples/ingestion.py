"""An ingestion of many items, some of which fail."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

from asyncflow import DAG, Engine, Limit, Outcome, Resource, task

Download = Callable[[str], Awaitable[bytes]]


@dataclass
class Batch:
    urls: list[str]


@dataclass
class Report:
    bytes_read: int
    errors: dict[str, str]


def host_of(url: str) -> str:
    return urlsplit(url).netloc


@task(limit=Limit(concurrency=16, key=host_of), max_failures=0.02, on_interrupt="rerun")
async def fetch(url: str, download: Download = Resource()) -> int:
    return len(await download(url))


@task
def report(outcomes: list[Outcome[int]]) -> Report:
    errors = {each.input: each.error for each in outcomes if each.error}
    return Report(sum(each.value or 0 for each in outcomes), errors)


with DAG("ingestion", input=Batch) as ingestion:
    report(fetch.expand(url=ingestion.input.urls).outcomes())


async def ingest(engine: Engine, urls: list[str], download: Download) -> Report:
    """Raises `NoResult` if more than 2% fail."""
    run = await engine.run(ingestion, input=Batch(urls), resources={"download": download})
    result: Report = run.result("report")
    return result
