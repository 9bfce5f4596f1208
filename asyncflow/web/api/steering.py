"""Changing the course of a run. A `dry_run` says what would be touched."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, HTTPException, Request

from asyncflow.core.states import FINISHED, TaskInstanceState
from asyncflow.core.wording import count
from asyncflow.engine.api import overview
from asyncflow.engine.api.records import InstanceRecord
from asyncflow.engine.api.run import Run, cancel_on_request
from asyncflow.runtime.questions import InvalidAnswer, Question
from asyncflow.web import forms
from asyncflow.web.actions import Act, TheAct, user_of
from asyncflow.web.api.models import Body, Page, RunDetail, TheWindow
from asyncflow.web.api.runs import RUN, detail
from asyncflow.web.responses import Json
from asyncflow.web.site import Site, TheRun, TheSite

router = APIRouter(tags=["runs"], prefix=RUN)
_MOST_NAMES = 200


@dataclass
class Touched:
    total: int
    names: list[str]
    """Of the first 200."""

    @classmethod
    def of(cls, records: list[InstanceRecord], run: Run, with_calls: bool = False) -> "Touched":
        def name(each: InstanceRecord) -> str:
            if (whole := overview.name_seen_from(run, each)) != each.name:
                return whole
            calls = overview.count_calls(run, each) if with_calls else 0
            return f"{each.name}, with its {count(calls, 'call')}" if calls else each.name

        return cls(len(records), [*map(name, records[:_MOST_NAMES])])

    def __str__(self) -> str:
        return f"{count(self.total, 'task')}: {', '.join(self.names[:5])}{' …' * (self.total > 5)}"


class Asking(Body):
    dry_run: bool = False
    expected: int | None = None
    """The `total` of a dry run. If it is another by now, nothing is done."""

    def refuse_if_changed(self, total: int) -> None:
        if self.expected not in (None, total):
            now = f"it would now touch {count(total, 'task')}, not {self.expected:,}"
            raise HTTPException(409, f"Nothing was done, as the run has changed: {now}.")


def _unfinished(site: Site, run: Run) -> Touched:
    total, names = 0, []
    has_code = run.is_running_here or site.code_of(run.dag_id)
    fate = "still runs" if has_code else "is skipped unless another engine has its DAG"
    for name, standing in overview.standings(run).items():
        counts = standing.counts or {standing.state: 1}
        if left := sum(number for state, number in counts.items() if state not in FINISHED):
            total += left
            notes = [count(left, "instance")] * bool(standing.counts)
            notes += [f"a teardown, which {fate}"] * overview.task_of(run, name).is_teardown
            names.append(", ".join([name, *notes]))
    return Touched(total, names[:_MOST_NAMES])


@router.post("/cancel", response_model=RunDetail)
async def cancel_run(site: TheSite, act: TheAct, run: TheRun, body: Asking | None = None) -> Json:
    """It answers after the run's clean-ups and teardowns."""
    body, unfinished = body or Asking(), _unfinished(site, run)
    if body.dry_run:
        act.changed_nothing()
        return Json(unfinished)
    body.refuse_if_changed(unfinished.total)
    has_ended = overview.listed(run).ended
    await cancel_on_request(run)
    if has_ended:
        act.changed_nothing("The run had ended already.")
    else:
        act.done("Cancelled the run.")
    return await detail(site, run)


@router.post("/resume", response_model=RunDetail)
async def resume_run(site: TheSite, act: TheAct, run: TheRun, body: Asking | None = None) -> Json:
    """Have a stored run go on in this engine, even if it is held."""
    if body and body.dry_run:
        act.changed_nothing()
        unfinished, now = _unfinished(site, run), site.code_of(run.dag_id)
        new = [name for name in (now.task_dict if now else ()) if name not in run.dag.task_dict]
        names = [*(f"{name}, which is new" for name in new), *unfinished.names]
        return Json(Touched(len(new) + unfinished.total, names[:_MOST_NAMES]))
    await run.resume()
    act.done("Resumed the run.")
    return await detail(site, run)


async def _clear(
    act: Act, run: Run, body: Asking, clear: Callable[..., Awaitable[list[InstanceRecord]]]
) -> Json:
    if body.expected is not None:
        body.refuse_if_changed(len(await clear(dry_run=True)))
    touched = Touched.of(await clear(dry_run=body.dry_run), run, isinstance(body, Clearing))
    if touched.total and not body.dry_run:
        act.done(f"Cleared {touched}")
    else:
        act.changed_nothing("Nothing was cleared.")
    return Json(touched)


