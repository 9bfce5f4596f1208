"""An agent as a FastAPI service. It streams its answers, and a restart repeats no finished call.

    export BACKEND_URL=http://127.0.0.1:9000
    uvicorn examples.agent:app --timeout-graceful-shutdown 1

It needs the `web` extra and httpx. The backend answers a POST to /chat with lines of JSON, each a
token or a tool to use, and a POST to /tools/NAME with that tool's result. Put your own
authentication in front of /chats.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Annotated, Literal

import httpx
from fastapi import FastAPI, Header, Path, Request
from fastapi.responses import JSONResponse, StreamingResponse
from pydantic import BaseModel

from asyncflow import (
    DAG,
    Engine,
    Resource,
    RunConflict,
    RunNotFound,
    SignalTooLate,
    TaskInstance,
    task,
)


class Question(BaseModel):
    text: str


class Tool(BaseModel):
    name: Literal["search", "refund"]
    argument: str


class Reply(BaseModel):
    text: str = ""
    tools: list[Tool] = []


class Decision(BaseModel):
    approved: bool


@task(retries=3, retry_delay=1, on_interrupt="rerun")
async def ask_model(
    messages: list[str], ti: TaskInstance = Resource(), backend: httpx.AsyncClient = Resource()
) -> Reply:
    if ti.try_number > 1:  # The client may have part of an answer that was cut off.
        ti.emit({"answer": ti.map_index, "discard": True})
    reply, headers = Reply(), {"Idempotency-Key": ti.idempotency_key}
    async with backend.stream("POST", "/chat", json=messages, headers=headers) as response:
        async for line in response.raise_for_status().aiter_lines():
            piece = json.loads(line)
            if "token" in piece:
                ti.emit({"answer": ti.map_index, "token": piece["token"]})
                reply.text += piece["token"]
            else:
                reply.tools.append(Tool(**piece))
    return reply


@task(retries=3, retry_delay=1, on_interrupt="rerun")
async def use_tool(
    tool: Tool, ti: TaskInstance = Resource(), backend: httpx.AsyncClient = Resource()
) -> str:
    # A restart repeats a call that it cut off, and the key tells the backend so.
    headers = {"Idempotency-Key": ti.idempotency_key}
    response = await backend.post(f"/tools/{tool.name}", json=tool.argument, headers=headers)
    return response.raise_for_status().text


@task(on_interrupt="rerun")
async def agent(input: Question = Resource(), ti: TaskInstance = Resource()) -> str:
    async def use(tool: Tool) -> str:
        if tool.name == "refund":
            ti.emit({"approve": tool.argument})
            decision = await ti.receive("decision", Decision, timeout=timedelta(days=1))
            if not decision.approved:
                return "The refund was not approved."
        return await use_tool.call(tool)

    messages = [input.text]
    while (reply := await ask_model.call(messages)).tools:
        messages += [reply.text, *await asyncio.gather(*map(use, reply.tools))]
    return reply.text


with DAG("chat", input=Question) as chat:
    agent()

backend = httpx.AsyncClient(base_url=os.environ["BACKEND_URL"], timeout=60)
engine = Engine(dags=[chat], store="chats.db", resources={"backend": backend}, grace_period=1)


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with backend, engine:
        yield


app = FastAPI(lifespan=lifespan)

ChatId = Annotated[str, Path(pattern=r"^[A-Za-z0-9-]{1,64}$")]
STATUSES: dict[type[Exception], int] = {RunNotFound: 404, RunConflict: 409, SignalTooLate: 410}


async def refuse(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, STATUSES[type(error)])


for refusal in STATUSES:
    app.add_exception_handler(refusal, refuse)


@app.put("/chats/{chat_id}", status_code=202)
async def ask(chat_id: ChatId, question: Question) -> None:
    await engine.start(chat, run_id=chat_id, input=question)


@app.put("/chats/{chat_id}/decisions/{key}", status_code=204)
async def decide(chat_id: ChatId, key: str, decision: Decision) -> None:
    """A client that got no answer sends it again, with the same key."""
    await engine.send(chat, chat_id, "decision", decision, key=key)


@app.delete("/chats/{chat_id}", status_code=204)
async def cancel(chat_id: ChatId) -> None:
    await (await engine.get_run(chat, chat_id)).cancel()


@app.get("/chats/{chat_id}/events")
async def follow(
    chat_id: ChatId, last_event_id: Annotated[int, Header(ge=0)] = 0
) -> StreamingResponse:
    run = await engine.get_run(chat, chat_id)

    async def stream() -> AsyncIterator[str]:
        async for event in run.events(after=last_event_id):
            data = event.data or {"step": [event.task_id, event.map_index], "state": event.state}
            yield f"id: {event.number}\ndata: {json.dumps(data)}\n\n"

    return StreamingResponse(stream(), media_type="text/event-stream")
