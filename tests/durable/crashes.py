"""Kill random runs with SIGKILL, resume them, and check a ledger of what their tasks did.

python -m tests.durable.crashes KILLS: so many at seeded moments, after one at each commit point.
"""

import asyncio
import itertools
import os
import random
import signal
import sqlite3
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from datetime import date, timedelta
from functools import partial
from pathlib import Path

from asyncflow import (
    DAG,
    AirflowFailException,
    BaseOperator,
    BashOperator,
    Engine,
    PythonSensor,
    RunNotFound,
    TimeDeltaTrigger,
    get_current_context,
    task,
)

ENDED = {"success", "failed", "skipped", "upstream_failed"}
RULES = ["all_success"] * 3 + ["all_done", "none_failed", "none_failed_min_one_success"]


def build(seed, ledger):
    chance = random.Random(seed)

    def sign():
        ti = get_current_context()["ti"]
        with open(ledger, "a") as file:
            file.write(f"{ti.task_id} {ti.map_index} {ti.try_number}\n")
        return ti

    def work(item=None):
        ti = sign()
        pulled = [ti.xcom_pull(name) for name in sorted(ti.task.upstream_task_ids)]
        return (ti.task_id, item, {date(2024, 3, 4)}, repr(pulled)[:300])

    def slow(item=None):
        value = work(item)
        time.sleep(0.002)
        return value

    async def quick(item=None):
        return work(item)

    async def flaky():
        value = work()
        return value if get_current_context()["ti"].try_number > 1 else 1 / 0

    async def broken():
        raise AirflowFailException(sign().task_id)

    async def items():
        return list(range(len(sign().task_id) + seed % 3))

    async def choose():
        return sorted(sign().task.downstream_task_ids)[:1]

    class Defers(BaseOperator):
        async def execute(self, context):
            sign()
            self.defer(
                trigger=TimeDeltaTrigger(timedelta(seconds=0.004)),
                method_name="end",
                kwargs={"kept": (1, b"2")},
            )

        async def end(self, context, event, kept):
            return kept

    def add(name, **options):
        options["task_id"] = name
        match chance.choice(
            [
                "quick",
                "quick",
                "slow",
                "bash",
                "flaky",
                "broken",
                "map",
                "branch",
                "sensor",
                "defers",
            ]
        ):
            case "bash":
                signing = f"echo {name} -1 $AIRFLOW_CTX_TRY_NUMBER >> {ledger}; echo {name}"
                made = BashOperator(bash_command=signing, **options)
            case "map":
                source = task(items, **options)()
                mapped = task(chance.choice([quick, slow]), task_id=f"{name}_each", pool="two")
                return source.operator, mapped.expand(item=source).operator
            case "branch":
                made = task.branch(choose, **options)().operator
            case "sensor":
                second_poke = lambda task_reschedule_count: task_reschedule_count > 0  # noqa: E731
                made = PythonSensor(python_callable=second_poke, poke_interval=0.004, **options)
            case "defers":
                made = Defers(**options)
            case kind:
                function = {"quick": quick, "slow": slow, "flaky": flaky, "broken": broken}[kind]
                made = task(function, **options)().operator
        return made, made

    again = chance.choice([{"retries": 1000}, {"retries": 1, "on_interrupt": "rerun"}])
    with DAG("random", default_args={"retry_delay": 0, **again}, pools={"two": 2}) as dag:
        tails = []
        for number in range(chance.randint(6, 12)):
            head, tail = add(f"t{number}", trigger_rule=chance.choice(RULES))
            head.set_upstream(chance.sample(tails, min(len(tails), chance.randint(0, 2))))
            tails.append(tail)
    return dag


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_at_commit_point(point):
    """There is one point just before each commit, and one just after."""
    points, connect = itertools.count(), sqlite3.connect

    class Doomed(sqlite3.Connection):
        def execute(self, sql, *args):
            if sql == "COMMIT" and next(points) == point:
                die()
            cursor = super().execute(sql, *args)
            if sql == "COMMIT" and next(points) == point:
                die()
            return cursor

    sqlite3.connect = lambda *args, **options: connect(*args, **options, factory=Doomed)


def die_after(seconds):
    timer = threading.Timer(seconds, die)
    timer.daemon = True
    timer.start()


async def run_to_end(dag, store):
    async with Engine(store=store) as engine:
        return await engine.run(dag, run_id="only")


def in_child(dag, store, doom):
    """Returns whether the child was killed."""
    if (pid := os.fork()) == 0:
        try:
            signal.alarm(30)
            doom()
            asyncio.run(run_to_end(dag, store))
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL), f"the child ended with {code}"
    return code != 0


async def read_run(store):
    async with Engine(store=store) as engine:
        try:
            return await engine.get_run("random", "only")
        except RunNotFound:
            return None


def outcome(run):
    return run.state, {each.name: (each.state, each.xcoms) for each in run.get_task_instances()}


def trial(seed, dooms):
    """Run one DAG under each doom in turn until it ends. Returns the number of kills."""
    with tempfile.TemporaryDirectory() as folder:
        ledger, store = Path(folder, "ledger"), Path(folder, "state.db")
        dag = build(seed, ledger)
        expected = outcome(asyncio.run(run_to_end(dag, None)))
        ledger.write_text("")
        last_tries = {}
        for kills, doom in enumerate([*dooms, lambda: None]):
            was_killed = in_child(dag, store, doom)
            lines = [line.split() for line in ledger.read_text().splitlines()]
            starts = [(name, int(index), int(number)) for name, index, number in lines]
            run = asyncio.run(read_run(store))
            check(dag, run, starts, last_tries)
            if not was_killed:
                assert outcome(run) == expected, f"seed {seed}:\n{outcome(run)}\n{expected}"
                return kills
    raise AssertionError("a child without a doom was killed")


def check(dag, run, starts, last_tries):
    assert max(Counter(starts).values(), default=1) == 1, f"a try started twice: {starts}"
    assert run or not starts, "a task ran before its run was stored"
    for name, index, number in starts:
        assert number <= last_tries.get((name, index), number), f"{name} ran after its success"
        assert number <= run.get_task_instance(name, index).try_number, f"{name} is not recorded"
        waiting = [up for up in dag.get_task(name).upstream_task_ids if run.states[up] not in ENDED]
        assert not waiting, f"{name} ran before {waiting}"
    for each in run.get_task_instances() if run else ():
        if (each.task_id, each.map_index) in last_tries:
            assert each.state == "success", f"{each.name} lost its success"
        if each.state == "success":
            last_tries.setdefault((each.task_id, each.map_index), each.try_number)


def at_each_commit_point(seed):
    point = 0
    while trial(seed, [partial(die_at_commit_point, point)]):
        point += 1
    return point


def at_random_moments(wanted):
    kills = seed = 0
    while kills < wanted:
        chance = random.Random(seed)
        delays = [chance.uniform(0.004, 0.05) for _ in range(4)]
        kills += trial(seed, [partial(die_after, delay) for delay in delays])
        seed += 1
    return kills, seed


if __name__ == "__main__":
    wanted = int(sys.argv[1])
    points = sum(at_each_commit_point(seed) for seed in range(1 + wanted // 100))
    kills, dags = at_random_moments(wanted)
    print(f"{points} kills at commit points, and {kills} at random moments in {dags} DAGs")
