"""What no recording of Airflow's API shows: access, masking, refusals and long lists."""

import ast
import asyncio
import json
import logging
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest
from msgspec import structs

from asyncflow import DAG, Asset, EmptyOperator, Engine, Variable, task
from asyncflow.engine.api import finding
from asyncflow.operators.external_task import ExternalTaskMarker
from asyncflow.scheduler.scheduler import scheduler_of
from asyncflow.store.people import User
from asyncflow.store.store import Store
from asyncflow.web import create_app
from benchmarks.hosting import TOKEN, hosted
from tests.web.test_guard import plain, routes_of

BOTH = pytest.mark.parametrize("api", ["/api/v1", "/api/v2"])
NOW = {"logical_date": None}
EVERY = "/api/v2/dags/~/dagRuns/~/taskInstances"


async def get(site, path, **params):
    reply = await site.api.get(path, params=params or None)
    assert reply.status_code == 200, reply.text
    return reply.json()


def places(reply):
    names = "dag_run_id", "task_id", "map_index", "state"
    return [tuple(each[name] for name in names) for each in reply["task_instances"]]


def gated():
    """A DAG whose first task waits, with the events that say so and that end it."""
    entered, opened = asyncio.Event(), asyncio.Event()

    @task
    async def gate():
        print("before")
        entered.set()
        await opened.wait()
        logging.getLogger("gate").warning("after")
        return 7

    with DAG("gated") as dag:
        gate() >> EmptyOperator(task_id="later")
    return dag, entered, opened


async def test_the_token_is_the_password(serve):
    site = await serve(plain)
    client = site.stranger
    assert (await client.get("/api/v1/dags", auth=("anyone", TOKEN))).status_code == 200
    for path in ("/api/v2/dags", "/api/dags"):
        assert (await client.get(path, auth=("anyone", TOKEN))).status_code == 401
    for header in ("Basic", "Basic ?", "Basic /w==", "Basic b3Blbi1zZXNhbWU=", "Bearer"):
        reply = await client.get("/api/v1/dags", headers={"authorization": header})
        assert (reply.status_code, reply.headers["www-authenticate"][:5]) == (401, "Basic")

    reply = await client.post("/auth/token", json={"username": "ann", "password": TOKEN})
    ticket = reply.json()["access_token"]
    assert TOKEN not in ticket
    expired = await site.app.state.auth.begin_session(User(None, "admin"), -1)
    for given, status in [(ticket, 200), (expired, 401)]:
        reply = await client.get("/api/v2/dags", headers={"authorization": f"Bearer {given}"})
        assert reply.status_code == status
    assert (await client.post("/auth/token", json={"password": ticket})).status_code == 401
    assert TOKEN not in (await client.post("/auth/token", json={"pasword": TOKEN})).text
    foreign = {"origin": "http://127.0.0.1:1"}
    reply = await site.api.post("/api/v1/dags/plain/dagRuns", json={}, headers=foreign)
    assert reply.json()["status"] == 403


async def test_without_a_token_the_host_alone_decides(serve):
    site = await serve(plain, web={"authenticate": lambda request: "x-user" in request.headers})
    assert (await site.stranger.post("/auth/token", json={"password": ""})).status_code == 401
    assert (await site.stranger.get("/api/v1/dags", auth=("", ""))).status_code == 401
    assert (await site.stranger.get("/api/v2/dags", headers={"x-user": ""})).status_code == 200


async def test_every_route_refuses_what_it_does_not_know(serve):
    site = await serve(plain)
    await site.engine.run(plain, run_id="plain")
    routes = [each for each in routes_of(site.app) if each[1].startswith(("/api/v", "/auth"))]
    assert len(routes) > 50
    for method, path in routes:
        path = path.replace("taskInstances/plain/plain", "taskInstances/plain/0")
        path = path.replace("logs/plain", "logs/1")
        if path.endswith(("v1/plain", "v2/plain")):
            assert (await site.api.request(method, path)).status_code == 501
            continue
        for asked in [{"params": {"oddity": 1}}, {"json": {"oddity": 1}}]:
            if "json" not in asked or method in ("POST", "PATCH"):
                reply = await site.api.request(method, path, **asked)
                assert reply.status_code in (400, 422) and "oddity" in reply.text, (method, path)


