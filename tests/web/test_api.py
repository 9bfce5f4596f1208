import asyncio
import html
import json
import re
import signal
import subprocess
import sys
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import Enum

import httpx
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from asyncflow import (
    DAG,
    Connection,
    EmptyOperator,
    Engine,
    Param,
    Variable,
    chain,
    task,
    task_group,
    trace_runs,
    wait_for_signal,
)
from tests.support import client_of, python, until, write

with DAG("sums", params={"n": Param(2, type="integer")}) as sums:

    @task
    def numbers(params):
        return list(range(params["n"]))

    @task(max_failures=1)
    def invert(n):
        return 1 / n

    @task
    def count(values):
        return len(list(values))

    count(invert.expand(n=numbers()))

with DAG("waits") as waits:
    wait_for_signal("paid") >> EmptyOperator(task_id="ship")


async def data_of(response):
    async for line in response.aiter_lines():
        if line.startswith("data: "):
            yield json.loads(line[6:])


async def test_start_and_wait_in_one_call_and_page_through(serve):
    api = (await serve(sums)).api
    for number in range(3):
        body = {"conf": {"n": 5}, "run_id": f"r+{number}"}
        answer = await api.post("/api/dags/sums/runs?wait=30", json=body)
    assert (answer.status_code, answer.json()["results"]) == (200, {"count": 4})
    first = (await api.get("/api/dags/sums/runs?limit=2")).json()
    rest = (await api.get(f"/api/dags/sums/runs?offset={first['next_offset']}")).json()
    assert [each["run_id"] for each in first["items"] + rest["items"]] == ["r+2", "r+1", "r+0"]
    assert rest["next_offset"] is None
    run = "/api/dags/sums/runs/r+0"
    found = (await api.get(f"{run}/tasks?state=success&offset=1&limit=2")).json()["items"]
    assert [each["name"] for each in found] == ["invert[1]", "invert[2]"]
    failed = (await api.get(f"{run}/tasks/invert?map_index=0")).json()
    assert "ZeroDivisionError" in failed["tries"][0]["traceback"]
    assert failed["tries"][0]["rendered_fields"]["op_kwargs"] == "{'n': 0}"
    assert (await api.get("/dags/sums/grid")).text.count('title="invert: success"') == 3
    metrics = (await api.get("/metrics")).text
    assert 'asyncflow_runs_total{dag_id="sums",state="success"} 3.0' in metrics
    assert 'asyncflow_task_instances_total{dag_id="sums",state="failed"} 3.0' in metrics
    assert "/api/dags/{dag_id}/runs" in (await api.get("/openapi.json")).json()["paths"]


async def test_bad_requests_name_their_cause(serve):
    api = (await serve(sums)).api
    await api.post("/api/dags/sums/runs?wait=30", json={"run_id": "r"})
    for path, body, status, words in [
        ("sum/runs", {}, 404, "`sums`"),
        ("sums/runs", {"conf": {"n": "x"}}, 422, "param `n`"),
        ("sums/runs", {"run_id": "a/b"}, 422, "run id"),
        ("sums/runs", {"run_id": "r", "conf": {"n": 9}}, 409, "different conf"),
        ("sums/runs/r/clear", {"dryrun": True}, 422, "dryrun"),
        ("sums/runs/r/retry", {"dryrun": True}, 422, "dryrun"),
        ("sums/runs/r/mark", {"task_id": "cuont", "state": "failed"}, 404, "`count`"),
        ("sums/runs/gone/cancel", {}, 404, "gone"),
    ]:
        answer = await api.post(f"/api/dags/{path}", json=body)
        assert (answer.status_code, words in answer.json()["detail"]) == (status, True), answer.text


