"""An override that Airflow would call, and asyncflow would not, is refused."""

from datetime import timedelta

import pytest

from asyncflow import DagLoadError, load_dags
from tests.support import run_task, write

FILE = """
    from airflow import DAG
    from airflow.operators.bash import BashOperator

    class Wrapped(BashOperator):
        @property
        def subprocess_hook(self): ...
        {more}

    with DAG("d"):
        Wrapped{call}
    """


@pytest.mark.parametrize(
    "call",
    ['(task_id="t", bash_command="ls")', '.partial(task_id="t").expand(bash_command=["ls"])'],
)
def test_it_is_refused_unless_the_class_calls_it_itself(tmp_path, call):
    with pytest.raises(DagLoadError, match="`Wrapped` overrides `subprocess_hook`"):
        load_dags(write(tmp_path / "d.py", FILE.format(more="", call=call)))
    more = "def execute(self, context): return self.subprocess_hook"
    assert list(load_dags(write(tmp_path / "d.py", FILE.format(more=more, call=call)))) == ["d"]


async def test_a_timeout_that_a_hook_changes_fails_the_try():
    from airflow.sdk import DAG, task

    def lengthen(context):
        context["task"].execution_timeout = timedelta(hours=1)

    record = await run_task(task(dict, task_id="t", pre_execute=lengthen), dag_class=DAG)
    assert record.state == "failed" and "`execution_timeout`" in record.reason
