"""With a `DagFolder`, code comes from the DAG as it is now. Without one, a request is refused."""

import threading

import pytest

from asyncflow import AsyncflowError, DagNotFound
from tests.scheduler.test_serving import eventually, says, serving
from tests.support import client_of, until, write

RUN = "/api/dags/d/runs/r"
PAGES = ["/dags/d/grid", "/dags/d/panel?run=r&task=load", "/dags/d/tasks?run=r", RUN]


def text(version, dag_id="d"):
    return f"""
        from asyncflow import DAG, task

        with DAG("{dag_id}", description="{version}"):
            @task
            def load():
                assert "{version}" == "mended"
                return "{version}"

            load()
        """


# What becomes of the file, and what a refusal then says.
MISHAPS = {
    "syntax error": ("from asyncflow import DAG\nwith DAG(\n", "SyntaxError"),
    "renamed": (text("mended", dag_id="other"), "`d`"),
    "deleted": (None, "`d`"),
}


@pytest.fixture
def file(tmp_path):
    return write(tmp_path / "dags" / "d_file.py", text("faulty"))


async def fail_and_look(scheduler, api):
    run = await scheduler.engine.run(scheduler.dags["d"], run_id="r")
    assert run.state == "failed"
    for page in PAGES:
        assert (await api.get(page)).status_code == 200
    return run


@pytest.mark.parametrize("how", ["over HTTP", "in Python"])
async def test_a_run_that_was_looked_at_runs_the_mended_file(any_store, file, how):
    async with serving(file.parent, any_store) as (scheduler, _):
        api = client_of(scheduler.engine)
        run = await fail_and_look(scheduler, api)
        write(file, text("mended"))
        await says(scheduler, "d", "mended")
        if how == "over HTTP":
            assert (await api.post(f"{RUN}/clear", json={})).json()["total"] == 1
        else:
            await run.retry()
        assert (await api.get(f"{RUN}?wait=60")).json()["results"] == {"load": "mended"}
        assert (await run.wait()).result("load") == "mended"


async def test_a_dag_that_was_kept_from_before_a_change_runs_the_new_code(any_store, file):
    async with serving(file.parent, any_store) as (scheduler, _):
        kept = scheduler.dags["d"]
        write(file, text("mended"))
        await says(scheduler, "d", "mended")
        assert (await scheduler.engine.run(kept)).result("load") == "mended"


async def assert_refused_over_http(api, words):
    for path in ("/api/dags/d/runs", f"{RUN}/clear", f"{RUN}/retry"):
        answer = await api.post(path, json={})
        assert answer.is_client_error and words in answer.json()["detail"], (path, answer.text)


async def assert_untouched(api):
    runs = (await api.get("/api/dags/d/runs")).json()["items"]
    assert [(each["run_id"], each["state"]) for each in runs] == [("r", "failed")]
    load = (await api.get(f"{RUN}/tasks/load")).json()
    assert (load["state"], load["try_number"]) == ("failed", 1)


@pytest.mark.parametrize("mishap", MISHAPS)
async def test_a_dag_that_no_longer_loads_is_refused_until_it_is_mended(any_store, file, mishap):
    content, words = MISHAPS[mishap]
    async with serving(file.parent, any_store) as (scheduler, _):
        api, kept = client_of(engine := scheduler.engine), scheduler.dags["d"]
        run = await fail_and_look(scheduler, api)
        write(file, content) if content else file.unlink()
        await eventually(lambda: "d" not in scheduler.dags)
        await assert_refused_over_http(api, words)
        for request in (lambda: engine.start(kept), run.clear, run.retry):
            with pytest.raises(DagNotFound, match=words):
                await request()
        await assert_untouched(api)
        write(file, text("mended"))
        await says(scheduler, "d", "mended")
        await run.retry()
        assert (await run.wait()).result("load") == "mended"


