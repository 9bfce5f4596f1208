"""Tasks that ask a person."""

import json

import pytest

from asyncflow import (
    DAG,
    ApprovalOperator,
    DefinitionError,
    EmptyOperator,
    Engine,
    HITLBranchOperator,
    HITLEntryOperator,
    HITLOperator,
    InvalidAnswer,
    Param,
    SignalTooLate,
    task,
)
from tests.support import command, run_once, run_task


@pytest.fixture
async def engine(any_store):
    async with Engine(store=any_store, delays=False) as engine:
        yield engine


async def asked(run, times=1):
    """Until the run's tasks have begun to wait so many times in all."""
    async for event in run.events():
        times -= event.state == "up_for_reschedule"
        if not times:
            return await run.questions()
    raise AssertionError([each.log for each in run.get_task_instances()])


async def test_only_a_fitting_answer_is_taken(engine):
    told = []
    with DAG("ask") as dag:
        HITLOperator(
            task_id="pick",
            subject="For {{ dag.dag_id }}",
            body="{{ params.note }}",
            options=["a", "b"],
            params={"count": Param(type="integer"), "note": "none"},
            notifiers=lambda context: told.append(context["task"].subject),
            assigned_users={"id": "7", "name": "kim"},
        )
    run = await engine.start(dag)
    (question,) = await asked(run)
    assert (question.subject, question.body, question.options) == ("For ask", "none", ["a", "b"])
    for chosen, params, user, message in [
        ("c", {"count": 1}, "kim", "no option"),
        (["a", "b"], {"count": 1}, "kim", "one option"),
        ([], {"count": 1}, "kim", "one option"),
        ("a", {}, "kim", "needs a value"),
        ("a", {"count": "x"}, "kim", "^The param `count` is not valid"),
        ("a", {"cuont": 1}, "kim", "Did you mean"),
        ("a", {"count": 1}, "lee", "asks `kim`"),
    ]:
        with pytest.raises(InvalidAnswer, match=message):
            await run.answer("pick", chosen, params, user=user)
    await run.answer("pick", "b", {"count": 2}, user="kim")
    with pytest.raises(SignalTooLate):
        await run.answer("pick", "a", {"count": 2}, user="kim")
    result = await run.wait("pick")
    assert result.pop("responded_at").tzinfo
    assert result == {
        "chosen_options": ["b"],
        "params_input": {"count": 2, "note": "none"},
        "responded_by_user": {"id": "7", "name": "kim"},
    }
    assert (told, await run.questions()) == (["For ask"], [])


async def test_an_answer_in_an_airflow_dag_must_meet_airflow_s_formats(engine):
    from airflow.sdk import DAG

    with DAG("ask") as dag:
        wait = Param(type="string", format="duration")
        HITLEntryOperator(task_id="form", subject="How long?", params={"wait": wait})
    for given, state in ("PT5M", "success"), ("2024-01-01", "failed"):
        run = await engine.start(dag)
        await asked(run)
        await run.answer("form", "OK", params_input={"wait": given})
        assert (await run.wait()).state == state


async def test_a_password_in_an_answer_is_masked(engine):
    with DAG("ask") as dag:
        form = HITLEntryOperator(task_id="form", subject="Log in", params={"password": ""})
        task(lambda answer: int(answer["params_input"]["password"]), task_id="use")(form.output)
    run = await engine.start(dag)
    await asked(run)
    await run.answer("form", "OK", params_input={"password": "sesame"})
    assert (await run.wait()).get_task_instance("use").reason.endswith("'***'")


async def test_a_retry_and_a_clearing_ask_again(engine):
    with DAG("again") as dag:
        ApprovalOperator(task_id="ok", subject="?", fail_on_reject=True, retries=1)
    run = await engine.start(dag)
    for number, option in enumerate(["Reject", "Approve", "Approve"], 1):
        if number == 3:
            await run.wait()
            await run.clear("ok")
        assert [each.try_number for each in await asked(run, number)] == [number]
        await run.answer("ok", option)
    assert (await run.wait()).state == "success"


