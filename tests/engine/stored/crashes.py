"""Kill random runs with SIGKILL, resume them, and check a ledger of what their tasks did.

python -m tests.engine.stored.crashes KILLS sqlite|postgres|URL: one kill at each commit point
of a few DAGs, and then so many at seeded moments. Under 100 kills, it takes every fifth point.
"""

import asyncio
import faulthandler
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
from contextlib import suppress
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from uuid import uuid4

import psutil
from msgspec import json

from asyncflow import (
    DAG,
    AirflowFailException,
    BaseOperator,
    BashOperator,
    CallFailed,
    Engine,
    PythonSensor,
    RunNotFound,
    SignalTooLate,
    TimeDeltaTrigger,
    get_current_context,
    task,
)
from asyncflow.engine.state.callbacks import Owed
from asyncflow.store.postgres.pipeline import Pipeline
from benchmarks.postgres import scratch_server
from tests.support import wait_until

ENDED = {"success", "failed", "skipped", "upstream_failed"}
RULES = ["all_success"] * 3 + ["all_done", "none_failed", "none_failed_min_one_success"]

ALARMS = "failed", "up_for_retry"
"""The states whose callbacks are called once more if they were cut off."""


def callbacks(ledger, state, is_dags=False):
    """Two, so that one is owed while the other is called."""

    def sign(position, context):
        ti = context["ti"]
        place = "- -1 0" if is_dags else f"{ti.task_id} {ti.map_index} {ti.try_number}"
        with open(ledger, "a") as file:
            file.write(f"{place} {state} {position}\n")

    async def on_loop(context):
        await asyncio.sleep(0.001)
        sign(1, context)

    return [partial(sign, 0), on_loop]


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

    async def step(name, number):
        """A call's map index depends on which came first, so its result leaves that out."""
        sign()
        await asyncio.sleep(0.001 * number)
        if number == 3:
            raise AirflowFailException(name)
        return name, number

    with DAG("child", default_args={"retries": 1000, "retry_delay": 0}) as child:
        task(lambda params: params.get("name"), task_id="echo")()

    async def caller(ti):
        sign()
        name, call = ti.task_id, called.call
        found = await asyncio.gather(call(name, 0), call(name, 1), call(name, 1))
        try:
            await call(name, 3)
        except CallFailed as failure:
            found.append(str(failure.__cause__))
        await ti.sleep(0.002)
        found += [await ti.receive(name), await call(name, 2), await ti.receive(name)]
        return [*found, (await child.call(conf={"name": name})).result("echo")]

    async def stream(task_state_store):
        sign()
        for page in range(await task_state_store.aget("page", 0), 3):
            for item in (page, "again"):
                yield item
            await task_state_store.aset("page", page + 1)

    async def double(item):
        sign()
        return item * 2

    async def count(batch):
        sign()
        return len(batch)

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
        if chance.random() < 0.4:
            options["on_success_callback"] = callbacks(ledger, "success")
            options["on_failure_callback"] = callbacks(ledger, "failed")
            options["on_retry_callback"] = callbacks(ledger, "up_for_retry")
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
                "caller",
                "stream",
            ]
        ):
            case "bash":
                signing = f"echo {name} -1 $AIRFLOW_CTX_TRY_NUMBER >> {ledger}; echo {name}"
                made = BashOperator(bash_command=signing, **options)
            case "map":
                source = task(items, **options)()
                mapped = task(chance.choice([quick, slow]), task_id=f"{name}_each", pool="two")
                return source.operator, mapped.expand(item=source).operator
            case "caller":
                made = task(caller, **options)().operator
            case "stream":
                source = task(stream, window=2, **options)()
                doubled = task(double, task_id=f"{name}_stage").expand(item=source)
                batched = task(count, task_id=f"{name}_batch").expand(batch=doubled.batch(2))
                return source.operator, batched.operator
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
    called = task(step, retry_delay=0, **again)
    with DAG(
        "random",
        description=f"seed {seed}",
        default_args={"retry_delay": 0, **again},
        pools={"two": 2},
        on_success_callback=callbacks(ledger, "success", is_dags=True),
        on_failure_callback=callbacks(ledger, "failed", is_dags=True),
    ) as dag:
        tails = []
        for number in range(chance.randint(6, 12)):
            head, tail = add(f"t{number}", trigger_rule=chance.choice(RULES))
            above = chance.sample(tails, min(len(tails), chance.randint(0, 2)))
            # A branch's skip and another upstream's failure would race.
            head.set_upstream([each for each in above if _name_of(each) == "choose"][:1] or above)
            tails.append(tail)
    return dag


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def die_at_commit_point(point):
    """There is one point just before each commit, and one just after."""
    points, connect, commit = itertools.count(), sqlite3.connect, Pipeline.commit

    def doomed(function, *args):
        if next(points) == point:
            die()
        result = function(*args)
        return die() if next(points) == point else result

    class Doomed(sqlite3.Connection):
        def execute(self, sql, *args):
            return doomed(super().execute, sql) if sql == "COMMIT" else super().execute(sql, *args)

    sqlite3.connect = lambda *args, **options: connect(*args, **options, factory=Doomed)
    Pipeline.commit = lambda self: doomed(commit, self)


