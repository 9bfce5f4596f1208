"""What a notebook shows, and runs in a real kernel."""

from xml.etree import ElementTree

from jupyter_client.manager import run_kernel

from asyncflow import DAG, run, task

CELL = """
from asyncflow import DAG, run, task
with DAG("cell") as dag:
    answer = task(lambda: 42, task_id="answer")()
assert run(dag).result(answer) == dag.test().result(answer) == 42
dag
"""


def test_a_dag_and_a_run_draw_themselves():
    def texts(drawn):
        tree = ElementTree.fromstring(f"<div>{drawn._repr_html_()}</div>")
        return [each.text for each in tree.iter() if each.tag.endswith("text")]

    with DAG("d") as dag:
        task(lambda: 1, task_id="first")() >> task(lambda: 1 / 0, task_id="second")()
    assert texts(dag) == ["first", "@task", "second", "@task"]
    assert texts(run(dag)) == ["first", "success", "second", "failed"]


def test_a_cell_runs_a_dag(tmp_path, monkeypatch):
    for name in "IPYTHONDIR", "JUPYTER_RUNTIME_DIR":
        monkeypatch.setenv(name, str(tmp_path))
    messages = []
    with run_kernel() as kernel:
        reply = kernel.execute_interactive(CELL, output_hook=messages.append, timeout=60)
    assert reply["content"]["status"] == "ok", reply["content"]
    (shown,) = (each["content"]["data"] for each in messages if "data" in each["content"])
    assert "<svg" in shown["text/html"]
