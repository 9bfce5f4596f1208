"""Fetches a list of pages, a few at a time from each host, and reports those that failed.

    python -m examples.crawl urls.txt crawl.db

If it is killed, the same command goes on from where it was. It needs httpx.
"""

import asyncio
import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import urlsplit

import httpx

from asyncflow import DAG, AirflowFailException, Engine, Limit, Outcome, Resource, task


@dataclass
class Pages:
    urls: list[str]


@dataclass
class Report:
    fetched: int
    bytes_read: int
    errors: dict[str, str]


def host_of(url: str) -> str:
    return urlsplit(url).netloc


@task(
    limit=Limit(concurrency=4, key=host_of),
    retries=3,
    retry_delay=0.1,
    retry_exponential_backoff=True,
    execution_timeout=30,
    on_interrupt="rerun",
    max_failures=0.1,
)
async def fetch(url: str, client: httpx.AsyncClient = Resource()) -> int:
    response = await client.get(url)
    if response.status_code in (404, 410):
        raise AirflowFailException("There is no such page.")
    return len(response.raise_for_status().content)


@task(on_interrupt="rerun")
def report(outcomes: list[Outcome[int]]) -> Report:
    sizes = [each.value for each in outcomes if each.value is not None]
    return Report(
        len(sizes), sum(sizes), {each.input: each.error for each in outcomes if each.error}
    )


with DAG("crawl", input=Pages, max_active_tasks=64) as crawl:
    report(fetch.expand(url=crawl.input.urls).outcomes())


async def main(urls: list[str], store: str) -> Report:
    """Raises `NoResult` if more than a tenth fail."""
    async with (
        httpx.AsyncClient(follow_redirects=True) as client,
        Engine(store=store, resources={"client": client}) as engine,
    ):
        run = await engine.run(crawl, run_id="crawl", input=Pages(urls))
        result: Report = run.result("report")
        return result


if __name__ == "__main__":
    urls = Path(sys.argv[1]).read_text().split()
    print(json.dumps(asdict(asyncio.run(main(urls, store=sys.argv[2]))), indent=2))
