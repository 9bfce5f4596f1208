"""Listing a run's open questions and answering them. An answer travels as a signal."""

from __future__ import annotations

import getpass
from collections.abc import Generator, Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from asyncflow.core.copying import copy_for_use
from asyncflow.core.errors import SignalTooLate
from asyncflow.core.states import FINISHED
from asyncflow.engine.control.storage import storage_of
from asyncflow.engine.state.instance import Instance
from asyncflow.engine.state.run import RunState
from asyncflow.runtime.questions import QUESTION_KEY, InvalidAnswer, Question, answers_try


def _asked_by(instance: Instance) -> Question | None:
    data = record.xcoms.get(QUESTION_KEY) if (record := instance.open_try) else None
    return None if data is None else Question(**copy_for_use(data))


async def pending(run: RunState) -> list[Question]:
    """One that is answered stays out, though no engine has yet gone on with its task."""

    def unanswered() -> Generator[None, None, list[Question]]:
        found = []
        for each in run.graph.current():
            question, signal = _asked_by(each), sent.get((each.node.task_id, each.map_index))
            if question and not answers_try(signal, question.try_number):
                found.append((each.node.index, each.map_index, question))
            yield
        return [question for *_, question in sorted(found)]

    storage = storage_of(run)
    sent = await storage.read(partial(storage.signals.all_sent, run))
    return await run.look(unanswered())


async def answer(
    run: RunState,
    task_id: str,
    map_index: int | None,
    chosen_options: str | Iterable[str],
    params_input: Mapping[str, Any] | None,
    user: str | None,
) -> None:
    if map_index is None and run.graph[task_id].mapped_items:
        raise InvalidAnswer(f"`{task_id}` is mapped, so its answer needs a map index.")
    (instance,) = run.graph.named(task_id, -1 if map_index is None else map_index)
    if (question := _asked_by(instance)) is None:
        if instance.state in FINISHED:
            raise SignalTooLate(f"`{task_id}` has ended ({instance.state}), so it takes no answer.")
        raise InvalidAnswer(f"`{task_id}` has no open question.")
    value = {
        "chosen_options": question.checked_options(chosen_options),
        "params_input": question.checked_params({} if params_input is None else params_input),
        "responded_at": datetime.fromtimestamp(run.shared.clock.now(), UTC),
        "responded_by_user": question.checked_user(user or _login()),
        "timedout": False,
        "answers_try": question.try_number,
    }
    signals, info = storage_of(run).signals, run.info
    await signals.make_room_for_answer(run, question)
    if not await signals.send(info.dag_id, info.run_id, task_id, question.map_index, value):
        raise SignalTooLate(f"`{task_id}` has been answered already.")


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "unknown"