async def test_rejecting_and_branching_skip(engine):
    with DAG("skips") as dag:
        ApprovalOperator(task_id="ok", subject="?") >> EmptyOperator(task_id="ship")
        HITLBranchOperator(
            task_id="way",
            subject="?",
            options=["A", "b", "c"],
            options_mapping={"A": "a"},
            multiple=True,
        ) >> [EmptyOperator(task_id=name) for name in "abc"]
    run = await engine.start(dag)
    await asked(run, 2)
    await run.answer("ok", "Reject")
    await run.answer("way", ["A", "b"])
    await run.wait()
    assert {name for name, state in run.states.items() if state != "success"} == {"ship", "c"}


async def test_mapped_questions_hold_no_slot(engine):
    with DAG("many", max_active_tasks=1) as dag:
        HITLEntryOperator.partial(task_id="name", params={"name": Param(type="string")}).expand(
            subject=["x", "y"]
        )
    run = await engine.start(dag)
    questions = await asked(run, 2)
    with pytest.raises(InvalidAnswer, match="map index"):
        await run.answer("name", "OK")
    for each in questions:
        await run.answer("name", "OK", {"name": each.subject}, map_index=each.map_index)
    assert [each["params_input"]["name"] for each in await run.wait("name")] == ["x", "y"]


@pytest.mark.parametrize("name", ["response_timeout", "execution_timeout"])
async def test_the_timeout_takes_the_defaults_or_fails(name):
    arguments = {"task_id": "t", "subject": "?", name: 0.01}
    record = await run_task(lambda: HITLEntryOperator(params={"n": 1}, **arguments))
    result = record.xcoms["return_value"]
    assert (result["chosen_options"], result["params_input"]) == (["OK"], {"n": 1})
    assert result["responded_by_user"] is None
    with DAG("mapped") as dag:
        HITLEntryOperator.partial(task_id="t", **{name: 0.01}).expand(subject=["?"])
    assert (await run_once(dag)).state == "success"
    assert "Nobody answered" in (await run_task(lambda: ApprovalOperator(**arguments))).reason


@pytest.mark.parametrize(
    "wrong",
    [{"options": []}, {"defaults": "c"}, {"defaults": ["a", "b"]}, {"params": {"_options": 1}}],
)
def test_a_wrong_question_is_refused(wrong):
    with pytest.raises(DefinitionError):
        HITLOperator(**{"task_id": "t", "subject": "?", "options": ["a", "b"]} | wrong)


async def test_the_command_answers_a_running_and_a_stopped_engine(tmp_path):
    store, told = tmp_path / "state.db", []

    def tasks(*arguments):
        return command("tasks", *arguments, "--store", store)

    with DAG("ship") as dag:
        first = HITLEntryOperator(task_id="first", subject="How many?", params={"n": 1})
        first >> ApprovalOperator(task_id="second", subject="Ship?", notifiers=told.append)
    async with Engine(store=store) as engine:
        run = await engine.start(dag, run_id="r")
        await asked(run)
        assert "How many?" in tasks("questions").stdout
        refused = tasks("answer", "ship", "first", "No")
        assert refused.returncode == 2 and "Choose from `OK`" in refused.stderr
        assert tasks("answer", "ship", "first", "OK", "--params", '{"n": 5}').returncode == 0
        await asked(run, 2)
    (listed,) = json.loads(tasks("questions", "ship", "--json").stdout)
    assert (listed["run_id"], listed["task_id"]) == ("r", "second")
    assert "runs resume" in tasks("answer", "ship", "second", "Approve").stdout
    assert tasks("questions").stdout == "No question is open.\n"
    async with Engine(store=store) as engine:
        run = await engine.run(dag, run_id="r")
        assert (run.state, run.result("first")["params_input"]) == ("success", {"n": 5})
    assert len(told) == 1