@BOTH
async def test_what_is_not_supported_says_so_and_changes_nothing(serve, api):
    site, runs = await serve(plain), f"{api}/dags/plain/dagRuns"
    await site.engine.run(plain, run_id="r")
    for method, path in [
        ("GET", f"{api}/connections"),
        ("DELETE", f"{runs}/r"),
        ("GET", f"{runs}/r/taskInstances/a/tries"),
    ]:
        reply = await site.api.request(method, path)
        assert reply.status_code == 501 and "not supported" in reply.json()["detail"]
    clear = {"dry_run": False, "only_failed": False}
    for path, body in [
        (runs, NOW | {"note": "why"}),
        (runs, NOW | {"dag_run_id": "~"}),
        (runs, {"logical_date": "9999-12-31T23:59:59-05:00"}),
        (f"{runs}/list", {"start_date_gte": [1]}),
        (f"{runs}/list", {"updated_at_gte": "2024-01-01T00:00:00Z"}),
        (f"{runs}/r/taskInstances/list", {"pool": ["default_pool"]}),
        (f"{api}/dags/plain/clearTaskInstances", clear | {"reset_dag_runs": False}),
        (f"{runs}/r/clear", clear | {"only_new": True}),
    ]:
        assert (await site.api.post(path, json=body)).status_code in (400, 422), body
    for query in (
        "limit=1&limit=2",
        f"offset={10**30}",
        "duration_gte=nan",
        "cursor=",
        "run_id_pattern=%00",
    ):
        assert (await site.api.get(f"{runs}?{query}")).status_code in (400, 422), query
    assert (await get(site, f"{runs}?run_id_pattern=!%5C["))["total_entries"] == 0
    (only,) = (await get(site, f"{runs}/~/taskInstances"))["task_instances"]
    assert (only["dag_run_id"], only["try_number"]) == ("r", 1)


@BOTH
async def test_secrets_are_masked_as_in_our_own_api(serve, api):
    @task(templates_dict={"given": "{{ dag_run.conf.password }}"})
    def leak(templates_dict=None, ti=None):
        known, given = Variable.get("api_key"), templates_dict["given"]
        print(known, given)
        ti.xcom_push("password", "under-a-key")
        return {"said": f"{known} {given}", "token": "also-under-a-key"}

    with DAG("leaky") as dag:
        leak()
    site, run = await serve(dag), f"{api}/dags/leaky/dagRuns/r"
    conf = {"password": "from-the-conf", "copy": "from-the-conf from-a-variable"}
    texts = [
        await site.api.post(
            f"{api}/variables", json={"key": "api_key", "value": "from-a-variable"}
        ),
        await site.api.post(run[:-2], json=NOW | {"dag_run_id": "r", "conf": conf}),
        await site.api.get(f"{run}/wait?interval=60&result=leak"),
    ]
    instance = f"{run}/taskInstances/leak"
    for path in (run, run[:-2], instance, f"{run}/taskInstances", f"{instance}/logs/1"):
        texts.append(await site.api.get(path))
    texts += [await site.api.get(f"{api}/variables{end}") for end in ("", "/api_key")]
    for reply in texts:
        assert "***" in reply.text and "from-" not in reply.text, reply.url
    ours = await get(site, "/api/dags/leaky/runs/r/tasks/leak")
    assert ours["xcoms"]["password"] == "***"
    for key, value in ours["xcoms"].items():
        assert (await get(site, f"{instance}/xcomEntries/{key}?stringify=false"))["value"] == value
        assert (await get(site, f"{instance}/xcomEntries/{key}?stringify=true"))["value"] == str(
            value
        )
    assert (await get(site, run))["conf"] == (await get(site, "/api/dags/leaky/runs/r"))["conf"]


