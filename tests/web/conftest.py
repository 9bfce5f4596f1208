from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import httpx
import pytest
from fastapi import FastAPI

import asyncflow
from asyncflow import Engine, Scheduler
from benchmarks.hosting import TOKEN, hosted

IN_MEMORY_AND_STORED = ["in memory, mounted", "stored, at the root"]
WITH_ITS_OWN_LOGIN = "stored, mounted, with authenticate"
ON_POSTGRES = "postgres, at the root"
SETUPS = [*IN_MEMORY_AND_STORED, ON_POSTGRES]


@asynccontextmanager
async def serving(request, tmp_path):
    """Serves DAGs. Gives the engine, the app, its address, and a client that has the token."""
    store = None if "memory" in request.param else tmp_path / "state.db"
    store = request.getfixturevalue("database") if "postgres" in request.param else store
    async with AsyncExitStack() as exits:

        async def serve(*dags, web=None, **options):
            prefix = "/flows" if "mounted" in request.param else ""
            engine = Engine(dags=dags, store=store, delays=False, grace_period=0, **options)
            if "authenticate" in request.param:
                web = web or {"authenticate": lambda request: ("mina", "admin")}
            app = outer = asyncflow.web.create_app(engine, **web or {"token": TOKEN})
            if prefix:
                outer = FastAPI()
                outer.mount(prefix, app)
            await exits.enter_async_context(engine)
            await exits.enter_async_context(Scheduler(engine))
            url = await exits.enter_async_context(hosted(outer)) + prefix
            clients = [
                await exits.enter_async_context(
                    httpx.AsyncClient(base_url=url, headers=headers, trust_env=False, timeout=30)
                )
                for headers in ({"authorization": f"Bearer {TOKEN}"}, {})
            ]
            return SimpleNamespace(
                engine=engine, app=app, url=url, api=clients[0], stranger=clients[1], store=store
            )

        yield serve


@pytest.fixture(params=SETUPS)
async def serve(request, tmp_path):
    async with serving(request, tmp_path) as serve:
        yield serve
