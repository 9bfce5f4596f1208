import re

import pytest

from asyncflow import DAG, EmptyOperator, Engine
from asyncflow.web import create_app
from benchmarks.hosting import TOKEN
from tests.support import client_of, python

with DAG("plain") as plain:
    EmptyOperator(task_id="a")


def routes_of(app):
    from fastapi.routing import iter_route_contexts

    for route in iter_route_contexts(app.routes):
        for method in route.methods or ["GET"]:
            yield method, re.sub(r"\{.*?\}", "plain", route.path)


async def test_every_route_refuses_a_request_without_credentials(serve):
    site, open_paths = await serve(plain), set()
    wrong = [
        {},
        {"authorization": "Bearer nope"},
        {"authorization": "Bearer session.nope"},
        {"authorization": f"Bearer {site.app.state.auth.ticket(60)}"},
    ]
    routes = list(routes_of(site.app))
    assert len(routes) > 40
    for method, path in routes:
        for headers in wrong:
            if (await site.stranger.request(method, path, headers=headers)).status_code != 401:
                open_paths.add(path)
    of_airflow = {"/api/v1/health", "/api/v2/monitor/health", "/api/v1/version", "/api/v2/version"}
    assert open_paths == {"/sign-in", "/health", "/auth/token", *of_airflow}
    assert (await site.stranger.get("/static/base.css")).status_code == 200
    assert (await site.stranger.get("/static/%2e%2e/app.py")).status_code == 404
    assert (await site.stranger.get("/health")).json() == {"status": "ok"}


@pytest.mark.parametrize("options", [{}, {"token": ""}, {"token": " "}])
def test_there_is_no_open_default(options):
    with pytest.raises(ValueError, match="token"):
        create_app(Engine(), **options)


async def test_the_host_s_own_authentication(serve):
    async def authenticate(request):
        return request.headers.get("x-user")

    site = await serve(plain, web={"authenticate": authenticate})
    assert (await site.api.get("/api/dags")).status_code == 401
    assert (await site.stranger.get("/api/dags", headers={"x-user": ""})).status_code == 401
    assert (await site.stranger.get("/", headers={"x-user": "mina"})).status_code == 200
    foreign = {"x-user": "mina", "origin": "http://127.0.0.1:1"}
    assert (await site.stranger.post("/api/dags/plain/runs", headers=foreign)).status_code == 403


async def test_signing_in_leads_only_to_our_own_pages_and_a_ticket_expires(serve):
    site = await serve(plain)
    for token in ("nope", "토큰", site.app.state.auth.ticket(-1)):
        assert (await site.stranger.get("/sign-in", params={"token": token})).status_code == 401
    answer = await site.stranger.get("/sign-in", params={"token": TOKEN, "next": "//elsewhere"})
    assert str(answer.next_request.url) == f"{site.url}/"
    assert TOKEN not in answer.headers["set-cookie"]
    assert (await site.stranger.get("/api/dags")).status_code == 200
    await site.stranger.post("/sign-out")
    assert (await site.stranger.get("/api/dags")).status_code == 401


async def test_a_large_request_is_refused(serve):
    async def in_pieces():
        yield b'{"run_id": "' + b"x" * 90
        yield b'"}'

    site = await serve(plain, web={"token": TOKEN, "max_request_bytes": 100})
    for content in (b" " * 101, in_pieces()):
        answer = await site.api.post("/api/dags/plain/runs", content=content)
        assert (answer.status_code, answer.json()) == (
            413,
            {"detail": "A request has at most 100 bytes."},
        )
    assert (await site.stranger.post("/sign-in", content=b"x" * 10_001)).status_code == 413


@pytest.mark.parametrize("is_mounted", [False, True])
def test_the_sign_in_links_token_reaches_no_trace_and_no_access_log(is_mounted):
    done = python(f"""
        import asyncio, logging, socket, sys
        import fastapi, httpx, uvicorn
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
        from asyncflow import Engine
        from asyncflow.web import create_app

        trace.set_tracer_provider(provider := TracerProvider())
        provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
        app, prefix = create_app(engine := Engine(), token="opensesame"), "/flows" * {is_mounted}
        if prefix:
            (host := fastapi.FastAPI()).mount(prefix, app)
            app = host

        async def main():
            listener = socket.create_server(("127.0.0.1", 0))
            server = uvicorn.Server(uvicorn.Config(app, lifespan="off", ws="none"))
            serving = asyncio.create_task(server.serve([listener]))
            async with engine, httpx.AsyncClient(trust_env=False) as client:
                url = f"http://127.0.0.1:{{listener.getsockname()[1]}}{{prefix}}/sign-in"
                assert (await client.get(url + "?token=opensesame")).cookies
            server.should_exit = True
            await serving

        asyncio.run(main())
    """)
    assert done.returncode == 0, done.stderr
    assert '/sign-in HTTP/1.1" 303' in done.stdout and '"trace_id"' in done.stdout
    assert "opensesame" not in done.stdout + done.stderr


async def test_a_mistyped_address_is_explained_in_plain_words(engine):
    answer = await client_of(engine).get("/attention/faild", headers={"accept": "text/html"})
    assert answer.status_code == 422 and "This address has a wrong or missing" in answer.text