async def test_variables_reach_tasks_and_the_mask_never_replaces_one(serve):
    with DAG("reader") as dag:
        task(lambda: Variable.get("limits"), task_id="read")()
    site, path = await serve(dag), "/api/v2/variables"
    text = '{"most": 1, "token": "hunter22"}'
    assert (await site.api.post(path, json={"key": "limits", "value": text})).status_code == 201
    read = await get(site, f"{path}/limits")
    assert read["value"] == '{\n  "most": 1,\n  "token": "***"\n}'
    back = {"key": "limits", "value": read["value"]}
    assert (await site.api.patch(f"{path}/limits", json=back)).status_code == 200
    described = back | {"description": "Of orders"}
    reply = await site.api.patch(f"{path}/limits?update_mask=description", json=described)
    assert reply.status_code == (200 if site.store else 400)
    assert (await site.engine.run(dag)).result("read") == text
    assert (await site.api.delete(f"{path}/limits")).status_code == 204
    assert (await get(site, path))["total_entries"] == 0


@pytest.mark.parametrize("same", [{"dag_run_id": "r"}, {"logical_date": "2024-01-01T00:00:00Z"}])
async def test_of_many_equal_requests_one_starts_a_run(serve, same):
    site, path = await serve(plain), "/api/v2/dags/plain/dagRuns"
    replies = await asyncio.gather(*(site.api.post(path, json=NOW | same) for _ in range(6)))
    assert sorted(reply.status_code for reply in replies) == [200] + [409] * 5
    assert (await get(site, path))["total_entries"] == 1


@pytest.mark.parametrize("field", ["run_after", "logical_date"])
async def test_a_run_waits_for_a_date_in_the_future(serve, field):
    site, date = await serve(plain), datetime.now(UTC).replace(microsecond=0) + timedelta(days=2)
    reply = await site.api.post("/api/v2/dags/plain/dagRuns", json=NOW | {field: date.isoformat()})
    run = await site.engine.get_run(plain, reply.json()["dag_run_id"])
    assert "it is to start at" in run.reason
    assert (reply.json()["state"], reply.json()["start_date"]) == ("queued", None)
    assert abs(datetime.fromisoformat(reply.json()["run_after"]) - date) < timedelta(seconds=1)


async def test_a_run_is_followed_as_it_goes(serve):
    dag, entered, opened = gated()
    site = await serve(dag)
    await site.engine.start(dag, run_id="r")
    await entered.wait()
    run, accept = "/dags/gated/dagRuns/r", {"accept": "application/json"}
    log = f"{run}/taskInstances/gate/logs/1"
    first = await get(site, f"/api/v2{log}")
    token = {"token": first["continuation_token"]}
    assert [each["event"] for each in first["content"]] == ["before"]
    assert (await get(site, f"/api/v2{log}", **token))["content"] == []
    async with site.api.stream("GET", f"/api/v2{run}/wait?interval=0.05&result=gate") as reply:
        lines = reply.aiter_lines()
        assert json.loads(await anext(lines)) == {"state": "running"}
        opened.set()
        assert [json.loads(n) async for n in lines][-1] == {
            "state": "success",
            "results": {"gate": 7},
        }
    rest = await get(site, f"/api/v2{log}", **token)
    assert [each["level"] for each in rest["content"]] == ["warning", "info"]
    assert rest["continuation_token"] is None
    old = (await site.api.get(f"/api/v1{log}", params=token, headers=accept)).json()
    ((_, text),) = ast.literal_eval(old["content"])
    assert "after" in text and "Returned 7" in text and "before" not in text
    assert (await site.api.get(f"/api/v1{log}?token={old['continuation_token']}")).text == ""


async def test_a_long_log_is_whole(serve):
    with DAG("chatty") as dag:
        task(lambda: [logging.warning("line %s", n) for n in range(2500)] and None, task_id="a")()
    site = await serve(dag)
    await site.engine.run(dag, run_id="r")
    log = await get(site, "/api/v2/dags/chatty/dagRuns/r/taskInstances/a/logs/1")
    assert [int(each["event"].split()[-1]) for each in log["content"][:2500]] == [*range(2500)]