async def test_a_file_that_broke_while_nothing_served_it_is_named_too(store, file):
    async with serving(file.parent, store) as (scheduler, _):
        await scheduler.engine.run(scheduler.dags["d"], run_id="r")
    write(file, "from asyncflow import DAG\n1 / 0\n")
    async with serving(file.parent, store) as (scheduler, files):
        await eventually(lambda: files.errors)
        await assert_refused_over_http(api := client_of(scheduler.engine), "ZeroDivisionError")
        await assert_untouched(api)


def pipeline(version, first="extract"):
    return f"""
        from asyncflow import DAG, task, wait_for_signal

        with DAG("d", description="{version}"):
            say = task(lambda: "{version}")
            go = wait_for_signal("go")
            say.override(task_id="{first}")() >> go >> say.override(task_id="load")()
        """


async def waiting_run(scheduler):
    run = await scheduler.engine.start(scheduler.dags["d"], run_id="r")
    await run.wait("extract")
    return run


async def test_a_run_that_is_going_takes_the_new_code_when_it_is_cleared(any_store, file):
    write(file, pipeline("old"))
    async with serving(file.parent, any_store) as (scheduler, _):
        run = await waiting_run(scheduler)
        write(file, pipeline("new"))
        await says(scheduler, "d", "new")
        await run.clear("extract")
        await scheduler.engine.signal("d", "r", "go")
        assert [await run.wait(name) for name in ("extract", "load")] == ["new", "new"]


async def test_it_is_refused_if_a_task_that_had_started_is_gone(any_store, file):
    write(file, pipeline("old"))
    async with serving(file.parent, any_store) as (scheduler, _):
        run = await waiting_run(scheduler)
        write(file, pipeline("new", first="fetch"))
        await says(scheduler, "d", "new")
        with pytest.raises(AsyncflowError, match="`extract` had started"):
            await run.clear("go")
        await scheduler.engine.signal("d", "r", "go")
        assert await run.wait("load") == "old"


async def test_a_module_that_was_just_edited_counts_at_once(file):
    helper = write(file.with_name("rates.py"), "RATE = 0")
    write(
        file,
        """
        import rates
        from asyncflow import DAG, task

        with DAG("d"):
            task(lambda: rates.RATE, task_id="read")()
        """,
    )
    async with serving(file.parent, None) as (scheduler, _):
        kept = scheduler.dags["d"]
        for rate in ("11", "(", "222"):
            write(helper, f"RATE = {rate}")
            if rate == "(":
                with pytest.raises(DagNotFound, match="SyntaxError"):
                    await scheduler.engine.run(kept)
            else:
                assert (await scheduler.engine.run(kept)).result("read") == int(rate)


@pytest.mark.parametrize("has_ended", [False, True])
async def test_mended_code_gets_the_runs_values_in_its_own_classes(any_store, file, has_ended):
    def text(version):
        return f"""
            import dataclasses, enum
            from asyncflow import DAG, task, wait_for_signal

            Risk = enum.Enum("Risk", "OK FRAUD" if "{version}" == "faulty" else "NEW OK FRAUD")

            @dataclasses.dataclass
            class Order:
                number: int

            @task
            def ship(found, input):
                assert "{version}" == "mended"
                return found["risks"][0] is Risk.FRAUD, isinstance(input, Order)

            with DAG("d", input=Order, description="{version}"):
                ship(task(lambda: {{"risks": [Risk.FRAUD]}}, task_id="screen")())
                {has_ended} or wait_for_signal("never")
        """

    write(file, text("faulty"))
    async with serving(file.parent, any_store) as (scheduler, _):
        run = await scheduler.engine.start(scheduler.dags["d"], input={"number": 1})
        await (run.wait() if has_ended else until(run, "ship", "failed"))
        write(file, text("mended"))
        await says(scheduler, "d", "mended")
        await run.retry()
        assert await run.wait("ship") == (True, True)
        await run.cancel()


