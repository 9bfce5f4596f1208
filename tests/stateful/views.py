"""The ways to read a run. Each gives the parts of a `picture` that it knows."""

import html
import json
import re
from contextlib import aclosing, suppress

from asyncflow import NoResult
from asyncflow.engine.api.overview import progress_of

ENDED = {"success", "failed", "skipped", "upstream_failed"}


def _name(state):
    return None if state in (None, "waiting") else str(state)


def picture(run):
    records, results = run.get_task_instances(), {}
    for task_id in run.states:
        with suppress(NoResult):
            results[task_id] = run.result(task_id)
    return {
        "run": str(run.state),
        "states": {task_id: _name(state) for task_id, state in run.states.items()},
        "instances": {(each.task_id, each.map_index): _name(each.state) for each in records},
        "tries": {(each.task_id, each.map_index): each.try_number for each in records},
        "results": results,
    }


def differences(first, second, where=""):
    if not (isinstance(first, dict) and isinstance(second, dict)):
        return [] if first == second else [f"{where}: {first!r} against {second!r}"]
    return [
        line
        for key in first | second
        for line in differences(
            first.get(key, "nothing"), second.get(key, "nothing"), f"{where} {key}"
        )
    ]


async def history(run):
    """The events of a run that is going have no end, so those stop at its latest."""
    events, is_going, last = [], run.state not in ENDED, progress_of(run).events
    async with aclosing(run.events()) as stream:
        async for event in stream:
            events.append(event)
            if is_going and event.number == last:
                break
    return events


def told_by(events, instances, stages):
    latest = {}
    for each in events:
        if each.task_id in stages and (each.map_index, each.state) == (-1, None):
            latest = {key: state for key, state in latest.items() if key[0] != each.task_id}
        latest[each.task_id, each.map_index] = _name(each.state)
    return {"run": latest[None, -1], "instances": {key: latest.get(key) for key in instances}}


async def run_api(seat, run):
    answer = await seat.get(f"/api/dags/{run.dag_id}/runs/{run.run_id}")
    return {"run": answer.json()["state"]}


async def tasks_api(seat, run):
    answer = await seat.get(f"/api/dags/{run.dag_id}/runs/{run.run_id}/tasks", limit=1000)
    lines = {(each["task_id"], each["map_index"]): each for each in answer.json()["items"]}
    return {
        "instances": {key: _name(line["state"]) for key, line in lines.items()},
        "tries": {key: line["try_number"] for key, line in lines.items()},
    }


async def grid_page(seat, run):
    page = html.unescape((await seat.get(f"/dags/{run.dag_id}/grid")).text)
    square = rf'class="square" data-state="(\w+)" href="[^"]*run={run.run_id}(?:&task=([\w.]+))?"'
    states = {task_id: _name(state) for state, task_id in re.findall(square, page)}
    return {"run": states.pop(""), "states": states}


async def graph_page(seat, run):
    page = (await seat.get(f"/dags/{run.dag_id}", run=run.run_id)).text
    standings = json.loads(html.unescape(re.search(r'data-standings="([^"]*)"', page)[1]))
    return {"states": {task_id: _name(each[0]) for task_id, each in standings.items()}}


WEB = [grid_page, graph_page, tasks_api, run_api]