async def test_the_list_of_all_instances_has_what_each_run_has(serve):
    @task
    async def same(number):
        assert number != 2
        return number

    @task
    async def produce():
        for number in (0, 1):
            yield number

    @task
    async def caller():
        return await same.override(task_id="called").call(1)

    with DAG("mixed") as mixed:
        same.override(task_id="below").expand(number=same.expand(number=[1, 2]))
        same.override(task_id="none").expand(number=[])
        same.override(task_id="stage").expand(number=produce())
        caller()
    dag, entered, _ = gated()
    site = await serve(mixed, dag)
    runs = [await site.engine.run(mixed, run_id="m"), await site.engine.start(dag, run_id="x")]
    await entered.wait()
    await runs[1].cancel()
    entered.clear()
    runs.append(await site.engine.start(dag, run_id="y"))
    await entered.wait()
    expected = []
    for run in runs:
        lines = (await get(site, f"/api/dags/{run.dag_id}/runs/{run.run_id}/tasks"))["items"]
        expected += sorted((run.run_id, n["task_id"], n["map_index"], n["state"]) for n in lines)
    whole = await get(site, EVERY)
    assert (places(whole), whole["total_entries"]) == (expected, len(expected))
    pages = [await get(site, EVERY, offset=n, limit=3) for n in range(0, len(expected), 3)]
    assert [each for page in pages for each in places(page)] == expected
    assert {page["total_entries"] for page in pages} == {len(expected)}
    for state in ("none", "running", "failed", "skipped"):
        wanted = [each for each in expected if (each[3] or "none") == state]
        assert places(await get(site, EVERY, state=state)) == wanted != []
    starts = [
        n["start_date"] for n in (await get(site, EVERY, order_by="start_date"))["task_instances"]
    ]
    assert starts == sorted(filter(None, starts)) + [None] * starts.count(None)
    stream = await get(
        site, "/api/v2/dags/mixed/dagRuns/m/taskInstances/produce/xcomEntries/return_value"
    )
    assert stream["value"] == [0, 1]


async def test_a_store_pages_lists_without_loading_every_run(serve, monkeypatch):
    site = await serve(plain)
    if not site.store:
        pytest.skip("It is about a store.")
    for number in range(30):
        await site.engine.run(plain, run_id=f"r{number}")
    loads, load = [], Store.load
    monkeypatch.setattr(Store, "load", lambda store, run: loads.append(run) or load(store, run))
    page = await get(site, "/api/v1/dags/~/dagRuns", order_by="-end_date", offset=10, limit=2)
    assert [each["dag_run_id"] for each in page["dag_runs"]] == ["r19", "r18"]
    assert (await get(site, "/api/v1/dags/plain/dagRuns/r3"))["state"] == "success"
    assert (page["total_entries"], loads) == (30, [])
    page = await get(site, EVERY, offset=10, limit=2)
    assert [each[0] for each in places(page)] == ["r10", "r11"]
    assert page["total_entries"] == 30 and len(loads) <= 2

    monkeypatch.setattr(finding, "_MOST_RUNS_READ", 1)
    for _ in range(2):
        await site.engine.enqueue("elsewhere")
    assert "2 unfinished runs" in (await site.api.get(EVERY)).json()["detail"]
    assert (await get(site, EVERY, state="success"))["total_entries"] == 30
    queued = await get(site, "/api/v2/dags/elsewhere/dagRuns", state="queued")
    dags = await get(site, "/api/v2/dags", exclude_stale=False)
    assert queued["total_entries"] == 2
    assert [(each["dag_id"], each["is_stale"]) for each in dags["dags"]] == [
        ("elsewhere", True),
        ("plain", False),
    ]


async def test_several_tasks_are_cleared_in_one_step(serve):
    ran = []

    @task
    async def note(ti=None):
        ran.append(ti.task_id)

    @task
    async def produce():
        yield 1
        yield 2

    @task
    async def stage(number):
        ran.append(number)

    with DAG("chain") as dag:
        a, b, c = (note.override(task_id=name)() for name in "abc")
        a >> b >> c
        stage.expand(number=produce())
    site = await serve(dag)
    run = await site.engine.run(dag, run_id="r")
    for body, expected in [
        ({"task_ids": ["c", "b", "a"]}, ["a", "b", "c"]),
        ({"task_ids": ["b", "a"], "include_downstream": True}, ["a", "b", "c"]),
        ({"task_ids": [["stage", 9], "c", ["stage", 1]]}, [2, "c"]),
        ({"task_ids": ["c", "produce"], "include_downstream": True}, [1, 2, "c"]),
    ]:
        ran.clear()
        body |= {"dry_run": False, "only_failed": False}
        reply = await site.api.post("/api/v2/dags/chain/clearTaskInstances", json=body)
        assert reply.status_code == 200, reply.text
        await run.wait()
        assert sorted(ran, key=lambda each: isinstance(each, str) or each - 9) == expected


