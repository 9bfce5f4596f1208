"""A service that runs a DAG of LLM calls for each request, and streams the tokens to its client."""

import json
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from asyncflow import DAG, Engine, Limit, Resource, TaskInstance, task

Complete = Callable[[str, str, str], AsyncIterator[str]]
"""Streams the tokens for a model, a prompt and an API key."""


@dataclass
class Question:
    tenant: str
    text: str


@task(
    retries=2,
    retry_delay=0.1,
    total_timeout=2,
    limit=Limit(rate=50, key=lambda input: input.tenant),
)
async def ask(
    model: str,
    input: Question = Resource(),
    ti: TaskInstance = Resource(),
    complete: Complete = Resource(),
    api_key: str = Resource(),
) -> str:
    tokens = []
    async for token in complete(model, input.text, api_key):
        ti.emit({"model": model, "token": token})
        tokens.append(token)
    return "".join(tokens)


@task(trigger_rule="all_failed")
async def apologise() -> str:
    return "No model has answered in time."


@task(trigger_rule="one_success")
async def answer(candidates: list[str | None]) -> str:
    return next(text for text in candidates if text is not None)


with DAG("answers", input=Question) as answers:
    race = [ask.override(task_id=model)(model) for model in ("small", "large")]
    sorry = race >> apologise()
    answer([*race, sorry])


async def handle(engine: Engine, request_id: str, question: Question, api_key: str) -> str:
    """`QueueFull` is the service's 503, `InputError` its 422 and `RunConflict` its 409."""
    run = await engine.start(
        answers, run_id=request_id, input=question, resources={"api_key": api_key}, timeout=10
    )
    text: str = await run.wait("answer", cancel_losers=True)
    return text


async def stream(engine: Engine, request_id: str, last_id: str | None) -> AsyncIterator[str]:
    """Server-sent events, from where the client's `Last-Event-ID` left off."""
    run = await engine.get_run(answers, request_id)
    async for event in run.events(after=last_id):
        if event.data is not None:
            yield f"id: {event.number}\ndata: {json.dumps(event.data)}\n\n"
