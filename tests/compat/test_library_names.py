"""What providers, libraries and production projects use of Airflow, beyond the usual."""

import inspect
import os
import pickle
import pkgutil
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest

from asyncflow import check_dags, load_dags, task
from asyncflow.compat.finder import _look_up
from asyncflow.compat.paths import all_modules, services
from asyncflow.core.errors import AirflowFailException, ArgumentError
from tests.support import python, run_once, run_task, wait_until, write


def test_names_that_libraries_use_as_they_load():
    import typing

    from airflow import DAG
    from airflow.configuration import conf
    from airflow.models.abstractoperator import DEFAULT_QUEUE
    from airflow.models.base import ID_LEN
    from airflow.models.xcom import MAX_XCOM_SIZE, XCom
    from airflow.operators.bash import BashOperator
    from airflow.sdk.bases.operator import OperatorPartial
    from airflow.secrets import BaseSecretsBackend
    from airflow.security import permissions
    from airflow.typing_compat import ParamSpec
    from airflow.utils.task_group import TaskGroup

    assert (ParamSpec, ID_LEN, MAX_XCOM_SIZE) == (typing.ParamSpec, 250, 49_344)
    assert (DEFAULT_QUEUE, permissions.ACTION_CAN_READ) == ("default", "can_read")
    assert XCom.__name__ == "BaseXCom"
    assert BaseSecretsBackend.build_path("a", "b") == "a/b"
    assert conf.getboolean("scheduler", "catchup_by_default") is False
    with DAG("d", schedule=None):
        assert isinstance(BashOperator.partial(task_id="t"), OperatorPartial)
        assert TaskGroup("g").upstream_group_ids == set()


def test_every_name_of_airflows_services_has_an_object():
    homes = tuple(services.TABLE)
    for module, names in all_modules().items():
        for name, target in names.items():
            assert not target.startswith(homes) or _look_up(module, name) is not None


def test_a_web_servers_config_loads_and_its_classes_fail_when_made():
    from airflow.api_fastapi.execution_api.datamodels.taskinstance import TIRunContext
    from airflow.auth.managers.fab.security_manager import override
    from airflow.www.fab_security.manager import AUTH_DB, AUTH_OAUTH

    class Own(override.FabAirflowSecurityManagerOverride):
        pass

    assert (AUTH_DB, AUTH_OAUTH) == (1, 4)
    for kind in Own, TIRunContext:
        with pytest.raises(AirflowFailException, match="serves Airflow's web server"):
            kind()


def test_setting_up_the_database_passes_and_only_a_query_fails():
    from airflow import settings
    from airflow.utils import db

    settings.initialize()
    db.initdb()
    for session in settings.Session, settings.Session():
        with pytest.raises(AirflowFailException, match="needs Airflow's database"):
            session.query(object)


def test_a_missing_variable_is_the_error_of_either_airflow():
    from airflow.sdk import Variable
    from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
    from airflow.sdk.execution_time.comms import ErrorResponse

    with pytest.raises(AirflowRuntimeError, match=r"^The Variable `nowhere` does not") as caught:
        Variable.get("nowhere")
    for error in caught.value, pickle.loads(pickle.dumps(caught.value)):
        assert isinstance(error, KeyError)
        assert error.error.error is ErrorType.VARIABLE_NOT_FOUND
    own = AirflowRuntimeError(ErrorResponse(detail={"why": "mocked"}))
    assert (own.error.error, own.error.detail) == (ErrorType.GENERIC_ERROR, {"why": "mocked"})


def test_a_provider_may_derive_a_sentinel():
    from airflow.sdk.definitions._internal.types import NOTSET, ArgNotSet, is_arg_set

    class Later(ArgNotSet): ...

    assert [is_arg_set(each) for each in (NOTSET, Later(), None)] == [False, False, True]
    assert (isinstance(NOTSET, ArgNotSet), isinstance(NOTSET, Later)) == (True, False)


