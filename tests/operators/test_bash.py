"""Commands: their processes, their output, and values that must not become code."""

import asyncio
import os
import shlex
import signal
import threading
import tracemalloc
from pathlib import Path

import airflow
import pytest

from asyncflow import DAG, BashOperator, Engine, task
from asyncflow.runtime import process
from tests.support import is_alive, run_on, run_once, run_task, until


def bash(command, **options):
    return lambda: BashOperator(task_id="shell", bash_command=command, **options)


class Extended(BashOperator):
    def execute(self, context):
        return super().execute(context)


@pytest.mark.parametrize("how", ["timeout", "cancel", "close"])
@pytest.mark.parametrize(
    ("operator", "prefix"), [(BashOperator, ""), (BashOperator, "trap '' TERM;"), (Extended, "")]
)
def test_no_process_survives(loop_factory, how, operator, prefix, monkeypatch):
    monkeypatch.setattr(process, "TERMINATE_WAIT", 0.1)
    with DAG("group") as dag:
        operator(
            task_id="shell",
            bash_command=f"{prefix} sleep 600 & a=$!; sleep 600 & echo $$ $a $!; wait",
            execution_timeout=0.5 if how == "timeout" else None,
        )

    async def main():
        pids = asyncio.Queue()
        async with Engine(grace_period=0) as engine:
            engine.subscribe_to_output(
                lambda out: out.entry.level == "stdout" and pids.put_nowait(out.entry.text)
            )
            run = await engine.start(dag)
            started = (await pids.get()).split()
            if how != "close":
                await (run.cancel() if how == "cancel" else run.wait())
                assert not any(map(is_alive, started))
        assert len(started) == 3
        assert not any(map(is_alive, started))
        assert run.states == {"shell": "failed"}

    run_on(loop_factory, main())


async def test_a_background_child_that_holds_the_pipe_does_not_hold_the_task():
    instance = await run_task(bash("sleep 600 & echo $!"))
    os.kill(int(instance.xcoms["return_value"]), signal.SIGKILL)
    assert instance.state == "success"


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="Without it each command has a thread")
async def test_commands_hold_no_thread_and_are_bounded():
    with DAG("many") as dag:
        for number in range(12):
            BashOperator(task_id=f"t{number}", bash_command="true")
    threads, running, most = set(threading.enumerate()), set(), []

    def watch(event):
        (running.add if event.state == "running" else running.discard)(event.task_id)
        most.append(len(running - {None}))
        new_threads.append(set(threading.enumerate()) - threads)

    new_threads = []
    async with Engine(subprocesses=5) as engine:
        engine.subscribe(watch)
        assert (await engine.run(dag)).state == "success"
    assert max(most) == 5
    assert not any(new_threads)


async def test_a_line_of_10_mb_is_the_result():
    instance = await run_task(bash("head -c 10000000 /dev/zero | tr '\\0' x"))
    assert instance.xcoms["return_value"] == "x" * 10_000_000


@pytest.mark.parametrize("source", ["yes 'a line of output'", "cat /dev/zero"])
async def test_1_gb_of_output_takes_bounded_memory(source):
    tracemalloc.start()
    try:
        instance = await run_task(bash(f"{source} | head -c 1000000000; echo; echo end"))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert instance.xcoms["return_value"] == "end"
    assert "earlier lines were not kept" in instance.log
    assert peak < 50e6


async def test_bytes_that_are_not_utf8_and_a_character_split_between_reads():
    instance = await run_task(
        bash(r"printf '\xff\xfe'; printf '가%.0s' {1..50000}; printf '\xea\xb0'")
    )
    assert instance.xcoms["return_value"] == r"\xff\xfe" + "가" * 50_000 + r"\xea\xb0"


async def test_a_long_script_runs_and_its_folder_is_removed():
    instance = await run_task(bash("touch file; : " + "x" * 300_000 + "; pwd"))
    assert not Path(instance.xcoms["return_value"]).exists()


async def test_a_command_cannot_read_the_hosts_stdin_and_a_signal_is_named():
    assert (await run_task(bash("cat; echo done"))).xcoms["return_value"] == "done"
    assert "signal 9" in (await run_task(bash("kill -9 $$"))).reason


