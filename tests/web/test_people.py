"""Users, roles and sessions, and the record of what each has done."""

import json
import re
from dataclasses import dataclass

import pytest

from asyncflow import DAG, ApprovalOperator, EmptyOperator, Store, task
from asyncflow.store.people import add_user
from tests.support import command, until
from tests.web.conftest import ON_POSTGRES
from tests.web.test_guard import plain, routes_of

ROLES = "viewer", "operator", "admin"
STORED = pytest.mark.parametrize("serve", ["stored, at the root", ON_POSTGRES], indirect=True)
OPEN = "/sign-in", "/health", "/auth/token", "/version", "/static"
STREAMS = "/api/events", "/live/changes"


@dataclass
class Login:
    token: str


def by_header(request):
    return request.headers.get("x-role")


def bearer(site, name, role):
    with Store(site.store) as store:
        return {"authorization": f"Bearer {add_user(store, name, role)}"}


def least_role(method, path):
    if "settings" in path or "variables" in path:
        return "admin"
    is_reading = method in ("GET", "HEAD") or path.endswith(("/list", "/sign-out"))
    return "viewer" if is_reading and not path.endswith("/trigger") else "operator"


@pytest.mark.parametrize("serve", ["in memory, mounted", "stored, at the root"], indirect=True)
async def test_every_route_with_every_role(serve, request):
    site = await serve(plain, web={"token": "unused", "authenticate": by_header})
    routes = [(method, path) for method, path in routes_of(site.app) if not path.endswith(OPEN)]
    assert len(routes) > 120
    for role in ROLES:
        headers = bearer(site, role, role) if site.store else {"x-role": role}
        for method, path in routes:
            async with site.stranger.stream(method, path, headers=headers) as answer:
                is_allowed = ROLES.index(role) >= ROLES.index(least_role(method, path))
                assert (answer.status_code != 403) == is_allowed, (role, method, path)
                assert answer.status_code not in (401, 500), (role, method, path)
        if role == "viewer":
            assert (await site.stranger.get("/api/runs", headers=headers)).json() == []
            assert "Nothing yet" in (await site.stranger.get("/activity", headers=headers)).text
    for path in ("/settings%0a", "/api/settings/variables/x", "/%73ettings"):
        answer = await site.stranger.get(path, headers={"x-role": "operator"})
        assert answer.status_code in (403, 404)


@pytest.mark.parametrize(
    ("verdict", "user"),
    [
        (True, {"name": None, "role": "admin"}),
        ("mina", {"name": "mina", "role": "admin"}),
        ("viewer", {"name": None, "role": "viewer"}),
        (("mina", "operator"), {"name": "mina", "role": "operator"}),
        (("mina", "root"), {"detail": "This needs credentials."}),
        (1, {"detail": "This needs credentials."}),
    ],
)
@pytest.mark.parametrize("serve", ["in memory, mounted"], indirect=True)
async def test_what_authenticate_may_return(serve, verdict, user):
    site = await serve(web={"authenticate": lambda request: verdict})
    assert (await site.stranger.get("/api/me")).json() == user


async def test_a_viewer_sees_no_secret_anywhere(serve):
    with DAG("plain", params={"api_key": "of-the-param"}) as dag:

        @task(task_id="plain")
        async def leak(ti, params):
            print(params["api_key"][:3] + "\x1b[31m" + params["api_key"][3:])
            ti.emit({"password": "of-the-event"})
            ti.xcom_push("token", "of-the-xcom")
            return {"password": "of-the-result"}

        @task
        def model():
            return Login("of-the-model")

        task(lambda login: 1, task_id="bool")(model())
        leak()
        ApprovalOperator(task_id="ask", subject="Ship?", params={"secret": "of-the-question"})
    site = await serve(dag, web={"authenticate": by_header})
    run = await site.engine.start(dag, run_id="plain", conf={"password": "of-the-conf"})
    await run.wait("plain"), await run.wait("bool")
    await until(run, "ask", "up_for_reschedule")
    paths = [path for method, path in routes_of(site.app) if method == "GET"]
    paths = [path for path in paths if not path.endswith((*STREAMS, "/source"))]
    paths += [
        "/attention/waiting",
        *(f"/dags/plain/panel?task={t}" for t in ("ask", "model", "bool")),
    ]
    paths += [f"/dags/plain/{view}?task=plain&search=-" for view in ("panel", "log")]
    paths += [f"/api/dags/plain/runs/plain/tasks/{name}" for name in ("ask", "plain/log")]

    async def leaks(paths):
        answers = [await site.stranger.get(path, headers={"x-role": "viewer"}) for path in paths]
        return {(e.url.path, found) for e in answers for found in re.findall(r"of-the-\w+", e.text)}

    assert await leaks(path for path in paths if not path.endswith("plain/events")) == set()
    await run.mark("ask", "skipped")
    await run.wait()
    assert await leaks(paths) == set()


