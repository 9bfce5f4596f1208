"""What a project's airflow.cfg, secrets backend and cluster policies do here."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import asyncflow.compat
from asyncflow import DAG, DagFolder, Engine, Scheduler, Variable, check_dags, load_dags, task
from asyncflow.compat.settings import support
from asyncflow.compat.settings.defaults import recorded
from asyncflow.compat.standins.dag_bag import DagBag
from asyncflow.core.errors import AsyncflowError, DagLoadError, ParamValidationError
from tests.compat.settings_table import table
from tests.support import ROOT, command, run_once, write

asyncflow.compat.install()


def results(folder, *options, **env):
    done = command("run", folder, "d", "--json", *options, **env)
    assert done.returncode == 0, done.stdout + done.stderr
    return {
        each["task_id"]: each["xcom"]["return_value"] for each in json.loads(done.stdout)["tasks"]
    }


def test_the_manual_has_every_option_once():
    named = [
        n for t in (support.HONOURED, support.REFUSED, support.NOTED) for n in support.names_in(t)
    ]
    known = {f"{s}.{key}" for n in (2, 3) for s, keys in recorded(n).items() for key in keys}
    assert len(named) == len(set(named)) and set(named) <= known
    assert (ROOT / "docs" / "airflow-settings.md").read_text("utf-8").endswith(table())


@pytest.mark.parametrize(
    ("home", "mixed"), [("airflow", "Asia/Tokyo"), ("airflow.sdk", "America/Sao_Paulo")]
)
def test_dates_without_a_zone_are_in_the_default_one(project, home, mixed):
    code = """
    start = datetime(2024, 1, 1)
    with DAG("d", schedule="0 5 * * *", start_date=start, catchup=True):
        EmptyOperator(task_id="t", end_date=datetime(2024, 6, 1))
    other = {"start_date": pendulum.datetime(2024, 1, 1, tz="Asia/Tokyo")}
    mixed = DAG("mixed", schedule=None, start_date=start, default_args=other)
    made = DAG("made", schedule=None, start_date=timezone.datetime(2024, 1, 1))
    made.add_task(EmptyOperator(task_id="late", end_date=datetime(2024, 6, 1)))
    """
    dags = load_dags(project("[core]\ndefault_timezone = America/Sao_Paulo", code, home))
    assert {dag.start_date for dag in dags.values()} == {datetime(2024, 1, 1, 3, tzinfo=UTC)}
    assert dags["d"].next_dagrun_info(None).logical_date == datetime(2024, 1, 1, 8, tzinfo=UTC)
    for each in dags["d"].get_task("t"), dags["made"].get_task("late"):
        assert each.end_date == datetime(2024, 6, 1, 3, tzinfo=UTC)
    assert dags["mixed"].timezone.name == mixed
    assert DAG("own", start_date=datetime(2024, 1, 1)).start_date == datetime(
        2024, 1, 1, tzinfo=UTC
    )


@pytest.mark.parametrize(
    ("home", "has_intervals", "kinds"),
    [
        ("airflow", False, "CronTrigger DeltaDataInterval"),
        ("airflow.sdk", True, "CronDataInterval DeltaDataInterval"),
        ("airflow.sdk", False, "CronTrigger DeltaTrigger"),
    ],
)
def test_a_setting_chooses_the_timetables(project, home, has_intervals, kinds):
    code = """
    a = DAG("a", schedule="0 5 * * *", start_date=datetime(2024, 1, 1))
    b = DAG("b", schedule=timedelta(days=1), start_date=datetime(2024, 1, 1))
    """
    dags = load_dags(
        project(f"[scheduler]\ncreate_cron_data_intervals = {has_intervals}", code, home)
    )
    assert [type(dags[name].timetable).__name__ for name in "ab"] == [
        f"{k}Timetable" for k in kinds.split()
    ]


def test_tasks_and_dags_take_their_defaults(project):
    settings = """
        [core]
        default_task_execution_timeout = 7
        default_task_weight_rule = upstream
        dags_are_paused_at_creation = False
        max_consecutive_failed_dag_runs_per_dag = 3
        dag_concurrency = 5
        [operators]
        default_owner = data
        default_queue = etl
        [email]
        default_email_on_retry = False
        [sensors]
        default_timeout = 60
    """
    code = """
    with DAG("d", schedule=None):
        FileSensor(task_id="plain", filepath="x")
        FileSensor(task_id="own", filepath="x", execution_timeout=None, timeout=5, owner="me")
        BashOperator.partial(task_id="mapped").expand(bash_command=["true"])
    """
    dag = load_dags(project(settings, code))["d"]
    plain, own, mapped = map(dag.get_task, ("plain", "own", "mapped"))
    assert (plain.timeout, plain.owner, plain.weight_rule) == (60, "data", "upstream")
    assert plain.queue == "etl"
    assert plain.execution_timeout == mapped.execution_timeout == timedelta(seconds=7)
    assert (own.execution_timeout, own.timeout, own.owner) == (None, 5, "me")
    assert (plain.email_on_retry, plain.email_on_failure) == (False, True)
    assert (dag.max_active_tasks, dag.max_consecutive_failed_dag_runs) == (5, 3)
    assert dag.is_paused_upon_creation is False


def test_a_backends_variables_keep_their_types(project, tmp_path):
    write(
        tmp_path / "v.yaml",
        "purge: false\nsince: 2026-01-01\nplace: {bucket: b}\npin_secret: 48151",
    )
    settings = f"""
        [secrets]
        backend = airflow.secrets.local_filesystem.LocalFilesystemBackend
        backend_kwargs = {{"variables_file_path": "{tmp_path}/v.yaml"}}
    """
    code = """
    def read(var):
        print("pin", var["value"].pin_secret)
        return repr([var["value"].get(name) for name in ("purge", "since", "place")])

    with DAG("d", schedule=None):
        task(read)()
    """
    found = results(folder := project(settings, code))["read"]
    assert found == "[False, datetime.date(2026, 1, 1), {'bucket': 'b'}]"
    assert "pin ***" in command("run", folder, "d").stdout


@pytest.mark.parametrize(("version", "found"), [("2", "ops"), ("3", ["ops"])])
def test_airflow_2_takes_a_backends_list_of_one_for_its_item(project, tmp_path, version, found):
    file = write(tmp_path / "v.yaml", "to: [ops]")
    settings = f"""
        [secrets]
        backend = airflow.secrets.local_filesystem.LocalFilesystemBackend
        backend_kwargs = {{"variables_file_path": "{file}"}}
    """
    code = """
    with DAG("d", schedule=None):
        task(lambda var: var["value"].to, task_id="read")()
    """
    assert results(project(settings, code), "--airflow-version", version)["read"] == found


def test_a_section_has_numbers_and_truth_values(project):
    settings = "[mine]\nrows = 3\nshare = 0.5\npurge = False\nplace = $HOME/x"
    code = """
    from airflow.configuration import conf

    with DAG("d", schedule=None):
        task(lambda: conf.getsection("mine"), task_id="read")()
    """
    found = results(project(settings, code), AIRFLOW__MINE__DRY="t")["read"]
    assert found == {"rows": 3, "share": 0.5, "purge": False, "place": "$HOME/x", "dry": True}


def test_deleting_a_variable_counts_it(project):
    code = """
    from airflow.models import Variable

    @task
    def twice():
        Variable.set("v", "1")
        return [Variable.delete("v"), Variable.delete("v")]

    with DAG("d", schedule=None):
        twice()
    """
    assert results(project("", code, "airflow"))["twice"] == [1, 0]


def test_with_pickling_an_xcom_keeps_its_types(project):
    code = """
    from fractions import Fraction
    with DAG("d", schedule=None):
        made = task(lambda: {1: [(Fraction(1, 3),)]}, task_id="make")()
        task(lambda given: repr(given), task_id="read")(made)
    """
    folder = project("[core]\nenable_xcom_pickling = True", code)
    assert results(folder)["read"] == "{1: [(Fraction(1, 3),)]}"


@pytest.mark.parametrize(("home", "catchup"), [("airflow", True), ("airflow.sdk", False)])
def test_conf_knows_the_defaults_and_every_form(project, tmp_path, home, catchup):
    code = """
    with DAG("d", schedule=None):
        @task
        def read():
            names = "a_password", "a_token", "share", "plain"
            found = [conf.get("team", name, fallback=None) for name in names]
            found.append(conf.has_option("scheduler", "child_process_log_directory"))  # Only in 2.
            return [*found, conf.getboolean("scheduler", "catchup_by_default")]
        read()
    """
    write(tmp_path / "configs.env", "team/token=kept-elsewhere")
    settings = f"""
        [team]
        a_password_cmd = printf %%s "abc"
        a_token_secret = team/token
        share = 5%% of $WHOLE
        plain_cmd = printf never
        [secrets]
        backend = airflow.secrets.local_filesystem.LocalFilesystemBackend
        backend_kwargs = {{"configs_file_path": "{tmp_path}/configs.env"}}
    """
    found = results(project(settings, code, home), WHOLE="all")["read"]
    assert found == ["abc", "kept-elsewhere", "5% of all", None, catchup, catchup]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("[core]\ndefault_timezone = Mars/Olympus", "default_timezone cannot be 'Mars/Olympus'"),
        ("[core]\ndefault_task_retries = many", "default_task_retries cannot be 'many'"),
        ("[core]\nparallelism = 32 # as ever", "`parallelism` is a whole number"),
        ("[smtp]\nhunter2", "airflow.cfg cannot be read: line 2 is no option"),
    ],
)
@pytest.mark.parametrize("verb", ["run", "check"])
def test_a_bad_setting_is_named(project, settings, message, verb):
    done = command(verb, project(settings) / "d.py")
    said = done.stdout + done.stderr
    assert done.returncode and "hunter2" not in said
    assert message in (done.stderr if verb == "run" else said)


def test_check_names_a_file_of_settings_that_is_not_read(project, monkeypatch, tmp_path):
    folder = project("[core]\ndefault_timezone = Asia/Seoul", ONE_TASK)
    assert not check_dags(folder).findings
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "elsewhere"))
    assert [each.location.file for each in check_dags(folder).findings] == [
        str(tmp_path / "airflow.cfg")
    ]


BACKEND = """
    from airflow.secrets import BaseSecretsBackend

    class Ours(BaseSecretsBackend):
        def __init__(self, prefix):
            self.prefix = prefix

        def get_variable(self, key):
            if key == "flaky":
                raise OSError("it is down")
            return self.build_path(self.prefix, key) if key != "other" else None

        def get_conn_value(self, conn_id):
            return "postgres://me:open-sesame@db/x" if conn_id == "db" else None