TEMPLATES = [
    "echo {{ dag_run.conf.x }}",
    "echo '{{ dag_run.conf['x'] }}'",
    'echo "{{ params.x }}"',
    "echo {{ params.x | lower | trim }}",
    "echo {{ 'a' ~ ti.dag_run.conf.get('x') }}",
    "{% set y = params.x %}{% for word in [y] %}echo {{ word }}{% endfor %}",
    "echo {{ dag_run.conf }}",
    "echo {{ params | tojson }}",
    "cat <<END\n{{ params.x }}\nEND",
    'bash -c "echo {{ params.x }}"',
    "eval 'echo {{ params.x }}'",
    "# {{ params.x }}\ntrue",
]
ATTACKS = [
    "$(touch marker)",
    "`touch marker`",
    "'; touch marker; '",
    '"; touch marker; "',
    "a\ntouch marker",
    "a > marker",
    ["$(touch marker)"],
    {"$(touch marker)": 1},
    Path("$(touch marker)"),
]


@pytest.mark.parametrize("template", TEMPLATES)
async def test_a_conf_value_never_becomes_shell_code(template, tmp_path):
    for attack in ATTACKS:
        instance = await run_task(
            bash(template, cwd=tmp_path, retries=1), conf={"x": attack}, delays=False
        )
        if instance.state == "success":  # The template itself has escaped the character.
            assert "tojson" in template, attack
        else:
            assert "env=" in instance.log or "TemplateError" in instance.log
        assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "template", ["{{ params.x }}", "A={{ params.x }} true", "true; : $(B={{ params.x }})"]
)
@pytest.mark.parametrize("value", ["touch marker", "b touch marker"])
async def test_spaces_alone_cannot_make_a_command(template, value, tmp_path):
    await run_task(bash(template, cwd=tmp_path), conf={"x": value})
    assert list(tmp_path.iterdir()) == []


async def test_task_bash_shows_the_command_that_it_ran(store):
    with DAG("d") as dag:
        task.bash(lambda word: f"echo {word}", task_id="say")("hello")
    record = (await run_once(dag, store=store)).get_task_instance("say")
    assert record.tries[0].rendered_fields["bash_command"] == "echo hello"


async def test_the_guard_also_covers_task_bash_and_dag_arguments(tmp_path):
    @task.bash(cwd=tmp_path)
    def returns_template():
        return "echo {{ params.x }}"

    conf = {"x": "echo $(touch marker)"}
    assert (
        "shell would read"
        in (await run_task(returns_template, dag_class=airflow.DAG, conf=conf)).reason
    )
    with DAG("argument") as dag:
        BashOperator(task_id="shell", bash_command=dag.param("x", "true"), cwd=tmp_path)
    async with Engine() as engine:
        assert (await engine.run(dag, conf=conf)).state == "failed"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("template", "value", "output"),
    [
        ("echo {{ params.x }}", "/data/2024-03-04/부산_1.csv", "/data/2024-03-04/부산_1.csv"),
        ("echo {{ params.x }}", "2024-03-04T05:00:00+09:00", "2024-03-04T05:00:00+09:00"),
        ("echo $(( {{ params.x }} + 1 ))", 41, "42"),
        ("echo {{ params.x }}", "hello  there *!", "hello  there *!"),
        ("echo \"it's {{ params.x }}\" '{{ params.x }}'", "a b?", "it's a b? a b?"),
        ("# it's\necho $(echo {{ params.x }})", "a b", "a b"),
        ("cat <<'END'\nit's {{ params.x }}\nEND", "a b", "it's a b"),
        ("printf '%s,' {{ '--name ' ~ params.x }}", "a b", "--name,a b,"),
        ("printf '%s,' {{ params.x | join(' ') }}", ["a", "b c"], "a,b c,"),
        ("echo {{ params.x | replace(' ', '_') }}", "a b", "a_b"),
        ("echo {{ params.x | urlencode }}", "a;b", "a%3Bb"),
        ("echo {{ macros.ds_format(params.x, '%d %b %Y', '%m') }}", "4 Mar 2024", "03"),
        ("echo {{ params.x }} {{ params.pipe }}", "word", "WORD"),
        ("echo {{ params.x | shell_code }}", "$(echo a b)", "a b"),
    ],
)
async def test_ordinary_values_and_the_authors_own_code_render_as_in_airflow(
    template, value, output
):
    instance = await run_task(
        bash(template),
        conf={"x": value, "unused": "it's $(harmless) here"},
        dag_options={"params": {"pipe": "| tr a-z A-Z"}},
    )
    assert instance.xcoms.get("return_value") == output, instance.log