async def test_a_renumbered_enum_is_the_same_key_item_and_argument(any_store, file):
    def text(version, members):
        return f"""
            import enum
            from asyncflow import DAG, Cache, task

            Tier = enum.Enum("Tier", "{members}")

            @task(cache=Cache(key=lambda tier: tier))
            async def price(tier):
                return tier, "{version}"

            @task
            async def bill(order):
                return order["tiers"][0].name, "{version}"

            @task
            async def tiers():
                yield Tier.GOLD
                assert "{version}" == "mended"
                yield Tier.BASIC

            @task
            async def order():
                found = await bill.call({{"tiers": [Tier.GOLD]}})
                assert "{version}" == "mended"
                return found

            @task
            async def show(priced):
                return isinstance(priced[0], Tier), priced[0].name, priced[1]

            with DAG("d", description="{version}"):
                order(), show.expand(priced=price.expand(tier=tiers()))
        """

    write(file, text("faulty", "BASIC GOLD"))
    async with serving(file.parent, any_store) as (scheduler, _):
        first = await scheduler.engine.run(scheduler.dags["d"])
        write(file, text("mended", "FREE BASIC GOLD"))
        await says(scheduler, "d", "mended")
        await first.retry()
        assert await first.wait("order") == ("GOLD", "faulty")
        for run in await first.wait(), await scheduler.engine.run(scheduler.dags["d"]):
            assert await run.wait("show") == [(True, "GOLD", "faulty"), (True, "BASIC", "mended")]


async def test_a_retry_converts_items_and_errors_as_a_restart_would(any_store, file):
    def text(version, field, bits):
        return f"""
            import enum, typing, pydantic
            from asyncflow import DAG, CallFailed, task

            Addon = enum.Flag("Addon", {bits})

            class Declined(Exception): ...

            class Invoice(pydantic.BaseModel):
                number: int
                {field}

            class Page(pydantic.BaseModel, typing.Generic[typing.AnyStr]): ...

            @task
            async def charge():
                raise Declined

            @task
            async def refund(): ...

            @task
            async def saga():
                try:
                    await charge.call()
                except CallFailed as error:
                    await refund.call()
                    assert "{version}" == "mended"
                    return isinstance(error.__cause__, Declined)

            @task
            async def items():
                for each in Invoice(number=1), Addon.SMS | Addon.MAIL, Page[str]():
                    yield each
                assert "{version}" == "mended"

            with DAG("d", description="{version}"):
                saga(), task(lambda item: "{version}", task_id="use").expand(item=items())
        """

    write(file, text("faulty", "", {"SMS": 1, "MAIL": 2, "ALL": 3}))
    async with serving(file.parent, any_store) as (scheduler, _):
        run = await scheduler.engine.run(scheduler.dags["d"])
        write(file, text("mended", "note: str = ''", {"SMS": 1, "MAIL": 2, "FAX": 4, "ALL": 7}))
        await says(scheduler, "d", "mended")
        await run.retry()
        assert [await run.wait(each) for each in ("saga", "use")] == [True, ["faulty"] * 3]


def with_rows(version, tasks):
    head = f"""
        import asyncio, dataclasses, threading
        from asyncflow import DAG, task

        @dataclasses.dataclass
        class Row:
            number: object

        @task
        async def gate():
            assert "{version}" == "mended"

        @task
        async def check(rows):
            return sum(type(row) is Row for row in rows)

        with DAG("d", description="{version}", max_active_tasks=1000):"""
    return head + tasks


async def test_a_retry_converts_values_in_a_thread(file):
    tasks = """
            class Counted(Row):
                threads = set()

                def __reduce__(self):
                    self.threads.add(threading.current_thread())
                    return Counted, (self.number,)

            gate() >> check(task(lambda: [Counted(1), Row(2)], task_id="make")())
        """
    write(file, with_rows("faulty", tasks))
    async with serving(file.parent, None) as (scheduler, _):
        run = await scheduler.engine.run(old := scheduler.dags["d"])
        write(file, with_rows("mended", tasks))
        await says(scheduler, "d", "mended")
        (threads := old.module.Counted.threads).clear()
        await run.retry()
        assert (await run.wait()).state == "success"
        assert threads and threading.current_thread() not in threads