def die_after(seconds):
    timer = threading.Timer(seconds, die)
    timer.daemon = True
    timer.start()


def _name_of(each):
    return getattr(getattr(each, "python_callable", None), "__name__", "")


async def run_to_end(dag, store, run_id, once_open=lambda: None):
    async with Engine(store=store) as engine:
        once_open()
        run = await engine.start(dag, run_id=run_id)
        callers = [each for each in dag.tasks if _name_of(each) == "caller"]
        with suppress(SignalTooLate):
            for each, key in itertools.product(callers, "ab"):
                await engine.send(dag, run_id, each.task_id, key, key=each.task_id + key)
        return await run.wait()


def run_before_a_fork(coroutine):
    """Even a joined thread may still hold a C library's lock, which the child would keep."""
    count = psutil.Process().num_threads
    before, result = count(), asyncio.run(coroutine)
    wait_until(lambda: count() <= before, pause=0.001)
    return result


def in_child(dag, store, run_id, doom):
    """Returns whether the child was killed. A doom may give another, for when the store is open."""
    if (pid := os.fork()) == 0:
        try:
            faulthandler.dump_traceback_later(30, exit=True, file=sys.__stderr__)
            asyncio.run(run_to_end(dag, store, run_id, doom() or (lambda: None)))
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, -signal.SIGKILL), f"the child of {dag.description} ended with {code}"
    return code != 0


async def read_run(store, run_id):
    """With how often each callback that the kill has cut off had been begun."""
    sql = (
        "SELECT task_id, map_index, number, t.state, t.owed "
        "FROM tries t JOIN runs ON id = run WHERE run_id = ? AND t.owed IS NOT NULL UNION ALL "
        "SELECT '-', -1, 0, state, owed FROM runs WHERE run_id = ? AND owed IS NOT NULL"
    )
    async with Engine(store=store, resume=False) as engine:
        try:
            run = await engine.get_run("random", run_id)
        except RunNotFound:
            return None, {}
        rows = await asyncio.to_thread(engine.store.query, sql, run_id, run_id)
        debts = [(row[:4], json.decode(row[4], type=Owed)) for row in rows]
        return run, {(*map(str, end), str(it.position)): it.calls for end, it in debts if it.calls}


def outcome(run):
    """Calls are told by their callers' results, and by how many have succeeded or failed."""
    records = run.get_task_instances()
    own = {e.name: (e.state, e.xcoms) for e in records if e.task_id in run.dag.task_dict}
    calls = Counter((e.caller, e.task_id, e.state) for e in records if e.caller)
    return run.state, own, calls


