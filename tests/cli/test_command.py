"""The command, as a real process, on a pipe and on a terminal."""

import json
import os
import pty
import re
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.support import COMMAND, ROOT, command, is_alive, write

EXAMPLES = sorted((ROOT / "dags").glob("*.py"))
FAILING = """
import logging, os
from asyncflow import DAG, Param, task
print("while loading")

@task(retries=1, retry_delay=600)
def parse(params):
    print("[bold]reading[/bold] \\x1b]0;title\\x07")
    os.system("echo from a child")
    logging.getLogger("library").info("at info")
    return int(params["text"])

with DAG("failing", params={"text": Param("x", type="string")}):
    parse() >> task(lambda: float("nan"), task_id="after")()
"""


def on_terminal(*arguments):
    ours, theirs = pty.openpty()
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "120", "LINES": "30"}
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdout=theirs, stderr=theirs, env=env
    ) as process:
        os.close(theirs)
        chunks = []
        with suppress(OSError):  # Linux says EIO once the other side has closed.
            while chunk := os.read(ours, 65536):
                chunks.append(chunk)
        os.close(ours)
    return process.returncode, re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", b"".join(chunks).decode())


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda file: file.stem)
def test_the_examples_succeed(file):
    result = command("run", file, file.stem, "--json", "--no-delays")
    assert (result.returncode, json.loads(result.stdout)["state"]) == (0, "success"), result.stderr


def test_json_is_the_only_thing_on_stdout(tmp_path):
    file = write(tmp_path / "failing.py", FAILING)
    options = [
        "--conf",
        '{"text": "7"}',
        "--run-id",
        "mine",
        "--logical-date",
        "2024-03-04T09:00+09:00",
    ]
    result = command("run", file, "--json", *options)
    document = json.loads(result.stdout, parse_constant=pytest.fail)
    assert (document["run_id"], document["logical_date"]) == ("mine", "2024-03-04T00:00:00+00:00")
    assert [task["xcom"] for task in document["tasks"]] == [
        {"return_value": 7},
        {"return_value": "nan"},
    ]
    assert "while loading" in result.stderr
    assert "from a child" in result.stderr


def test_piped_it_writes_a_line_for_each_event_and_each_line_of_output(tmp_path):
    result = command("run", write(tmp_path / "failing.py", FAILING), "--no-delays")
    lines = [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]
    assert result.returncode == 1
    assert [(line.get("task_id"), line["state"]) for line in lines if "state" in line] == [
        (None, "running"),
        ("parse", "running"),
        ("parse", "up_for_retry"),
        ("parse", "running"),
        ("parse", "failed"),
        ("after", "upstream_failed"),
        (None, "failed"),
    ]
    assert [line["try_number"] for line in lines if line.get("text") == "at info"] == [1, 2]
    assert 'int(params["text"])' in lines[-3]["outcome"]
    assert result.stderr == ""


def test_on_a_terminal_it_ends_with_states_reasons_and_the_users_traceback(tmp_path):
    code, screen = on_terminal("run", write(tmp_path / "failing.py", FAILING), "--no-delays")
    assert code == 1
    assert re.search(r"parse +✗ failed +[\d.]+ m?s +try 2: ValueError", screen)
    assert re.search(r"after +! upstream_failed +all_success needs .* `parse` failed", screen)
    assert re.findall(r'File ".*/(\w+.py)", line (\d+)', screen) == [("failing.py", "10")]
    assert "[bold]reading[/bold]" in screen
    assert "\x1b]0;" not in screen


def test_a_large_dag_gets_a_bar_and_counts(tmp_path):
    file = write(
        tmp_path / "wide.py",
        """
        from asyncflow import DAG, EmptyOperator
        with DAG("wide"):
            [EmptyOperator(task_id=f"t{n}") for n in range(3000)]
        """,
    )
    code, screen = on_terminal("run", file)
    assert code == 0
    assert re.search(r"━ +[\d,]+ of 3,000", screen)  # The run may be under way at the first frame.
    assert "3,000 success" in screen


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_run_cleanly(tmp_path, number):
    file = write(
        tmp_path / "slow.py",
        """
        from asyncflow import DAG, BashOperator, EmptyOperator
        with DAG("slow"):
            sleep = BashOperator(task_id="sleep", bash_command="echo $$; sleep 600")
            sleep >> EmptyOperator(task_id="next")
        """,
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, "run", file, "--json"], **pipes) as process:
        pid = next(
            text for line in process.stderr if (text := json.loads(line).get("text", "")).isdigit()
        )
        process.send_signal(number)
        stdout, _ = process.communicate()
    document = json.loads(stdout)
    assert (process.returncode, document["reason"]) == (1, "the run was cancelled")
    assert [task["state"] for task in document["tasks"]] == ["failed", "skipped"]
    assert not is_alive(pid)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.py"], "absent.py: There is no such file"),
        (["failing.py", "faling"], "failing.py has no DAG `faling`. Did you mean `failing`?"),
        (["failing.py", "--conf", "{'a': 1}"], "--conf is not valid JSON"),
        (["failing.py", "--conf", "[1]"], "must be a JSON object"),
        (
            ["failing.py", "--conf", '{"text": 5}'],
            "failing.py:12: The param `text` is not valid: 5 is",
        ),
        (["failing.py", "--logical-date", "4/3/24"], "no ISO 8601 date"),
        (["failing.py", "--run-id", "a b"], "run id 'a b'"),
        (["two.py"], "Name one of `a` and `b`"),
        (["none.py"], "defines no DAG"),
        (["syntax.py"], "syntax.py:1: SyntaxError"),
    ],
)
def test_bad_input_gets_one_message(tmp_path, arguments, message):
    write(tmp_path / "failing.py", FAILING)
    write(tmp_path / "two.py", "from asyncflow import DAG\na, b = DAG('a'), DAG('b')")
    write(tmp_path / "none.py", "")
    write(tmp_path / "syntax.py", "def (")
    result = command("run", *arguments, "--json", cwd=tmp_path)
    (line,) = result.stderr.replace("while loading\n", "").splitlines()
    assert (result.returncode, result.stdout) == (2, "")
    assert line.startswith("error: ")
    assert message in line


