"""The requests that are put to Airflow and to asyncflow, in this order."""

from typing import Any, NamedTuple

ORDERS, FLAKY = "/dags/orders/dagRuns", "/dags/flaky/dagRuns"
TASKS, CLEAR = f"{ORDERS}/a/taskInstances", "/dags/flaky/clearTaskInstances"
DAYS = [f"2024-03-0{day}T05:00:00Z" for day in range(1, 6)]


class Step(NamedTuple):
    line: str
    body: Any = None
    whole: bool = False
    """Otherwise only the fields that tell one thing from another are kept."""
    accept: str = "application/json"
    password: str | None = "right"
    awaits: str | None = None
    """It is repeated until the run has this state."""


def get(path, *queries):
    return [Step(f"GET {path}?{query}") for query in queries]


def post(path, *bodies):
    return [Step(f"POST {path}", body) for body in bodies]


def access(version):
    yield Step("GET /health" if version == 1 else "GET /monitor/health", whole=True, password=None)
    yield Step("GET /version", whole=True, password=None)
    yield Step("GET /dags", password=None)
    yield Step("GET /dags", password="wrong")


def dags(version):
    for name in ("orders", "nightly", "weekly", "nope"):
        yield Step(f"GET /dags/{name}", whole=True)
    yield Step("GET /dags")
    yield from get("/dags", "limit=2&offset=1", "limit=0", "limit=5000", "limit=-1", "offset=x")
    yield from get("/dags", "order_by=-dag_id", "order_by=nope", "paused=true", "paused=false")
    yield from get("/dags", "tags=fragile", "tags=fragile&tags=sales", "dag_id_pattern=LY")
    yield from get("/dags", "dag_id_pattern=n%25t_y")
    if version == 1:
        yield from get("/dags", "only_active=false", "tags=fragile,sales", "fields=nope")
        yield Step("GET /dags?fields=dag_id&fields=is_paused&limit=1", whole=True)
    else:
        yield from get("/dags", "exclude_stale=false", "owners=ann", "dag_id_prefix_pattern=ni")
        yield from get("/dags", "tags=fragile&tags=sales&tags_match_mode=all")
        yield from get("/dags", "dag_id_pattern=night|week", "dag_id_pattern=~")
    yield Step("PATCH /dags/nightly?update_mask=is_paused", {"is_paused": False})
    yield Step("PATCH /dags/nightly", {"is_paused": True})
    yield Step("PATCH /dags/nightly?update_mask=description", {"is_paused": True})
    yield Step("PATCH /dags/nightly", {"is_paused": True, "nope": 1})
    yield Step("PATCH /dags/nope", {"is_paused": True})
    yield Step("PATCH /dags?dag_id_pattern=week", {"is_paused": False})
    yield Step("PATCH /dags?dag_id_pattern=~&tags=sales", {"is_paused": False})
    yield Step("PATCH /dags", {"is_paused": False})
    yield from get("/dags", "paused=true")
    yield Step("GET /dags/weekly", whole=True)


def starting(version):
    first = {"dag_run_id": "a", "logical_date": DAYS[1], "conf": {"count": 3}}
    interval = {"data_interval_start": DAYS[0], "data_interval_end": DAYS[2]}
    yield Step(f"POST {ORDERS}", first)
    yield Step(f"GET {ORDERS}/a", whole=True, awaits="success")
    yield Step(f"POST {ORDERS}", {"dag_run_id": "c", "logical_date": DAYS[2], **interval})
    yield Step(f"GET {ORDERS}/c", whole=True, awaits="success")
    yield Step(f"POST {ORDERS}", {"dag_run_id": "b", "logical_date": DAYS[0]})
    yield Step(f"GET {ORDERS}/b", awaits="success")
    yield Step(f"POST {FLAKY}", {"dag_run_id": "f", "logical_date": DAYS[3]})
    yield Step(f"GET {FLAKY}/f", awaits="failed")
    free = {"dag_run_id": "z", "logical_date": DAYS[4]}
    yield from post(ORDERS, first, first | {"logical_date": DAYS[4]}, first | {"dag_run_id": "z"})
    yield from post(ORDERS, free | {"conf": {"count": "many"}}, free | {"conf": [1]})
    yield from post(ORDERS, free | {"nope": 1}, free | {"logical_date": "soon"})
    yield from post(ORDERS, free | {"logical_date": "2024-03-05T05:00:00"})
    yield from post(ORDERS, free | {"data_interval_start": DAYS[0]})
    yield from post(ORDERS, free | {"dag_run_id": "a b"}, free | {"dag_run_id": "scheduled__x"})
    yield from post("/dags/nope/dagRuns", free)
    yield Step(f"GET {ORDERS}/nope")
    if version == 2:
        yield from post(ORDERS, {})
        yield Step(f"GET {ORDERS}/a/wait?interval=1&result=extract", whole=True, accept="*/*")
        yield Step(f"GET {FLAKY}/f/wait?interval=1", whole=True, accept="*/*")