async def test_results_that_come_during_a_retry_get_the_new_classes_too(any_store, file):
    tasks = """
            go, started = asyncio.Event(), asyncio.Semaphore(0)

            @task
            async def make(number):
                started.release()
                await go.wait()
                for _ in range(number // 4):
                    await asyncio.sleep(0)
                return Row(number)

            gate() >> check(make.expand(number=list(range(600))))
        """
    write(file, with_rows("faulty", tasks))
    async with serving(file.parent, any_store) as (scheduler, _):
        run = await scheduler.engine.start(old := scheduler.dags["d"])
        for _ in range(600):
            await old.module.started.acquire()
        write(file, with_rows("mended", tasks))
        await says(scheduler, "d", "mended")
        old.module.go.set()
        await run.retry()
        assert await run.wait("check") == 600


UNDER_WAY = """
            import enum

            Level = enum.Enum("Level", "LOW HIGH")
            go, started = asyncio.Event(), asyncio.Semaphore(0)

            async def pause():
                started.release()
                await go.wait()

            def is_own(*values):
                return all(each == Row(Level.LOW) for each in values)

            @task
            async def make(waits=False):
                await (pause() if waits else asyncio.sleep(0))
                return Row(Level.LOW)

            @task
            async def judge(rows):
                return is_own(*rows)

            @task
            async def stream():
                yield Row(Level.LOW)
                await pause()
                yield Row(Level.LOW)

            @task
            async def pulls(ti):
                await pause()
                return is_own(ti.xcom_pull("make"))

            @task
            async def nests():
                return is_own(await make.call(True), await make.call())

            @task
            async def calls():
                return await nests.call() and await judge.call([await make.call()])

            @task
            async def receives(ti):
                started.release()
                return is_own(await ti.receive("row", Row), await ti.receive("row"))

            @task
            async def starts():
                await pause()
                run = await child.call(input=Given(Level.LOW))
                return is_own(run.result("make")) and run.input == Given(Level.LOW)

            gate(), make() >> pulls(), calls(), receives(), starts()
            judge.override(task_id="whole")(items := stream())
            judge.override(task_id="batches").expand(rows=items.batch(1))
            judge.override(task_id="mapped").expand(rows=make.expand(waits=[True]).batch(1).concat())

        @dataclasses.dataclass
        class Given:
            level: Level

        with DAG("child", input=Given) as child:
            make()
"""


async def test_every_try_gets_its_own_classes_when_a_clear_mixes_two_loads(any_store, file):
    write(file, with_rows("faulty", UNDER_WAY))
    async with serving(file.parent, any_store) as (scheduler, _):
        run = await scheduler.engine.start(scheduler.dags["d"], run_id="r")
        old = scheduler.dags["d"].module
        for _ in range(6):
            await old.started.acquire()
        await until(run, "gate", "failed")
        write(file, with_rows("mended", UNDER_WAY))
        await says(scheduler, "d", "mended")
        await run.clear("gate")
        old.go.set()
        for load in old, scheduler.dags["d"].module:
            await scheduler.engine.send("d", "r", "row", load.Row(load.Level.LOW))
        await run.wait()
        expected = dict.fromkeys(["pulls", "calls", "receives", "starts", "whole"], True)
        expected |= {"batches": [True, True], "mapped": [True]}
        assert {name: run.result(name) for name in expected} == expected