"""
USES_BACKEND = """[secrets]\nbackend = vaults.Ours\nbackend_kwargs = {"prefix": "team"}"""


@pytest.mark.parametrize("executor", ["isolated", "local", "process"])
def test_a_secrets_backend_comes_first(project, tmp_path, executor):
    code = """
    at_load = Variable.get("early")
    with DAG("d", schedule=None):
        BashOperator(task_id="sh", bash_command="echo {{ var.value.bucket }} {{ conn.db.login }}")
        @task
        def read():
            print("it is", (db := BaseHook.get_connection("db")).password)
            return [at_load, db.host, *map(Variable.get, ["bucket", "other", "flaky"])]
        read()
    """
    write(tmp_path / "config" / "vaults.py", BACKEND)
    env = {f"AIRFLOW_VAR_{name}": "env" for name in ("BUCKET", "OTHER", "FLAKY")}
    assert results(project(USES_BACKEND, code), "--executor", executor, **env) == {
        "sh": "team/bucket me",
        "read": ["team/early", "db", "team/bucket", "env", "env"],
    }
    log = command("logs", "d", "read").stdout
    assert "it is ***" in log and "failed on `flaky`: OSError: it is down" in log


async def test_a_backend_that_cannot_be_made_fails_only_airflow_dags(project):
    code = """
    with DAG("d", schedule=None):
        task(lambda: Variable.get("bucket", "the default"), task_id="read")()
    """
    theirs = await run_once(load_dags(project("[secrets]\nbackend = no.Such", code))["d"])
    assert "`no.Such` cannot be made" in theirs.get_task_instance("read").reason
    assert ["no.Such" in each.message for each in check_dags(theirs.dag.fileloc).findings] == [True]
    with DAG("own") as dag:
        task(lambda: Variable.get("bucket", "the default"), task_id="read")()
    assert (await run_once(dag)).result("read") == "the default"


POLICIES = """
    from airflow.exceptions import AirflowClusterPolicySkipDag, AirflowClusterPolicyViolation

    def dag_policy(dag):
        if "beta" in dag.tags:
            raise AirflowClusterPolicySkipDag("not here")
        if "bad" in dag.tags:
            raise AirflowClusterPolicyViolation("it needs an owner")

    def task_policy(task):
        task.retries = 1
        task.retry_delay = __import__("datetime").timedelta(0)
