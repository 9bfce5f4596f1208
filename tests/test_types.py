"""What a user's type checker sees."""

import subprocess
import sys

from tests.support import ROOT, write

PROGRAM = """
    from collections.abc import AsyncIterator
    from dataclasses import dataclass
    from datetime import timedelta
    from typing import assert_type

    from asyncflow import DAG, Engine, Resource, TaskInstance, dag, setup, task, task_group

    @task(retries=2)
    async def fetch(city: str, rates: dict[str, int] = Resource(), ds: str | None = None) -> int:
        return len(city)

    @task
    def total(sizes: list[int]) -> int:
        return sum(sizes)

    @setup
    @task
    def prepare(folder: str, ti: TaskInstance = Resource()) -> None: ...

    @task_group
    def both(city: str) -> None:
        fetch(city) >> fetch.override(task_id="again")(city)

    @dag(schedule=None)
    def cities(first: str = "Busan") -> None:
        prepare("out") >> total([fetch(first), fetch("Gwangju")])
        total(fetch.expand(city=["Seoul"])).operator.task_id.upper()
        [fetch("Jeju"), both("Ulsan")] >> total([])
        fetch(17)  # wrong
        fetch(town="Busan")  # wrong
        fetch.override(retries=1)(17)  # wrong
        total()  # wrong
        prepare(17)  # wrong
        both(17)  # wrong

    built: DAG = cities()
    cities(17)  # wrong
    name: str = cities()  # wrong
    text: str = total.function([1])  # wrong

    @dataclass
    class Order:
        city: str

    @task
    async def names() -> AsyncIterator[str]:
        yield "Busan"

    with DAG("typed", input=Order) as typed:
        size, sizes = fetch(typed.input.city), fetch.expand(city=names())

    async def main(engine: Engine) -> None:
        run = await engine.run(typed, input=Order("Busan"))
        await engine.run(typed, input={"city": "Busan"})
        await engine.run(built, input=Order("Busan"))
        await engine.start(typed, input=timedelta())  # wrong
        await engine.enqueue(typed, input=timedelta())  # wrong
        assert_type(run.result(size), int)
        assert_type(run.result(sizes), list[int])
        assert_type(await run.wait(total(sizes)), int)
        assert_type(await fetch.call("Busan"), int)
        assert_type(await total.keyed("once").call([1]), int)
        assert_type(await names.call(), list[str])
        await fetch.call(17)  # wrong
"""


def test_tasks_keep_their_functions_types_and_the_examples_pass(tmp_path):
    file = write(tmp_path / "program.py", PROGRAM)
    words = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", file]
    words += [each.relative_to(ROOT) for each in (ROOT / "examples").glob("*.py")]
    said = subprocess.run(words, cwd=ROOT, capture_output=True, text=True).stdout
    places = (line.partition(": error")[0] for line in said.splitlines() if ": error" in line)
    found = {each.rpartition("/")[2] for each in places}  # mypy's cache may name an earlier folder.
    lines = enumerate(file.read_text().splitlines(), 1)
    assert found == {f"{file.name}:{number}" for number, line in lines if "# wrong" in line}, said