async def test_events_stream_and_resume(serve):
    api, run = (await serve(waits)).api, "/api/dags/waits/runs/r"
    assert (await api.post("/api/dags/waits/runs", json={"run_id": "r"})).status_code == 202
    async with api.stream("GET", f"{run}/events") as response:
        sent = await api.post(f"{run}/signals", json={"name": "paid", "value": 3})
        *events, end = [each async for each in data_of(response)]
    assert (sent.json(), end) == ({"is_new": True}, {"state": "success"})
    assert [each["number"] for each in events] == list(range(1, len(events) + 1))
    async with api.stream("GET", f"{run}/events", headers={"last-event-id": "2"}) as response:
        assert [each async for each in data_of(response)][:-1] == events[2:]


async def test_a_message_is_sent_and_calls_show_under_their_caller(serve):
    @task
    async def shout(text):
        return text.upper()

    @task
    async def listen(ti):
        return await shout.call(await ti.receive("note"))

    with DAG("inbox") as dag:
        listen() >> EmptyOperator(task_id="after")
    site = await serve(dag)
    run, path = await site.engine.start(dag, run_id="r"), "/api/dags/inbox/runs/r"
    message = {"name": "note", "value": "<b>", "key": "k"}
    sent = [(await site.api.post(f"{path}/messages", json=message)).json() for _ in range(2)]
    assert sent == [{"is_new": True}, {"is_new": False}]
    assert (await run.wait()).result("listen") == "<B>"
    lines = (await site.api.get(f"{path}/tasks")).json()["items"]
    assert [(each["name"], each["caller"]) for each in lines] == [
        ("listen", None),
        ("ti.receive[0]", ["listen", -1]),
        ("shout[0]", ["listen", -1]),
        ("after", None),
    ]
    for view in "tasks", "timeline":
        assert (await site.api.get(f"/dags/inbox/{view}?run=r")).text.count("↳") == 2
    assert "shout[0]" in (await site.api.get("/dags/inbox/panel?run=r&task=listen")).text


async def test_a_run_is_given_options_and_found_by_its_label(serve):
    site, options = await serve(waits), {"labels": {"a": "b=c"}, "tenant": "acme"}
    for run_id in "first", "second":
        body = {"run_id": run_id, "start_at": 3600, **options}
        answer = (await site.api.post("/api/dags/waits/runs", json=body)).json()
        assert answer.items() >= {"state": "queued", **options}.items()
    if site.store:
        query = {"label": "a=b=c", "before": "waits/second"}
        found = (await site.api.get("/api/runs", params=query)).json()
        assert [each["run_id"] for each in found] == ["first"]


async def test_cancel_retry_and_mark(serve):
    site, path = await serve(waits), "/api/dags/waits/runs/r"
    run = await site.engine.start(waits, run_id="r")
    assert (await site.api.post(f"{path}/cancel")).json()["state"] == "failed"
    assert (await site.api.post(f"{path}/retry")).json()["names"] == ["paid", "ship"]
    await site.api.post(f"{path}/mark", json={"task_id": "paid", "state": "success"})
    assert (await run.wait()).states == {"paid": "success", "ship": "success"}


async def test_a_long_log_comes_from_its_end_in_pages(serve):
    with DAG("talks") as dag:

        @task
        def talk():
            for number in range(2500):
                print(number)

        talk()
    site, log = await serve(dag), "/api/dags/talks/runs/r/tasks/talk/log"
    await site.engine.run(dag, run_id="r")
    lines, query, expected = [], {}, [str(number) for number in range(2500)]
    while query != {"before": None}:
        found = (await site.api.get(log, params=query)).json()
        assert len(found["entries"]) <= 1000
        lines[:0], query = [each["text"] for each in found["entries"]], {"before": found["before"]}
    assert lines == expected
    assert (await site.api.get(f"{log}/text")).text.split() == expected