def test_a_projects_tests_can_look_into_a_mapped_task():
    from airflow.operators.bash import BashOperator
    from airflow.sdk import DAG

    with DAG("d"):
        begun = BashOperator.partial(task_id="t", cwd="/data")
        by_name = begun.expand(bash_command=["a", "b"])
        by_dicts = BashOperator.partial(task_id="u").expand_kwargs([{"bash_command": "c"}])
    assert (begun.operator_class, begun.kwargs["cwd"]) == (BashOperator, "/data")
    assert by_name.partial_kwargs["cwd"] == "/data"
    assert by_name.expand_input.value == {"bash_command": ["a", "b"]}
    assert by_dicts.expand_input.value == [{"bash_command": "c"}]


def test_a_projects_tests_can_replace_a_subdags_check_of_its_pool():
    from airflow.operators.subdag import SubDagOperator

    with patch.object(SubDagOperator, "_validate_pool") as mock:
        assert SubDagOperator._validate_pool is mock


@pytest.mark.parametrize(
    ("path", "named", "unnamed"),
    [
        ("models.BaseOperator", "task_id retries pool trigger_rule task_concurrency", "cache"),
        ("models.DAG", "dag_id schedule schedule_interval default_args catchup", "version"),
        ("sdk.DAG", "schedule tags user_defined_macros deadline", "input"),
        ("sensors.external_task.ExternalTaskSensor", "external_dag_id timeout mode", "cache"),
        ("sensors.python.PythonSensor", "python_callable poke_interval", "cache"),
        ("operators.python.PythonVirtualenvOperator", "python_callable op_kwargs", "cache"),
    ],
)
def test_a_signature_names_the_arguments_that_airflows_does(path, named, unnamed):
    from airflow.utils.module_loading import import_string

    parameters = inspect.signature(import_string(f"airflow.{path}").__init__).parameters
    assert set(named.split()) <= parameters.keys()
    assert unnamed not in parameters


async def test_the_class_of_task_instances_tells_a_runs_states():
    from airflow.sdk import DAG
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    @task
    def each(n): ...

    @task
    def look(run_id=None):
        ask = partial(RuntimeTaskInstance.get_task_states, "d", run_ids=[run_id])
        return [ask(task_ids=["each"])[run_id], ask(map_index=-1)[run_id], ask(task_ids=["no"])]

    with DAG("d") as dag:
        each.expand(n=[1, 2]) >> look()
    assert (await run_once(dag)).result("look") == [
        {"each_0": "success", "each_1": "success"},
        {"look": "running"},
        {},
    ]


def test_a_pods_limits_under_their_old_name_are_refused():
    from airflow.operators.empty import EmptyOperator
    from airflow.sdk import DAG

    with DAG("d"):
        EmptyOperator(task_id="fine", resources={"cpus": 2})
        with pytest.raises(ArgumentError, match=r"not `limit_memory`.*container_resources"):
            EmptyOperator(task_id="old", resources={"limit_memory": "2G"})


def test_a_bags_import_error_has_pythons_words_too(tmp_path):
    from airflow.models import DagBag

    file = write(tmp_path / "dag.py", "from airflow.bogus import DAG")
    text = DagBag(tmp_path).import_errors[str(file)]
    assert "does not provide the module `airflow.bogus`" in text
    assert text.endswith("ModuleNotFoundError: No module named 'airflow.bogus'")


def test_each_singleton_class_has_one_object():
    from airflow.utils.singleton import Singleton

    class Base(metaclass=Singleton): ...

    class Derived(Base): ...

    assert (Base() is Base(), Derived() is Derived(), Derived() is Base()) == (True, True, False)


def test_an_old_path_leads_into_an_old_release_of_a_provider(tmp_path):
    folder = tmp_path / "airflow/providers/cncf/kubernetes"
    write(folder / "operators/kubernetes_pod.py", "class KubernetesPodOperator: old = True")
    done = python(f"""
        import sys, asyncflow.compat.activate
        sys.path.insert(0, "{tmp_path}")
        from airflow.contrib.operators.kubernetes_pod_operator import KubernetesPodOperator
        print(KubernetesPodOperator.old)
    """)
    assert done.stdout == "True\n", done.stderr