def runs(version):
    date = "execution_date" if version == 1 else "logical_date"
    yield Step(f"GET {ORDERS}")
    yield Step("GET /dags/nope/dagRuns")
    yield from get(ORDERS, "limit=1&offset=1", "offset=9", f"order_by=-{date}", "order_by=nope")
    yield from get(ORDERS, "order_by=-start_date&limit=1", "order_by=end_date", "order_by=-id")
    yield from get(ORDERS, "order_by=dag_run_id", f"{date}_gte={DAYS[1]}", f"{date}_lte={DAYS[1]}")
    yield from get(ORDERS, f"start_date_gte={DAYS[0]}", f"end_date_lte={DAYS[0]}")
    yield from get(ORDERS, f"{date}_gte=soon", "state=nope")
    yield from get("/dags/~/dagRuns", "state=failed", "state=failed&state=success", "state=queued")
    batch = "/dags/~/dagRuns/list"
    yield from post(batch, {}, {"dag_ids": ["flaky", "nope"]}, {"states": ["success"]}, {"nope": 1})
    yield from post(batch, {"order_by": f"-{date}", "page_limit": 2, "page_offset": 1})
    yield from post(batch, {f"{date}_gte": DAYS[1], f"{date}_lte": DAYS[2]}, {"dag_ids": []})
    if version == 1:
        yield Step(f"GET {ORDERS}/a?fields=state&fields=conf", whole=True)
        yield Step(f"GET {ORDERS}?fields=dag_run_id,state", whole=True)
    else:
        yield from get(ORDERS, f"{date}_gt={DAYS[0]}&{date}_lt={DAYS[2]}", "order_by=-run_after")
        yield from get(ORDERS, "run_type=manual", "run_type=scheduled", "run_id_pattern=B")
        yield from get(ORDERS, f"run_after_lte={DAYS[4]}", "order_by=run_id", "duration_gte=9000")
        yield from get("/dags/~/dagRuns", "order_by=state&order_by=-logical_date")


def instances(version):
    date = "execution_date" if version == 1 else "logical_date"
    yield Step(f"GET {TASKS}/extract", whole=True)
    yield Step(f"GET {TASKS}/double/1", whole=True)
    yield Step(f"GET {FLAKY}/f/taskInstances/last", whole=True)
    for path in ("", "/double", "/double/7", "/nope", "/double/listMapped", "/extract/listMapped"):
        yield Step(f"GET {TASKS}{path}")
    yield Step(f"GET {ORDERS}/nope/taskInstances")
    yield from get(f"{TASKS}/double/listMapped", "order_by=-map_index", "limit=1&offset=1")
    yield from get(f"{FLAKY}/f/taskInstances", "state=failed&state=upstream_failed", "state=none")
    yield from get(TASKS, "state=nope", "duration_gte=9000", f"end_date_gte={DAYS[0]}")
    yield from get("/dags/~/dagRuns/~/taskInstances", "state=failed", f"{date}_lte={DAYS[0]}")
    yield from get(f"{ORDERS}/~/taskInstances", f"{date}_gte={DAYS[2]}")
    batch = "/dags/~/dagRuns/~/taskInstances/list"
    yield from post(batch, {"dag_ids": ["flaky"]}, {"state": ["failed"]}, {"nope": 1})
    yield from post(batch, {"dag_run_ids": ["a", "b"], "task_ids": ["extract"]})
    if version == 2:
        yield from get(TASKS, "task_id=double", "map_index=1", "order_by=-map_index&limit=2")
        yield from get(f"{FLAKY}/f/taskInstances", "try_number=0", "order_by=start_date")
        yield from post(batch, {"task_ids": ["extract"], "order_by": "-logical_date"})