async def through_an_xcom(function, template, value, folder):
    with DAG("passed_on") as dag:
        pushed = task(lambda params: function(params["x"]), task_id="first")()
        command = template.replace("XCOM", "ti.xcom_pull('first')").replace("ARG", str(pushed))
        pushed >> BashOperator(task_id="shell", bash_command=command, cwd=folder)
    async with Engine() as engine:
        return (await engine.run(dag, conf={"x": value, "sep": ";"})).get_task_instance("shell")


@pytest.mark.parametrize(
    ("function", "template"),
    [
        (lambda x: x, "echo {{ XCOM }}"),
        (lambda x: x, "echo ARG"),
        (lambda x: f"/data/{x}.csv", "echo {{ XCOM }}"),
        (lambda x: x.split(",")[1], "echo {{ XCOM }}"),
        (lambda x: {"files": [x]}, "echo {{ XCOM.files | join(' ') }}"),
        (lambda x: Path("/data", x), "echo {{ XCOM }}"),
    ],
)
async def test_the_guard_follows_a_value_through_an_xcom(function, template, tmp_path):
    instance = await through_an_xcom(function, template, "a,b$(touch marker)", tmp_path)
    assert "shell would read" in instance.reason and list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("function", "template", "value", "output"),
    [
        (lambda x: "echo a; echo b | tr b c", "{{ XCOM }}", "it's $(unused)", "c"),
        (lambda x: f"printf %s, {shlex.quote(x)} z", "{{ XCOM }}", "a; b", "a; b,z,"),
        (lambda x: "a b", "printf %s, {{ XCOM }}", "please load a b", "a,b,"),
        (lambda x: x, "echo {{ XCOM | shell_code }}", "$(echo a)", "a"),
    ],
)
async def test_an_xcoms_own_code_still_runs(function, template, value, output, tmp_path):
    instance = await through_an_xcom(function, template, value, tmp_path)
    assert instance.xcoms.get("return_value") == output, instance.log


async def test_the_form_that_the_refusal_shows_carries_any_text():
    text = 'it\'s "$(touch marker)"'
    instance = await run_task(
        bash('printf %s "$VALUE"', env={"VALUE": "{{ params['x'] }}"}, append_env=True),
        conf={"x": text},
    )
    assert instance.xcoms["return_value"] == text


@pytest.mark.parametrize(
    "template",
    [
        "bash -c 'A={{ params.x }} true'",
        '/bin/sh -ec "A={{ params.x }} true"',
        'eval "A={{ params.x }} true"',
        "echo 'A={{ params.x }} true' | bash",
        "bash <<END\nA={{ params.x }} true\nEND",
        "echo $((1<<2))\nA={{ params.x }} true",
        "cat <<END-X\nhi\nEND-X\nA={{ params.x }} true",
        "cat <<END\n$(A={{ params.x }} true)\nEND",
        "echo $'it\\'s'; A={{ params.x }} true; echo \"'\"",
        "true;# it's\nA={{ params.x }} true # '",
        'echo "$(case a in a) A={{ params.x }} true;; esac)"',
    ],
)
async def test_spaces_cannot_make_a_command_where_the_quoting_is_hard_to_follow(template, tmp_path):
    await run_task(bash(template, cwd=tmp_path), conf={"x": "b touch marker"})
    assert list(tmp_path.iterdir()) == []


async def test_a_value_with_spaces_beside_a_random_one():
    template = "printf '%s,' {{ params.x | title }} {{ macros.uuid.uuid4() }} | cut -d, -f1"
    assert (await run_task(bash(template), conf={"x": "new york"})).xcoms == {
        "return_value": "New York"
    }


async def test_macros_that_block_hold_up_neither_the_loop_nor_each_other():
    everyone = threading.Barrier(8, timeout=60)
    with DAG("queries", user_defined_macros={"query": everyone.wait}) as dag:
        for number in range(8):
            BashOperator(task_id=f"t{number}", bash_command="echo {{ query() }}")
    async with Engine() as engine:
        assert (await engine.run(dag)).state == "success"


async def test_a_command_ends_while_every_thread_is_busy():
    release = threading.Event()
    with DAG("busy") as dag:
        task(lambda: release.wait(), task_id="hog")()
        BashOperator(task_id="shell", bash_command="touch file")
    async with Engine(threads=1) as engine:
        await until(await engine.start(dag), "shell", "success")
        release.set()
        await engine.join()