def test_an_operator_loads_beside_a_view_and_a_check_names_the_view(tmp_path):
    file = write(
        tmp_path / "repair.py",
        """
        from airflow import DAG
        from airflow.www.auth import has_access
        from airflow.www.views import AirflowBaseView

        class Repair(AirflowBaseView):
            @has_access([("can_read", "Website")])
            def show(self): return "shown"

        dag = DAG("repair", schedule=None, description=Repair().show())
    """,
    )
    assert load_dags(file)["repair"].description == "shown"
    found = [each for each in check_dags(file).findings if "own services" in each.message]
    assert [(each.kind, each.location.line) for each in found] == [
        ("unsupported", 2),
        ("unsupported", 3),
    ]


def test_a_log_handler_can_be_defined_but_not_made():
    from airflow.utils.log.file_task_handler import FileTaskHandler

    class Remote(FileTaskHandler): ...

    with pytest.raises(AirflowFailException, match="logs are kept in the store"):
        Remote("/logs")


async def test_a_subprocess_hook_logs_the_output_and_gives_its_last_line():
    from airflow.hooks.subprocess import SubprocessHook

    @task
    def shell():
        script = 'echo "$WORD in $(ls | wc -l)"; pwd >&2; exit 3'
        code, folder = SubprocessHook().run_command(["/bin/sh", "-c", script], {"WORD": "none"})
        return [code, folder.startswith("/"), os.path.exists(folder)]

    record = await run_task(shell)
    assert record.xcoms["return_value"] == [3, True, False]
    assert "none in 0" in record.log


def test_a_subprocess_hook_ends_the_commands_children_too(tmp_path):
    from airflow.providers.standard.hooks.subprocess import SubprocessHook

    def end():
        wait_until(lambda: hook.sub_process and (tmp_path / "begun").exists())
        hook.send_sigterm()

    hook = SubprocessHook()
    (ender := threading.Thread(target=end)).start()
    result = hook.run_command(["sh", "-c", "sleep 600 & touch begun; wait"], cwd=str(tmp_path))
    ender.join()
    assert result == (-15, "")


@pytest.mark.parametrize("has_uv", [False, True])
def test_a_prepared_environment_is_kept(tmp_path, monkeypatch, has_uv):
    from airflow.utils.python_virtualenv import prepare_virtualenv

    monkeypatch.setenv("PATH", str(Path(sys.executable).parent if has_uv else tmp_path))
    kept = write(tmp_path / "env" / "lock", "")
    for _ in range(2):
        made = prepare_virtualenv(str(kept.parent), sys.executable, False, index_urls=[])
    prefix = subprocess.check_output([made, "-c", "import sys; print(sys.prefix)"], text=True)
    assert (prefix.strip(), kept.exists()) == (str(kept.parent), True)


@pytest.mark.parametrize(("chosen", "told"), [(2, "2.11.2"), (3, "3.3.2")])
async def test_a_project_is_told_the_version_that_it_chose(tmp_path, monkeypatch, chosen, told):
    write(tmp_path / f"site-packages/shared{chosen}.py", "from airflow import __version__")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    file = write(
        tmp_path / "dags/told.py",
        f"""
        import airflow, shared{chosen} as shared
        from airflow.decorators import task
        from airflow.version import version

        with airflow.DAG("told", schedule=None):
            @task
            def tell(): return [version, airflow.__version__, shared.__version__]
            tell()
    """,
    )
    run = await run_once(load_dags(file, airflow_version=chosen)["told"])
    assert run.result("tell") == [told, told, "3.3.2"]