async def test_secrets_go_in_and_never_come_back(serve):
    with DAG("reads") as dag:

        @task(pool="db")
        def read():
            print(found := [Variable.get("api_key"), Connection.get("pg").password])
            return found, len(found[0])

        read()
    api = (await serve(dag)).api
    for path, body in [
        ("pools/db", {"slots": 2}),
        ("variables/api_key", {"value": "hunter2-variable"}),
        ("connections/pg", {"value": "postgres://me:hunter2-password@db/x"}),
    ]:
        assert (await api.put(f"/api/settings/{path}", json=body)).status_code == 200
    answers = [await api.post("/api/dags/reads/runs?wait=30", json={"run_id": "r"})]
    assert answers[0].json()["results"] == {"read": [["***", "***"], 16]}
    answers.append(await api.put("/api/settings/variables/x", json={"value": ["hunter2"]}))
    task_path = "/api/dags/reads/runs/r/tasks/read"
    paths = ["/settings", "/dags/reads/panel?task=read", task_path, f"{task_path}/log/text"]
    paths += [f"/api/settings/{kinds}" for kinds in ("variables", "connections")]
    answers += [(await api.get(path)).raise_for_status() for path in paths]
    assert [each.url for each in answers if "hunter2" in each.text] == []
    assert answers[-1].json()["items"][0]["conn_type"] == "postgres"
    await api.delete("/api/settings/variables/api_key")
    assert (await api.get("/api/settings/variables")).json()["items"] == []
    await api.delete("/api/settings/pools/db")
    assert "has no size" in (await api.post("/api/dags/reads/runs")).json()["detail"]


@pytest.mark.parametrize("serve", ["stored"], indirect=True)
async def test_a_secret_that_only_an_earlier_process_read_is_masked(serve):
    site = await serve()
    script = f"""
        import asyncio
        from asyncflow import *

        @task
        def read(ti):
            ti.xcom_push("password", "pushed-777")
            return Connection.get("db").get_uri()

        with DAG("earlier") as dag:
            read()

        async def main():
            async with Engine(store={str(site.store)!r}) as engine:
                engine.store.put("connection", {{"db": Setting("postgres://u:stored-777@h/db")}})
                await engine.run(dag, run_id="r")

        asyncio.run(main())
    """
    await asyncio.to_thread(python, script)
    xcoms = (await site.api.get("/api/dags/earlier/runs/r/tasks/read")).json()["xcoms"]
    assert xcoms == {"password": "***", "return_value": "postgres://u:***@h/db"}


async def test_a_wide_run_s_page_has_its_counts(serve):
    with DAG("wide") as dag:

        @task(max_failures=1)
        async def invert(n):
            return 1 / n

        invert.expand(n=list(range(5001)))
    site = await serve(dag)
    await site.engine.run(dag)
    text = html.unescape(
        re.search('data-standings="(.*?)"', (await site.api.get("/dags/wide")).text)[1]
    )
    assert json.loads(text) == {"invert": ["success", 0, {"success": 5000, "failed": 1}]}


@pytest.mark.parametrize("serve", ["stored"], indirect=True)
async def test_the_grid_agrees_with_a_stored_run_below_a_tolerated_failure(serve):
    @task(max_failures=1)
    async def invert(n):
        return 1 / n

    @task_group
    def each(n):
        invert(n) >> EmptyOperator(task_id="after")

    with DAG("grouped") as dag:
        each.expand(n=[0, 1])
    site = await serve()
    async with Engine(store=site.store) as other:
        assert (await other.run(dag)).states["each.after"] == "success"
    assert 'aria-label="each.after: success"' in (await site.api.get("/dags/grouped/grid")).text


@pytest.mark.parametrize(("size", "words"), [(400, 'data-task="t399"'), (5001, "Too large")])
async def test_large_graphs(serve, size, words):
    with DAG("long") as dag:
        chain(*(EmptyOperator(task_id=f"t{number}") for number in range(size)))
    assert words in (await (await serve(dag)).api.get("/dags/long")).text


