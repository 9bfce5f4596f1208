"""Listing a run's open questions and answering them. An answer travels as a signal."""

from __future__ import annotations

import getpass
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from asyncflow.core.errors import SignalTooLate
from asyncflow.core.states import FINISHED
from asyncflow.core.values import copy_for_use
from asyncflow.engine import operations
from asyncflow.runtime.questions import QUESTION_KEY, InvalidAnswer, Question, answers_try

if TYPE_CHECKING:
    from asyncflow.engine.flow import Flow
    from asyncflow.engine.instance import Instance


def _asked_by(instance: Instance) -> Question | None:
    attempt = instance.attempt
    if attempt is None or attempt.ended is not None or instance.state in FINISHED:
        return None
    data = attempt.xcoms.get(QUESTION_KEY)
    return None if data is None else Question(**copy_for_use(data))


def pending(flow: Flow) -> list[Question]:
    """One that is answered stays out, though no engine has yet gone on with its task."""
    signals = flow.signals
    if keeper := flow.host.keeper:
        from asyncflow.engine.durable.answers import signals_of

        signals = signals_of(keeper.store, flow.key)
    return [
        question
        for question in filter(None, map(_asked_by, flow.each(all=True)))
        if not answers_try(signals.get((question.task_id, question.map_index)), question.try_number)
    ]


async def answer(
    flow: Flow,
    task_id: str,
    map_index: int | None,
    chosen_options: str | Iterable[str],
    params_input: Mapping[str, Any] | None,
    user: str | None,
) -> None:
    if map_index is None and operations.task_named(flow, task_id).mapped_items:
        raise InvalidAnswer(f"`{task_id}` is mapped, so its answer needs a map index.")
    (instance,) = operations.instances_of(flow, task_id, -1 if map_index is None else map_index)
    if (question := _asked_by(instance)) is None:
        if instance.state in FINISHED:
            raise SignalTooLate(f"`{task_id}` has ended ({instance.state}), so it takes no answer.")
        raise InvalidAnswer(f"`{task_id}` has no open question.")
    value = {
        "chosen_options": question.checked_options(chosen_options),
        "params_input": question.checked_params({} if params_input is None else params_input),
        "responded_at": datetime.fromtimestamp(flow.host.clock.now(), UTC),
        "responded_by_user": question.checked_user(user or _login()),
        "timedout": False,
        "answers_try": question.try_number,
    }
    await _drop_earlier_answer(flow, question)
    info = flow.info
    if not await flow.host.signals.send(
        info.dag_id, info.run_id, task_id, question.map_index, value
    ):
        raise SignalTooLate(f"`{task_id}` has been answered already.")


async def _drop_earlier_answer(flow: Flow, question: Question) -> None:
    key = question.task_id, question.map_index
    if keeper := flow.host.keeper:
        from asyncflow.engine.durable.answers import drop_earlier

        await keeper.journal.call(lambda db: drop_earlier(db, flow.key, question))
    elif not answers_try(flow.signals.get(key), question.try_number):
        flow.signals.pop(key, None)


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "unknown"