@pytest.mark.parametrize(
    ("home", "above", "state"),
    [
        ("airflow", {"each.check", "items"}, "success"),
        ("airflow.sdk", {"each.check", "items"}, "success"),
        ("asyncflow", {"each.check"}, "upstream_failed"),
    ],
)
async def test_a_task_that_takes_a_groups_item_is_below_its_source(home, above, state):
    from asyncflow import task_group

    @task
    def items():
        return [1]

    @task
    def check():
        raise ValueError

    @task(trigger_rule="one_success")
    def use(item): ...

    @task_group
    def each(item):
        check() >> use(item)

    with __import__(home, fromlist=["DAG"]).DAG("d", schedule=None) as dag:
        each.expand(item=items())
    assert dag.get_task("each.use").upstream_task_ids == above
    run = await run_once(dag)
    assert [ti.state for ti in run.get_task_instances() if ti.task_id == "each.use"] == [state]


def test_an_operator_may_ask_the_web_server_for_its_syntaxes():
    from airflow.www import utils

    assert "no-such-syntax" not in utils.get_attr_renderer()


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("models.xcom", "LazyXComAccess"),
        ("models.xcom", "LazyXComSelectSequence"),
        ("sdk.execution_time.lazy_sequence", "LazyXComSequence"),
    ],
)
async def test_a_task_tells_mapped_values_from_a_single_one(tmp_path, module, name):
    file = write(
        tmp_path / "d.py",
        f"""
        import pickle
        from airflow{"" if "models" in module else ".sdk"} import DAG
        from airflow.decorators import task
        from airflow.{module} import {name}

        @task
        def box(n):
            return dict(n=n)

        @task
        def pair():
            return [1, 2]

        @task
        def tell(many, one, ti=None):
            assert isinstance(many, {name}) and not isinstance(one, {name})
            assert isinstance(ti.xcom_pull("box"), {name}) == {"models" in module}
            assert type(pickle.loads(pickle.dumps(many))) is list
            return many

        with DAG("d", schedule=None):
            tell(box.expand(n=[1, 2]), pair())
        """,
    )
    assert not check_dags(file).findings
    run = await run_once(load_dags(file)["d"])
    assert run.result("tell") == [{"n": 1}, {"n": 2}] and type(run.result("tell")) is list


@pytest.mark.parametrize(
    "path",
    [
        "models.dag.DagStateChangeCallback",
        "models.dag.SLAMissCallback",
        "models.dag.ScheduleInterval",
        "models.abstractoperator.TaskStateChangeCallback",
        "models.baseoperator.Chainable",
        "models.baseoperator.TaskPostExecuteHook",
        "sdk.definitions.dag.ScheduleArg",
        "timetables.interval.Delta",
    ],
)
def test_airflows_type_aliases_work_in_annotations(path):
    alias = pkgutil.resolve_name(f"airflow.{path}")
    assert type(None) in (alias | list[alias] | None).__args__


def test_a_module_of_log_handlers_loads_and_is_reported(tmp_path):
    source = """
from airflow import DAG
from airflow.utils.log.file_processor_handler import FileProcessorHandler
from airflow.utils.log.json_formatter import JSONFormatter
from airflow.utils.log.logging_mixin import ExternalLoggingMixin, LoggingMixin
class Handler(FileProcessorHandler, ExternalLoggingMixin, LoggingMixin): ...
dag = DAG("d", schedule=None)
"""
    report = check_dags(write(tmp_path / "file.py", source))
    assert list(report.dags) == ["d"]
    assert ["is never used" in each.message for each in report.findings] == [True] * 3


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("import a_driver_that_is_absent", "error"),
        ("raise ValueError('built for another NumPy')", "error"),
        ("from airflow.utils.helpers import no_such_helper", "unsupported"),
    ],
)
def test_check_tells_a_broken_library_from_what_asyncflow_lacks(tmp_path, monkeypatch, body, kind):
    write(tmp_path / "site/airflow/providers/broken/__init__.py", body)
    monkeypatch.syspath_prepend(tmp_path / "site")
    file = write(tmp_path / "dags/d.py", "from airflow.providers.broken import Hook")
    assert [each.kind for each in check_dags(file).findings] == [kind]
