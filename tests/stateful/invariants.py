"""What holds whenever the worlds are at rest. That they agree is how the stage finds them so."""

from tests.stateful import views
from tests.stateful.operations import Look, Release, Reopen, Send, Signal, Start
from tests.stateful.sketches import PROBE, RECEIVE
from tests.stateful.stage import as_onlooker, in_time
from tests.stateful.views import ENDED, differences, picture


async def step(stage, operations):
    """Play them, and check all that must hold afterwards."""
    changed = {run_id for each in operations for run_id in each.changes(stage)}
    looked_at = {each.run_id for each in operations if isinstance(each, Look)}
    # Whatever is undetermined is let go to its end, and the crowd with it.
    is_quiet = not (changed and stage.crowd())
    untouched = [name for name in stage.known if name not in changed] if is_quiet else []
    before = await as_onlooker(_records(stage, untouched))
    try:
        await stage.play(operations)
    finally:  # A complaint says more than the disagreement that it leads to.
        tries_were_in_order(stage)
    after = await as_onlooker(_records(stage, untouched))
    assert not (found := differences(before, after)), f"A run was changed in passing: {found}"
    await views_agree(stage, [name for name in stage.known if name not in untouched])
    await views_agree(stage, sorted(looked_at), views.WEB)


async def finale(stage):
    await every_run_ends(stage)
    await no_slot_stays_taken(stage)
    await views_agree(stage, stage.runs(), views.WEB)
    await step(stage, [Reopen(None)])
    await views_agree(stage, stage.runs())


def tries_were_in_order(stage):
    """None started twice, overfilled a pool, ran stale code or took an onlooker's context."""
    for world in stage.worlds:
        assert not world.ledger.complaints, f"In {world.name}: {world.ledger.complaints}"


async def every_run_ends(stage):
    while going := stage.going():
        run_id = stage.crowd() or going[0]
        _, run = await as_onlooker(stage.memory.find(run_id))
        waiting = [each for each in run.get_task_instances() if each.state == "up_for_reschedule"]
        if stage.held(run_id):
            await stage.play([Release(run_id, 0, 0)])
        else:
            assert waiting, f"{run_id} waits for nothing, and does not end: {picture(run)}"
            before, first = picture(run), waiting[0]
            if first.task_id == RECEIVE.task_id:
                await stage.play([Send(run_id, 0, stage.new_id())])
            else:
                await stage.play([Signal(run_id, 0, first.task_id, first.map_index, 0)])
            assert picture(run) != before, f"{run_id} does not hear its signal: {before}"
    tries_were_in_order(stage)


async def no_slot_stays_taken(stage):
    for seat in (0, 1):
        await stage.play([Start(PROBE.dag_id, run_id := stage.new_id(), (seat,))])
        _, run = await stage.memory.find(run_id)
        assert run.state == "success", f"A run that needs whole pools is stuck: {run.states}"


async def views_agree(stage, run_ids, web=()):
    for world in stage.worlds:
        for run_id in run_ids:
            async with in_time(lambda: f"A view of one of {run_ids} does not answer"):
                await as_onlooker(_views_agree(world, run_id, web))


async def _views_agree(world, run_id, web):
    _, run = await world.find(run_id)
    events = await views.history(run)  # What has been read is on disk, for the other engine.
    truth = picture(run)
    assert [each.number for each in events] == list(range(1, len(events) + 1))
    _summaries_fit(world.known[run_id].sketch, truth, f"{run_id} in {world.name}")
    stages = {task_id for task_id in truth["states"] if "_stage" in task_id}
    seen = {"its events": views.told_by(events, truth["instances"], stages)}
    for number, seat in enumerate(world.seats):
        there = await seat.get_run(run_id)
        seen[f"engine {number}"] = picture(there)
        for view in web:
            seen[f"engine {number}'s {view.__name__}"] = await view(seat, there)
    for name, parts in seen.items():
        found = differences({part: truth[part] for part in parts}, parts)
        assert not found, "\n".join([f"{run_id} in {world.name}, against {name}:", *found])


def _summaries_fit(sketch, truth, where):
    for task_id, summary in truth["states"].items():
        spec = sketch[task_id]
        states = {state for (name, _), state in truth["instances"].items() if name == task_id}
        kin = [each for each in sketch.tasks if spec.group and each.group == spec.group] or [spec]
        root = sketch[sketch.root_of(spec)]
        if is_stage := root is not spec and root.kind == "stream":
            kin = [each for each in sketch.tasks if sketch.root_of(each) == root.task_id]
        tolerates = any(each.max_failures is not None for each in kin)
        if not states <= ENDED:
            assert truth["run"] not in ENDED, f"{where} has ended without {task_id}: {truth}"
            fitting = states if spec.over is None and spec.kind != "called" else {None, "running"}
        elif spec.kind == "called":  # Those that have been forgotten do not count.
            fitting = states | {"skipped"}
        elif is_stage and truth["states"][spec.over] not in ENDED:
            fitting = {None, "running", *states}
        elif is_stage and "fail" in truth["states"][spec.over]:
            fitting = {"failed", "upstream_failed", *states, *["success"] * tolerates}
        elif tolerates:
            fitting = states | {"success", "failed"}
        else:
            order = ["failed", "upstream_failed", "success", "skipped"]
            fitting = {min(states, key=order.index)}
        assert summary in fitting, f"{where}: {task_id} is {summary}, with instances {states}"


async def _records(stage, run_ids):
    """All that a change would show in."""
    records = {}
    for world in stage.worlds:
        for run_id in run_ids:
            _, run = await world.find(run_id)
            async with in_time(lambda: f"The events of one of {run_ids} do not come"):
                events = await views.history(run)
            begun = {each for each in world.ledger.begun if each.run_id == run_id}
            records[world.name, run_id] = picture(run) | {"events": len(events), "begun": begun}
    return records