@pytest.mark.parametrize("serve", ["stored"], indirect=True)
async def test_a_run_of_another_engine_is_live_too(serve):
    site = await serve()
    async with Engine(store=site.store) as other:
        run = await other.start(waits, run_id="r")
        await until(run, "paid", "up_for_reschedule")
        assert "Only its runs" in (await site.api.get("/")).text
        assert 'data-task="ship"' in (await site.api.get("/dags/waits")).text
        async with site.api.stream("GET", "/live/run?dag_id=waits&run_id=r") as response:
            frames = data_of(response)
            assert (await anext(frames))["run"]["state"] == "running"
            await other.signal(waits, "r", "paid")
            while (await anext(frames))["run"]["state"] != "success":
                pass
            await frames.aclose()


async def test_spans_lie_under_the_caller_s_trace(serve):
    provider, spans = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    with DAG("traced") as dag:

        @task(retries=1)
        def flaky(ti):
            with provider.get_tracer("own").start_as_current_span("own"):
                assert ti.try_number == 2

        flaky()
    site = await serve(dag)
    trace_runs(site.engine, provider)
    caller = {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"}
    await site.api.post("/api/dags/traced/runs?wait=30", headers=caller)
    ended = spans.get_finished_spans()
    names = {span.context.span_id: span.name for span in ended} | {int("b" * 16, 16): "caller"}
    assert [(span.name, names[span.parent.span_id], span.status.is_ok) for span in ended] == [
        ("own", "flaky", False),
        ("flaky", "traced", False),
        ("own", "flaky", True),
        ("flaky", "traced", True),
        ("traced", "caller", True),
    ]


async def test_serve_prints_a_link_that_signs_in(tmp_path, monkeypatch):
    monkeypatch.setenv("ASYNCFLOW_TOKEN", "given-token")
    write(tmp_path / "broken.py", "from asyncflow import DAG\n1 / 0")
    command = [sys.executable, "-m", "asyncflow", "serve", tmp_path, "--port", "0"]
    server = await asyncio.create_subprocess_exec(*command, stderr=subprocess.PIPE)
    try:
        async for line in server.stderr:
            if link := re.search(r"http://127\.0\.0\.1:\S+", line.decode()):
                break
        assert "given-token" not in link[0]
        async with httpx.AsyncClient(follow_redirects=True, trust_env=False) as client:
            home = await client.get(link[0])
            assert "ZeroDivisionError" in home.text
            async with client.stream("GET", home.url.join("/api/events")):
                server.send_signal(signal.SIGTERM)
                assert await server.wait() == 0
    finally:
        if server.returncode is None:
            server.kill()
        _, said = await server.communicate()
    assert b"Traceback" not in said


async def test_a_dag_s_count_of_failures_is_there_before_its_first(serve):
    metrics = (await (await serve(sums)).api.get("/metrics")).text
    assert 'asyncflow_runs_total{dag_id="sums",state="failed"} 0.0' in metrics


async def test_a_length_of_time_is_shown_as_a_schedule():
    dag = DAG("d", schedule=timedelta(hours=5), start_date=datetime(2024, 1, 1))
    async with Engine(dags=[dag]) as engine:
        assert (await client_of(engine).get("/api/dags/d")).json()["schedule"] == "every 5:00:00"


async def test_an_ended_run_has_its_callbacks_log():
    with DAG("alerts", on_success_callback=lambda _: print("paged")) as dag:
        EmptyOperator(task_id="a")
    async with Engine(dags=[dag]) as engine:
        await engine.run(dag, run_id="r")
        assert (await client_of(engine).get("/api/dags/alerts/runs/r")).json()["log"] == "paged"


class Currency(Enum):
    EUR = "eur"


@dataclass
class Price:
    currency: Currency


async def test_an_enum_is_shown_as_it_is_taken():
    with DAG("prices", input=Price) as dag:
        task(lambda input: input, task_id="echo")()
    async with Engine(dags=[dag]) as engine:
        api, given = client_of(engine), {"currency": "eur"}
        await api.post("/api/dags/prices/runs", json={"run_id": "r", "input": given})
        await (await engine.get_run(dag, "r")).wait()
        shown = (await api.get("/api/dags/prices/runs/r/tasks/echo")).json()
        assert shown["xcoms"]["return_value"] == given