"""


def test_policies_change_drop_and_refuse_dags(project, tmp_path):
    code = """
    beta = DAG("beta", schedule=None, tags=["beta"])
    with DAG("d", schedule=None):
        task(lambda ti: [1 / (ti.try_number - 1), ti.task.retries], task_id="second")()
    """
    write(tmp_path / "config" / "airflow_local_settings.py", POLICIES)
    folder = project("", code)
    assert results(folder) == {"second": [1, 1]}
    assert list(load_dags(folder)) == ["d"]
    assert ["`beta`" in each.message for each in check_dags(folder).findings] == [True]
    write(
        folder / "bad.py", "from airflow import DAG\ndag = DAG('bad', schedule=None, tags=['bad'])"
    )
    with pytest.raises(DagLoadError, match="it needs an owner"):
        load_dags(folder / "bad.py")
    write(tmp_path / "config" / "airflow_local_settings.py", "import absent")
    assert "airflow_local_settings.py" in command("run", folder / "d.py").stderr


UNSUPPORTED = (
    "[core]\ndefault_impersonation = etl\n[metrics]\nstatsd_on = True\notel_on = False  # for now"
)
ONE_TASK = """
    with DAG("d", schedule=None):
        BashOperator(task_id="t", bash_command="echo ran")
"""


def test_a_setting_that_may_change_results_is_never_ignored_silently(project):
    folder = project(UNSUPPORTED, ONE_TASK)
    for words in ["run", folder], ["tasks", "test", folder, "t"], ["check", folder]:
        done = command(*words)
        assert done.returncode and "`core.default_impersonation`" in done.stdout + done.stderr
    assert results(folder, "--ignore-setting", "default_impersonation") == {"t": "ran"}
    report = check_dags(folder, ignore_settings=["core.default_impersonation"])
    assert report.ok and ["statsd_on" in each.message for each in report.findings] == [True]
    with pytest.raises(AsyncflowError, match="core.default_impersonation"):
        check_dags(folder, ignore_settings=["core.default_impersonaton"])


@pytest.mark.parametrize("ignored", [[], ["default_impersonation"]])
async def test_a_folder_serves_only_its_own_dags_under_such_a_setting(project, ignored):
    folder = project(UNSUPPORTED, ONE_TASK)
    write(folder / "own.py", "from asyncflow import DAG\ndag = DAG('own')")
    async with (
        Engine() as engine,
        Scheduler(engine) as scheduler,
        DagFolder(scheduler, folder / "own.py", ignore_settings=ignored),
    ):
        assert list(scheduler.dags) == ["own"]
    async with (
        Engine() as engine,
        Scheduler(engine) as scheduler,
        DagFolder(scheduler, folder / "d.py", ignore_settings=ignored) as served,
    ):
        await served.refresh("d")
        assert list(scheduler.dags) == ["d"] * len(ignored)
        assert ("default_impersonation" in str(served.errors)) is not bool(ignored)


@pytest.mark.parametrize("version", [2, 3])
def test_the_file_that_airflow_writes_changes_nothing(project, version):
    lines = [
        line
        for section, options in recorded(version).items()
        for line in [
            f"[{section}]",
            *(f"{k} = {' '.join((v or '').split())}" for k, v in options.items()),
        ]
    ]
    folder = project("\n".join(lines).replace("%", "%%"), ONE_TASK)
    assert check_dags(folder).findings == []
    assert results(folder) == {"t": "ran"}


@pytest.mark.parametrize(("home", "said"), [("airflow", "worked"), ("airflow.sdk", "")])
def test_only_airflow_2_runs_a_script_as_a_file(project, home, said):
    code = """
    with DAG("d", schedule=None):
        BashOperator(task_id="t", bash_command="guard.sh")
    """
    folder = project("", code, home)
    write(folder / "guard.sh", 'if [[ "${BASH_SOURCE[0]}" == "$0" ]]; then echo worked; fi')
    assert results(folder) == {"t": said}


@pytest.mark.parametrize(
    ("base_url", "start"),
    [
        ("https://flows.example/", "https://flows.example"),
        ("http://localhost:8080", "http://served"),
    ],
)
def test_an_alert_links_to_the_page(project, base_url, start):
    code = """
    with DAG("d", schedule=None):
        task(lambda ti: ti.log_url, task_id="t")()
    """
    folder = project(f"[webserver]\nbase_url = {base_url}", code)
    found = results(folder, "--run-id", "a+b", ASYNCFLOW_URL="http://served")
    assert found == {"t": f"{start}/dags/d?run=a%2Bb&task=t"}


@pytest.mark.parametrize(
    ("home", "form", "good", "bad"),
    [
        ("airflow", "date-time", "2024-01-01t00:00:00.5z", ["nope", "2024-01-01T00:00:00"]),
        ("airflow", "date-time", "2024-01-01T00:00:00+02:00", ["2024-02-30T00:00:00Z"]),
        ("airflow.sdk", "duration", "P1DT2H", ["nope", "2024-01-01", ""]),
    ],
)
async def test_a_params_format_is_checked(project, home, form, good, bad):
    code = f"""
    from airflow.models.param import Param
    with DAG("d", schedule=None, params=dict(p=Param({good!r}, format={form!r}))):
        task(lambda params: params["p"], task_id="t")()
    """
    dag = load_dags(project("", code, home))["d"]
    async with Engine() as engine:
        assert (await engine.run(dag)).result("t") == good
        for value in bad:
            with pytest.raises(ParamValidationError, match=form):
                await engine.run(dag, conf={"p": value})


def test_a_bag_reads_what_was_imported_even_an_extra_that_is_no_json(project, tmp_path):
    from airflow.models import DagBag

    code = """
    dag = DAG(Variable.get("team"), BaseHook.get_connection("old").extra, schedule=None)
    """
    export = write(tmp_path / "export.json", '{"old": {"conn_type": "http", "extra": "a text"}}')
    command("variables", "set", "team", "data").check_returncode()
    command("connections", "import", export).check_returncode()
    assert DagBag(project("", code)).dags["data"].description == "a text"


def test_a_policy_and_a_dag_bag_see_a_template_file_s_text_and_airflow_s_task_types(
    project, tmp_path
):
    code = """
    from airflow.operators.bash import BashOperator
    with DAG("d", schedule=None):
        BashOperator(task_id="script", bash_command="say.sh")
        task(lambda ti: ti.task.doc, task_id="plain")()
    """
    policy = """
        def dag_policy(dag):
            plain = dag.get_task("plain")
            plain.doc = f"{plain.task_type} {dag.get_task('script').bash_command}"
        """
    write(tmp_path / "config" / "airflow_local_settings.py", policy)
    folder, script = project("", code), 'echo "${BASH_SOURCE:+a file}"'
    write(folder / "say.sh", script)
    assert results(folder) == {"script": "a file", "plain": f"_PythonDecoratedOperator {script}"}
    assert DagBag(folder).dags["d"].get_task("script").bash_command == script