def trial(seed, dooms, url=None):
    """Run one DAG under each doom in turn until it ends. Returns the number of kills."""
    with tempfile.TemporaryDirectory() as folder:
        ledger, store = Path(folder, "ledger"), url or Path(folder, "state.db")
        dag, run_id = build(seed, ledger), uuid4().hex
        expected = outcome(run_before_a_fork(run_to_end(dag, None, run_id)))
        ledger.write_text("")
        last_tries, cut_off = {}, {}
        for kills, doom in enumerate([*dooms, lambda: None]):
            was_killed = in_child(dag, store, run_id, doom)
            lines = [tuple(line.split()) for line in ledger.read_text().splitlines()]
            starts = [(line[0], int(line[1]), int(line[2])) for line in lines if len(line) == 3]
            run, begun = run_before_a_fork(read_run(store, run_id))
            check(dag, run, starts, last_tries)
            calls = Counter(line for line in lines if len(line) == 5)
            check_callbacks(dag, run, calls, cut_off := cut_off | begun, not was_killed)
            if not was_killed:
                assert outcome(run) == expected, f"seed {seed}:\n{outcome(run)}\n{expected}"
                return kills
    raise AssertionError("a child without a doom was killed")


def check_callbacks(dag, run, calls, cut_off, is_over):
    ends = [("-", -1, 0, run.state)] if run and run.state in ENDED else []
    for each in run.get_task_instances() if run else ():
        has_callbacks = getattr(dag.task_dict.get(each.task_id), "on_success_callback", None)
        tries = each.tries if has_callbacks else ()
        ends += [(each.task_id, each.map_index, t.number, t.state) for t in tries if t.ended]
    due = {(*map(str, end), position) for end in ends for position in "01"}
    assert calls.keys() <= due, f"called for an end that is not stored: {calls.keys() - due}"
    for callback in due:
        most = 2 if callback[3] in ALARMS else 1
        assert calls[callback] <= (most if callback in cut_off else 1), f"{callback} was repeated"
        is_excused = not is_over or cut_off.get(callback) == most
        assert calls[callback] or is_excused, f"{callback} was never called"


def check(dag, run, starts, last_tries):
    assert max(Counter(starts).values(), default=1) == 1, f"a try started twice: {starts}"
    assert run or not starts, "a task ran before its run was stored"
    for name, index, number in starts:
        assert number <= last_tries.get((name, index), number), f"{name} ran after its success"
        assert number <= run.get_task_instance(name, index).try_number, f"{name} is not recorded"
        is_early = name not in dag.task_dict or name.endswith(("_stage", "_batch"))
        above = () if is_early else dag.get_task(name).upstream_task_ids
        waiting = [up for up in above if run.states[up] not in ENDED]
        assert not waiting, f"{name} ran before {waiting}"
    for each in run.get_task_instances() if run else ():
        if (each.task_id, each.map_index) in last_tries:
            assert each.state == "success", f"{each.name} lost its success"
        if each.state == "success":
            last_tries.setdefault((each.task_id, each.map_index), each.try_number)


def at_commit_points(seed, stride, url=None):
    """An odd stride gives points both before and after a commit."""
    kills = 0
    while trial(seed, [partial(die_at_commit_point, kills * stride)], url):
        kills += 1
    return kills


def at_random_moments(wanted, url=None):
    """Most are timed from when the store is open, which on PostgreSQL takes longer than a run."""

    def doom(chance):
        dying = partial(die_after, chance.uniform(0.001, 0.04))
        return dying if chance.random() < 0.1 else lambda: dying

    kills = seed = 0
    while kills < wanted:
        chance = random.Random(seed)
        kills += trial(seed, [doom(chance) for _ in range(6)], url)
        seed += 1
    return kills, seed


def main(wanted, url=None):
    stride = 1 if wanted >= 100 else 5
    points = sum(at_commit_points(seed, stride, url) for seed in range(1 + wanted // 1000))
    kills, dags = at_random_moments(wanted, url)
    print(f"{points} kills at commit points, and {kills} at random moments in {dags} DAGs")


if __name__ == "__main__":
    if sys.argv[2] == "sqlite":
        main(int(sys.argv[1]))
    elif sys.argv[2] == "postgres":
        with tempfile.TemporaryDirectory() as home, scratch_server(Path(home)) as server:
            os.environ["ASYNCFLOW_HOME"] = home
            main(int(sys.argv[1]), server.url)
    else:
        main(int(sys.argv[1]), sys.argv[2])