async def test_health_tells_when_the_engine_is_closed():
    async with (
        hosted(create_app(Engine(), token=TOKEN)) as url,
        httpx.AsyncClient(base_url=url, trust_env=False) as client,
    ):
        health = (await client.get("/api/v2/monitor/health")).json()
        assert health["metadatabase"]["status"] == health["scheduler"]["status"] == "unhealthy"
        assert (await client.get("/api/v1/dags", auth=("", TOKEN))).json()["status"] == 503


@pytest.mark.parametrize(
    "path, options, follows",
    [
        ("v1/dags/parent/clearTaskInstances", {"include_subdags": True}, True),
        ("v1/dags/parent/clearTaskInstances", {"task_ids": ["marker"]}, False),
        ("v1/dags/parent/dagRuns/parent/clear", {}, True),
        ("v2/dags/parent/clearTaskInstances", {"task_ids": ["marker"]}, False),
        ("v2/dags/parent/dagRuns/parent/clear", {}, False),
    ],
)
async def test_a_clear_follows_a_marker_where_airflows_does(serve, path, options, follows):
    with DAG("parent") as parent:
        ExternalTaskMarker(task_id="marker", external_dag_id="plain", external_task_id="a")
    site = await serve(parent, plain)
    for dag in (parent, plain):
        await site.engine.run(dag, run_id=dag.dag_id, logical_date="2024-01-01")
    reply = await site.api.post(f"/api/{path}", json={"only_failed": False, **options})
    assert [each["task_id"] for each in reply.json()["task_instances"]] == ["marker", "a"][
        : 1 + follows
    ]


async def test_runs_that_a_schedule_or_an_asset_made(serve):
    first, asset = datetime(2024, 1, 1, tzinfo=UTC), Asset("orders")
    dates = {"start_date": first, "end_date": first + timedelta(1), "catchup": True}
    with DAG("daily", schedule="@daily", **dates) as daily:
        EmptyOperator(task_id="a")
    with DAG("fed", schedule=[asset]) as fed:
        EmptyOperator(task_id="a")
    site = await serve(daily, fed)
    await site.engine.update_asset(asset)
    await scheduler_of(site.engine).join()
    late = await get(site, "/api/v2/dags/daily/dagRuns", run_after_gt=first.isoformat())
    shown = [(each["run_type"], each["run_after"]) for each in late["dag_runs"]]
    assert shown == [("scheduled", "2024-01-02T00:00:00Z")]
    (new,) = (await get(site, "/api/v2/dags/~/dagRuns", run_type="asset_triggered"))["dag_runs"]
    old = await get(site, f"/api/v1/dags/fed/dagRuns/{new['dag_run_id']}")
    assert (new["logical_date"], new["data_interval_end"]) == (None, None)
    assert (old["run_type"], old["external_trigger"]) == ("dataset_triggered", False)
    assert old["execution_date"]


async def test_what_an_xcom_backend_kept_is_not_passed_off_as_the_value(serve):
    with DAG("kept") as dag:
        task(lambda: 1, task_id="a")()
    backend = SimpleNamespace(serialized=lambda value, **place: "a reference")
    dag.dialect = structs.replace(dag.dialect, xcom_backend=backend)
    site = await serve(dag)
    await site.engine.run(dag, run_id="r")
    path = "/api/v2/dags/kept/dagRuns/r/taskInstances/a/xcomEntries/return_value"
    assert (await get(site, path))["value"] == "a reference"
    assert (await site.api.get(f"{path}?deserialize=true")).status_code == 400