def outputs(version):
    xcoms = f"{TASKS}/extract/xcomEntries"
    yield Step(f"GET {xcoms}?xcom_key=source", whole=True)
    yield from (Step(f"GET {TASKS}/{name}/xcomEntries") for name in ("extract", "double", "~"))
    yield from get(xcoms, "limit=1&offset=1")
    yield from get(f"{TASKS}/double/xcomEntries", "map_index=1")
    yield Step(f"GET {xcoms}/return_value", whole=True)
    yield from get(f"{xcoms}/return_value", "stringify=true", "stringify=false", "deserialize=true")
    yield from get(f"{xcoms}/source", "stringify=true", "stringify=false")
    yield from get(f"{TASKS}/double/xcomEntries/return_value", "map_index=1", "map_index=-1")
    yield Step(f"GET {xcoms}/nope")
    for accept in ("application/json", "*/*", "text/plain", "application/x-ndjson"):
        yield Step(f"GET {TASKS}/extract/logs/1?full_content=true", accept=accept)
    yield from get(f"{TASKS}/extract/logs/1", "full_content=false", "token=nope")
    yield from get(f"{TASKS}/double/logs/1", "map_index=0", "map_index=-1")
    yield from (Step(f"GET {TASKS}/{path}") for path in ("nope/logs/1", "extract/logs/5"))


def clearing(version):
    every = {"only_failed": False, "dag_run_id": "f"}
    yield Step(f"POST {CLEAR}", {"task_ids": ["check"]}, whole=True)
    yield from post(CLEAR, {"dry_run": True}, every, every | {"task_ids": ["first", "last"]})
    for way in ("upstream", "downstream"):
        yield from post(CLEAR, every | {"task_ids": ["check"], f"include_{way}": True})
    yield from post(CLEAR, {"start_date": DAYS[4]}, {"start_date": DAYS[4], "end_date": DAYS[0]})
    yield from post(CLEAR, every | {"start_date": DAYS[0]}, {"dag_run_id": "nope"})
    yield from post(CLEAR, {"task_ids": ["nope"]}, {"task_ids": []}, {"only_running": True})
    path = "/dags/orders/clearTaskInstances"
    some = {"only_failed": False, "task_ids": ["extract"]}
    yield from post(path, some | {"start_date": DAYS[1]}, some | {"end_date": DAYS[1]})
    for way in ("past", "future"):
        yield from post(path, some | {"dag_run_id": "a", f"include_{way}": True})
    yield from post(path, some | {"dag_run_id": "a", "task_ids": ["double"]})
    yield from post("/dags/nope/clearTaskInstances", {"dry_run": True})
    yield from post(f"{FLAKY}/f/clear", {"dry_run": True})
    if version == 2:
        yield from post(path, some | {"dag_run_id": "a", "task_ids": [["double", 1]]})
        yield from post(f"{FLAKY}/f/clear", {"only_failed": True})
    real = {"dry_run": False, "reset_dag_runs": True, "task_ids": ["check", "last"]}
    yield from post(CLEAR, real | {"dag_run_id": "f"})
    yield Step(f"GET {FLAKY}/f", awaits="success")
    yield Step(f"GET {FLAKY}/f/taskInstances")
    yield from post(f"{FLAKY}/f/clear", {"dry_run": False})
    yield Step(f"GET {FLAKY}/f", awaits="success")
    yield Step(f"GET {FLAKY}/f/taskInstances/check", whole=True)
    if version == 1:
        yield from post(path, some | {"include_subdags": True, "include_parentdag": True})
        yield from post(FLAKY, {"execution_date": DAYS[0]})


def variables(version):
    yield Step("POST /variables", {"key": "city", "value": "Busan", "description": "Where"}, True)
    yield from post("/variables", {"key": "a/b", "value": "1"}, {"key": "a/b", "value": "2"})
    yield from post("/variables", {"key": "x"}, {"key": "json", "value": {"a": 1}})
    yield Step("GET /variables/city", whole=True)
    yield Step("GET /variables?limit=1&order_by=-key", whole=True)
    yield from get("/variables", "order_by=key", "order_by=key&offset=1", "order_by=nope")
    yield from (Step(f"GET /variables/{key}") for key in ("a%2Fb", "nope"))
    change = {"key": "city", "value": "Seoul"}
    yield Step("PATCH /variables/city", change, True)
    yield Step("PATCH /variables/city?update_mask=value", change | {"description": "No"}, True)
    yield Step("PATCH /variables/city?update_mask=description", change | {"description": "A"}, True)
    yield Step("PATCH /variables/city", change | {"key": "town"})
    yield Step("PATCH /variables/nope", change | {"key": "nope"})
    if version == 2:
        yield from get("/variables", "variable_key_pattern=IT")
    yield from [Step("DELETE /variables/city")] * 2


def steps(version):
    parts = access, dags, starting, runs, instances, outputs, clearing, variables
    return [step for part in parts for step in part(version)]