@STORED
async def test_a_user_s_token_and_sessions_end_with_them(serve):
    site = await serve(plain)
    users = lambda *words: command("users", *words, "--store", site.store)  # noqa: E731
    token = users("add", "mina", "--role", "operator").stdout.strip()
    assert json.loads(users("list", "--json").stdout) == [{"name": "mina", "role": "operator"}]
    assert "viewer, operator or admin" in users("add", "bo", "--role", "root").stderr
    await site.stranger.post("/sign-in", data={"token": token})
    assert (await site.stranger.get("/api/me")).json() == {"name": "mina", "role": "operator"}
    session = (await site.api.post("/auth/token", json={"password": token})).json()["access_token"]
    assert (await site.api.get("/api/v1/variables", auth=("", token))).status_code == 403
    assert users("remove", "mina").returncode == 0
    assert (await site.stranger.get("/api/me")).status_code == 401
    for given in token, session:
        answer = await site.api.get("/api/me", headers={"authorization": f"Bearer {given}"})
        assert answer.status_code == 401


async def test_a_copy_of_the_cookie_is_useless_after_signing_out(serve):
    site = await serve(plain)
    await site.stranger.post("/sign-in", data={"token": "open-sesame"})
    copy = dict(site.stranger.cookies)
    await site.stranger.post("/sign-out")
    site.stranger.cookies = copy
    assert copy and (await site.stranger.get("/api/me")).status_code == 401


@STORED
async def test_each_action_is_recorded_with_who_did_it_and_a_dry_run_is_not(serve):
    with DAG("d") as dag:
        EmptyOperator(task_id="a")
    site, run = await serve(dag), "/api/dags/d/runs/r"
    site.api.headers.update(bearer(site, "mina", "admin"))
    for method, path, body in [
        ("POST", "/api/dags/d/runs?wait=30", {"run_id": "r"}),
        ("POST", "/api/dags/d/runs", {"run_id": "r"}),
        ("POST", f"{run}/clear", {"dry_run": True}),
        ("POST", "/api/v2/dags/d/dagRuns/r/clear", {"dry_run": True}),
        ("POST", "/api/v2/dags/d/dagRuns/r/clear", {"dry_run": False}),
        ("POST", f"{run}/mark", {"task_id": "a", "state": "failed"}),
        ("PUT", "/api/settings/variables/api_key", {"value": "hunter22"}),
    ]:
        assert (await site.api.request(method, path, json=body)).is_success
    rows = re.findall(r'<td>(.*?)<td class="name">(\w+)', (await site.api.get("/activity")).text)
    done = "Set the variable api_key.", "Marked as failed 1 task: a", "Cleared 1 task: a"
    assert rows == [(what, "mina") for what in (*done, "Started the run r.")]
    assert ">mina</a>" in (await site.api.get("/dags/d")).text.partition("Started by")[2][:200]


@STORED
async def test_an_open_stream_ends_with_its_user(serve, monkeypatch):
    monkeypatch.setattr("asyncflow.web.responses.RECHECK", 0)
    site = await serve(plain)
    async with site.stranger.stream(
        "GET", "/api/events", headers=bearer(site, "vi", "viewer")
    ) as r:
        bearer(site, "vi", "viewer")  # The old token ends.
        await site.engine.run(plain)
        assert b"plain" not in await r.aread()


async def test_a_run_like_another_has_its_labels_and_its_tenant(serve):
    site = await serve(plain)
    await site.engine.run(plain, run_id="r", labels={"shop": "7"}, tenant="acme")
    again = (await site.api.post("/api/dags/plain/runs", json={"like": "r"})).json()
    assert (again["labels"], again["tenant"]) == ({"shop": "7"}, "acme")
