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


SENSOR = """
import functools
from airflow import DAG
from airflow.sensors.external_task import ExternalTaskSensor
from airflow.utils.session import provide_session

def bare(function):
    return lambda *args, **kwargs: function(*args, **kwargs)

class Counts:
    def get_count(self, *args): return 1

class Waits({bases}):
    {body}

with DAG("d"):
    Waits(task_id="t", external_dag_id="other")
"""
POKE = "def poke(self, context): return self.is_ready and super().poke(context)\n"


def load_sensor(tmp_path, body, bases="Counts, ExternalTaskSensor"):
    source = SENSOR.format(bases=bases, body=body.replace("\n", "\n    "))
    return list(load_dags(write(tmp_path / "d.py", source)))


@pytest.mark.parametrize(
    "body",
    [
        "@provide_session\ndef poke(self, context, session=None): return self.get_count()",
        POKE + "@bare\ndef is_ready(self): return self.get_count()",
        POKE + "@functools.cache\ndef is_ready(self): return self.get_count()",
        POKE + "@property\ndef is_ready(self): return self.get_count()",
        POKE + "@functools.cached_property\ndef is_ready(self): return self.get_count()",
        POKE + "def is_ready(self): return all(self.get_count(n) for n in 'ab')",
        "def poke(self, context): return True",
    ],
)
def test_it_loads_if_airflows_call_makes_no_difference(tmp_path, body):
    assert load_sensor(tmp_path, body) == ["d"]


def test_a_mixin_after_the_operator_overrides_nothing(tmp_path):
    assert load_sensor(tmp_path, "pass", "ExternalTaskSensor, Counts") == ["d"]


@pytest.mark.parametrize(
    "body",
    [
        "pass",
        POKE,
        "@bare\n" + POKE,
        "def get_count(self, *args): return super().get_count(*args)",
        "poke = ExternalTaskSensor.poke",
    ],
)
def test_it_is_refused_while_airflows_own_method_would_call_it(tmp_path, body):
    with pytest.raises(DagLoadError, match="`Waits` overrides `get_count`"):
        load_sensor(tmp_path, body)
