"""What a task has put in a state store is there after a crash on its next line."""

import pytest

from tests.support import command, write

FILE = """
    import os
    from asyncflow import DAG, Asset, task

    ENGINE = int(os.environ.setdefault("ENGINE", str(os.getpid())))

    @task(on_interrupt="rerun", outlets=[Asset("jobs")])
    {prefix}def export(ti, {name}):
        if ti.try_number == 1:
            {call}("job", "j-17")
            os.kill(ENGINE, 9)
        assert {name}.get("job") == "j-17"

    with DAG("d"):
        export()
"""


@pytest.mark.parametrize(
    ("prefix", "name", "call", "executor"),
    [
        ("", "task_state_store", "task_state_store.set", "local"),
        ("async ", "asset_state_store", "await asset_state_store.aset", "local"),
        ("async ", "task_state_store", "task_state_store.set", "process"),
    ],
)
def test_a_value_is_on_disk_when_set_returns(tmp_path, store, prefix, name, call, executor):
    file = write(tmp_path / "d.py", FILE.format(prefix=prefix, name=name, call=call))
    words = "run", file, "--run-id", "r", "--store", store, "--executor", executor
    assert [command(*words, cwd=tmp_path).returncode for _ in range(2)] == [-9, 0]