async def test_a_try_that_waited_through_a_clear_gives_workers_no_old_code(file):
    def text(version):
        return f"""
            import asyncio
            from asyncflow import DAG, task

            go = asyncio.Event()

            def flaky(ti):
                return 1 / (ti.try_number - 1)

            def load():
                return 1 / ("{version}" == "mended")

            with DAG("d", description="{version}", max_active_tasks=1):
                task(load, executor="process", priority_weight=3)()
                task(flaky, executor="process", priority_weight=2, retries=1, retry_delay=0.01)()
                task(lambda: go.wait(), task_id="hold")()
        """

    write(file, text("faulty"))
    async with serving(file.parent) as (scheduler, _):
        run = await scheduler.engine.start(old := scheduler.dags["d"])
        await until(run, "hold", "running")
        await eventually(lambda: "max_active_tasks" in run.get_task_instance("flaky").reason)
        write(file, text("mended").replace("priority_weight=3", "priority_weight=0"))
        await says(scheduler, "d", "mended")
        await run.clear("load")
        old.module.go.set()
        assert (await run.wait()).state == "success"


@pytest.mark.parametrize("field", ["", "note: str; more: int"])
async def test_a_stream_whose_items_no_longer_fit_repeats_none(any_store, file, field):
    def text(version, field):
        return f"""
            import dataclasses
            from asyncflow import DAG, task

            @dataclasses.dataclass
            class Invoice:
                number: int
                {field}

            @task
            async def invoices():
                yield Invoice(*range(len(dataclasses.fields(Invoice))))
                assert "{version}" == "mended"

            with DAG("d", description="{version}"):
                task(lambda item: 1, task_id="charge").expand(item=invoices())
        """

    write(file, text("faulty", "note: str"))
    async with serving(file.parent, any_store) as (scheduler, _):
        run = await scheduler.engine.run(scheduler.dags["d"])
        write(file, text("mended", field))
        await says(scheduler, "d", "mended")
        await run.retry()
        assert "might repeat items" in (await run.wait()).get_task_instance("invoices").reason
        assert len(run.get_task_instances(task_id="charge")) == 1


async def test_a_nested_class_from_a_worker_is_the_callers_own_after_a_reload(file):
    def text(version):
        return f"""
            from asyncflow import DAG, CallFailed, task

            class Bank:
                class Closed(Exception): ...

            @task(executor="process")
            def charge():
                raise Bank.Closed

            @task
            async def main(ti):
                await ti.receive("go")
                try:
                    await charge.call()
                except CallFailed as error:
                    return isinstance(error.__cause__, Bank.Closed)

            with DAG("d", description="{version}"):
                main()
        """

    write(file, text("first"))
    async with serving(file.parent) as (scheduler, _):
        run = await scheduler.engine.start(scheduler.dags["d"])
        write(file, text("second"))
        await says(scheduler, "d", "second")
        await scheduler.engine.send("d", run.run_id, "go", None)
        assert await run.wait("main") is True


async def test_a_caller_gets_a_childs_error_in_its_own_classes(any_store, file):
    def text(version):
        return f"""
            import enum
            from asyncflow import DAG, NoResult, task

            Code = enum.Enum("Code", "FUNDS")

            class Declined(Exception):
                def __init__(self, *, code):
                    self.code = code

            @task
            async def check():
                raise ExceptionGroup("all", [Declined(code=Code.FUNDS)]) from Declined(code=None)

            @task
            async def main(ti):
                await ti.receive("go")
                try:
                    (await child.call()).result("check")
                except NoResult as error:
                    (declined,) = error.__cause__.subgroup(Declined).exceptions
                    return declined.code is Code.FUNDS, type(error.__cause__.__cause__) is Declined

            with DAG("child") as child:
                check()

            with DAG("d", description="{version}"):
                main()
        """

    write(file, text("first"))
    async with serving(file.parent, any_store) as (scheduler, _):
        run = await scheduler.engine.start(scheduler.dags["d"])
        write(file, text("second"))
        await says(scheduler, "d", "second")
        await scheduler.engine.send("d", run.run_id, "go", None)
        assert await run.wait("main") == (True, True)