def test_a_near_miss_is_a_one_line_warning(tmp_path):
    write(
        tmp_path / "near.py",
        "import airflow\ndag = airflow.DAG('d', default_args={'retry_relay': 1})",
    )
    result = command("run", "near.py", cwd=tmp_path)
    assert result.returncode == 0
    assert re.fullmatch(r"warning: near.py:2: `retry_relay` .* `retry_delay`\?\n", result.stderr)


@pytest.mark.parametrize(
    ("format", "expected"),
    [
        (
            "text",
            """drawn

●   a      [EmptyOperator]
├─● g.b    [EmptyOperator]  after a (say "hi" <b>)
●─╯ g.end  [EmptyOperator, all_done]  after a, g.b
""",
        ),
        (
            "mermaid",
            """flowchart LR
    n0["a"]
    subgraph n1["g"]
        n2["b"]
        n3["end<br>all_done"]
    end
    n0 -->|"say #34;hi#34; #60;b#62;"| n2
    n0 --> n3
    n2 --> n3
""",
        ),
        (
            "dot",
            r"""digraph "drawn" {
    rankdir=LR;
    node [shape=box, style=rounded];
    "a" [label="a"];
    subgraph "cluster_g" { label="g"; tooltip="tip";
        "g.b" [label="b"];
        "g.end" [label="end\nall_done"];
    }
    "a" -> "g.b" [label="say \"hi\" <b>"];
    "a" -> "g.end";
    "g.b" -> "g.end";
}
""",
        ),
    ],
)
def test_graph(tmp_path, format, expected):
    file = write(
        tmp_path / "drawn.py",
        """
        from asyncflow import DAG, EmptyOperator, Label, TaskGroup
        print("while loading")
        with DAG("drawn"):
            a = EmptyOperator(task_id="a")
            with TaskGroup("g", tooltip="tip"):
                b = EmptyOperator(task_id="b")
                end = EmptyOperator(task_id="end", trigger_rule="all_done")
            a >> Label('say "hi" <b>') >> b >> end << a
        """,
    )
    assert command("graph", file, "--format", format).stdout == expected


def test_a_tasks_own_processes_and_exits_do_not_reach_the_command(tmp_path):
    file = write(
        tmp_path / "unruly.py",
        """
        import asyncio, multiprocessing, signal, sys
        from asyncflow import DAG, task

        @task
        def forks():
            context = multiprocessing.get_context("fork")
            ready = context.Event()
            child = context.Process(target=lambda: (ready.set(), signal.pause()))
            child.start()
            ready.wait()
            child.terminate()
            child.join()
            return child.exitcode

        @task
        async def exits():
            async def leave():
                sys.exit(3)
            await asyncio.create_task(leave())

        with DAG("unruly"):
            forks() >> exits()
        """,
    )
    result = command("run", file, "--json")
    forks, exits = json.loads(result.stdout)["tasks"]
    assert (result.returncode, forks["xcom"], exits["reason"]) == (
        1,
        {"return_value": -15},
        "SystemExit: 3",
    )


def test_after_a_signal_the_command_does_not_wait_for_a_tasks_own_threads(tmp_path):
    file = write(
        tmp_path / "pooled.py",
        """
        import os, signal, threading
        from concurrent.futures import ThreadPoolExecutor
        from asyncflow import DAG, task

        def work():
            os.kill(os.getpid(), signal.SIGTERM)
            threading.Event().wait()

        with DAG("pooled"):
            task(lambda: ThreadPoolExecutor().submit(work).result(), task_id="pooled")()
        """,
    )
    assert json.loads(command("run", file, "--json").stdout)["state"] == "failed"


def test_one_signal_stops_a_task_that_blocks_the_loop(tmp_path):
    file = write(
        tmp_path / "blocks.py",
        """
        import os, signal, time
        from asyncflow import DAG, task

        @task(retries=5)
        async def blocks():
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(600)

        with DAG("blocks"):
            blocks()
        """,
    )
    document = json.loads(command("run", file, "--json").stdout)
    assert (document["state"], document["tasks"][0]["try_number"]) == ("failed", 1)


def test_a_terminal_names_mapped_instances_children_and_broken_callbacks(tmp_path):
    file = write(
        tmp_path / "family.py",
        """
        from asyncflow import DAG, TriggerDagRunOperator, task
        with DAG("child"):
            task(lambda n: 1 / n, task_id="divide").expand(n=[1, 0])
        with DAG("parent", on_success_callback=lambda context: context["nope"]):
            TriggerDagRunOperator(task_id="call", trigger_dag_id="child")
        """,
    )
    code, screen = on_terminal("run", file, "parent")
    assert code == 0
    assert re.search(r"divide\[1\] +✗ failed", screen)
    assert "raised KeyError: 'nope'" in screen