@router.post("/retry", response_model=Touched)
async def retry_run(act: TheAct, run: TheRun, body: Asking | None = None) -> Json:
    """Clear what failed, and what that kept from running."""
    return await _clear(act, run, body or Asking(), run.retry)


class Clearing(Asking):
    task_id: str | None = None
    map_index: int | None = None
    downstream: bool = False
    upstream: bool = False
    only_failed: bool = False


@router.post("/clear", response_model=Touched)
async def clear_tasks(act: TheAct, run: TheRun, body: Clearing) -> Json:
    """Without a `task_id`, all of them."""
    which = body.model_dump(exclude=set(Asking.model_fields))
    return await _clear(act, run, body, partial(run.clear, **which))


class Marking(Asking):
    task_id: str
    state: Literal["success", "failed", "skipped"]
    map_index: int | None = None
    only_state: TaskInstanceState | Literal["waiting"] | None = None
    """Of a mapped task, only the instances in this state."""


@router.post("/mark", response_model=RunDetail)
async def mark_task(site: TheSite, act: TheAct, run: TheRun, body: Marking) -> Json:
    """A dry run gives `total` and `names`, and the same as `freed` for those that may then run."""
    which: int | list[int] | None = body.map_index
    if body.only_state:
        found = await overview.indexes_in(run, body.task_id, body.only_state)
        which = [index for index in found if body.map_index in (None, index)]
    mark = partial(run.mark, body.task_id, body.state, which)
    if body.expected is not None:
        body.refuse_if_changed(len((await mark(dry_run=True)).marked))
    marked, freed = (Touched.of(each, run) for each in await mark(dry_run=body.dry_run))
    if marked.total and not body.dry_run:
        act.done(f"Marked as {body.state} {marked}")
    else:
        act.changed_nothing("Nothing was marked.")
    return Json(vars(marked) | {"freed": freed}) if body.dry_run else await detail(site, run)


def _sent(act: Act, what: str, is_new: bool) -> Json:
    if is_new:
        act.done(f"Sent {what}.")
    else:
        act.changed_nothing(f"Nothing was sent: {what} had been, and the first stands.")
    return Json({"is_new": is_new})


class Signal(Body):
    name: str
    value: Any = None
    map_index: int = -1


@router.post("/signals")
async def send_signal(site: TheSite, act: TheAct, dag_id: str, run_id: str, body: Signal) -> Json:
    """`is_new` is false if it had been sent already."""
    is_new = await site.engine.signal(dag_id, run_id, **dict(body))
    return _sent(act, f"the signal {body.name}", is_new)


class Message(Body):
    name: str
    value: Any = None
    key: str | None = None


@router.post("/messages")
async def send_message(site: TheSite, act: TheAct, dag_id: str, run_id: str, body: Message) -> Json:
    """Into the run's inbox. `is_new` is false if its `key` had been sent already."""
    is_new = await site.engine.send(dag_id, run_id, **dict(body))
    return _sent(act, f"a message for {body.name}", is_new)


@router.get("/questions", response_model=Page[Question])
async def list_questions(request: Request, run: TheRun, window: TheWindow) -> Json:
    found = await run.questions()
    return Json(
        window.within(found if user_of(request).may("operator") else [*map(forms.masked, found)])
    )


class Answer(Body):
    task_id: str
    chosen_options: list[str]
    params_input: dict[str, Any] | None = None
    map_index: int | None = None
    user: str | None = None
    """It counts only where the credentials name nobody."""
    try_number: int | None = None
    """That of the question. A later try may ask something else."""


@router.post("/answers", response_model=RunDetail)
async def answer_question(site: TheSite, act: TheAct, run: TheRun, body: Answer) -> Json:
    user, given = act.user.name or body.user or "web", body.params_input
    asked = await run.questions()
    asked = [
        q for q in asked if q.task_id == body.task_id and body.map_index in (None, q.map_index)
    ]
    if any(body.try_number not in (None, each.try_number) for each in asked):
        raise HTTPException(409, "Nothing was answered, as the task has asked a new question.")
    try:
        await run.answer(
            body.task_id, body.chosen_options, given, map_index=body.map_index, user=user
        )
    except InvalidAnswer:  # It names one bad field, and `check_answer` all.
        for each in asked:
            forms.check_answer(each, given or {})
        raise
    act.done(f"Answered {body.task_id} with {', '.join(body.chosen_options)}.")
    return await detail(site, run)
