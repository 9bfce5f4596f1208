"""What the recordings cannot show: refusals, finding a `serve`, and what reaches the store."""

import json
import subprocess
from datetime import date

import pytest

from asyncflow import Client, Store
from tests.cli.airflow.steps import make_home
from tests.cli.airflow.support import airflow
from tests.support import COMMAND, command, write


@pytest.fixture
def home(tmp_path):
    make_home(tmp_path / "airflow", None)
    return tmp_path / "airflow"


def rows(line, home, **env):
    done = airflow(f"{line} -o json", home, **env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def dates_seen(home):
    seen = [json.loads(each) for each in (home / "seen").read_text().splitlines()]
    (home / "seen").unlink()
    return sorted(when for task_id, when, *_ in seen if task_id == "load")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("scheduler -D", "asyncflow serve FOLDER"),
        ("users create -p hunter2", "asyncflow users add"),
        ("dags list-runs -d orders", "asyncflow runs list"),
        ("assets list", "asyncflow --help"),
        ("dags backfill orders -s 2024-02-01 -m", "does not take -m. Use `asyncflow tasks mark`"),
        ("tasks test orders load --dry-run", "does not take --dry-run"),
        ("pools set db 1 Words --include-deferred", "does not take --include-deferred"),
        ("db migrate --to-version 2.9.0", "does not take --to-version"),
        ("connections add db --conn-type fs --secret=hunter2", "does not take --secret."),
        ("variables set key value hunter2", "does not take that many arguments"),
        ("dags list -B other", "invalid choice"),
    ],
)
def test_what_is_not_honoured_is_refused(line, advice, home):
    done = airflow(line, home)
    assert (done.returncode, done.stdout) == (2, "")
    assert advice in done.stderr and "hunter2" not in done.stderr
    assert not (home / "seen").exists()


@pytest.mark.parametrize("verb", ["migrate", "init"])
def test_db_makes_the_store(verb, home):
    store = {"ASYNCFLOW_STORE": str(home / "new.db")}
    assert airflow("db check", home, **store).returncode == 1
    assert airflow(f"db {verb}", home, **store).returncode == 0
    assert airflow("db check", home, **store).returncode == 0


def test_settings_are_those_of_our_command_and_its_tasks(home, default_store):
    assert airflow("variables set colour blue", home).returncode == 0
    assert command("variables", "get", "colour").stdout == "blue\n"
    assert airflow("variables get colour", home, AIRFLOW_VAR_COLOUR="red").stdout == "red\n"
    backend = {
        "AIRFLOW__SECRETS__BACKEND": "airflow.secrets.local_filesystem.LocalFilesystemBackend",
        "AIRFLOW__SECRETS__BACKEND_KWARGS": '{"connections_file_path": "connections.json"}',
    }
    assert rows("connections get queue", home, **backend)[0]["port"] == "6379"
    assert json.loads(airflow("variables export -", home).stdout) == {"colour": "blue"}
    airflow("variables export saved.json", home)
    assert (home / "saved.json").stat().st_mode & 0o777 == 0o600
    assert airflow("pools list", home).stdout.splitlines() == [
        "pool         | slots | description  | include_deferred | team_name",
        "=============+=======+==============+==================+==========",
        "default_pool | -1    | Default pool | False            |",
    ]


def test_backfill_create_makes_the_runs_and_again_if_asked(home):
    line = "backfill create --dag-id orders --from-date 2024-02-01 --to-date 2024-02-02"
    assert airflow(f"{line} --max-active-runs 1", home).returncode == 0
    assert dates_seen(home) == ["2024-02-01", "2024-02-02"]
    refused = airflow("dags backfill orders -s 2024-02-01 --reset-dagruns", home, stdin="n\n")
    assert refused.returncode == 1 and not (home / "seen").exists()
    assert airflow(f"{line} --reprocess-behavior completed", home).returncode == 0
    assert dates_seen(home) == ["2024-02-01", "2024-02-02"]


def test_a_task_test_sees_the_stored_run_of_its_date_in_the_default_timezone(home):
    zone = {"AIRFLOW__CORE__DEFAULT_TIMEZONE": "Asia/Seoul"}
    [run] = rows("""dags trigger orders -e 2024-03-04T12:00 -c '{"city": "Ulsan"}'""", home, **zone)
    assert run["logical_date"] == "2024-03-04 03:00:00+00:00"
    for name in run["dag_run_id"], "2024-03-04T12:00":
        assert airflow(f"tasks test orders load {name}", home, **zone).returncode == 0
    assert (home / "seen").read_text().count("Ulsan") == 4  # In its params and its conf.


def test_a_run_waits_for_a_logical_date_in_the_future(home, store, default_store):
    day = f"{date.today().year + 2}-01-01"
    rows(f"dags trigger orders -r later -l {day}T00:00:00+00:00", home)
    with Client(store) as client:
        assert f"to start at {day}" in client.get_run("orders", "later").reason


def test_a_dag_can_be_paused_while_its_file_is_broken(home):
    assert rows("dags unpause orders", home) == [{"dag_id": "orders", "is_paused": "False"}]
    (home / "broken.txt").replace(home / "dags" / "orders.py")
    assert rows("dags pause orders", home) == [{"dag_id": "orders", "is_paused": "True"}]


def test_the_folder_is_the_flags_or_else_airflows(home, tmp_path):
    def listed(flags="", **env):
        return [row["dag_id"] for row in rows(f"dags list {flags}", home, **env)]

    for name in "flag", "variable", "file":
        text = f"from airflow import DAG\nprint('noise')\ndag = DAG('{name}', schedule=None)"
        write(tmp_path / name / "dag.py", text)
    write(home / "airflow.cfg", f"[core]\ndags_folder = {tmp_path / 'file'}")
    variable = {"AIRFLOW__CORE__DAGS_FOLDER": str(tmp_path / "variable")}
    assert listed() == ["file"]
    assert listed(**variable) == ["variable"]
    assert listed("-S ../flag", **variable) == ["flag"]
    lost = airflow("dags list", tmp_path)
    assert lost.returncode == 1 and "AIRFLOW__CORE__DAGS_FOLDER" in lost.stderr


def test_it_sees_and_steers_a_running_serve(home, tmp_path, store, default_store, monkeypatch):
    monkeypatch.setenv("AIRFLOW_HOME", str(home))
    assert airflow("dags pause orders", home).returncode == 0  # Before any scheduler has seen it.
    served = (home / "dags").rename(tmp_path / "served")
    write(home / "dags" / "stale.py", "from airflow import DAG\ndag = DAG('stale', schedule=None)")
    line = [*COMMAND, "serve", served, "--no-web", "--unpause", "--airflow-version", "3"]
    with subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as serve:
        try:
            assert any(b"Serving" in said for said in serve.stderr)
            listed = {row["dag_id"]: row["is_paused"] for row in rows("dags list", home)}
            assert listed == {"orders": "True", "orders_by_hand": "False"}
            [run] = rows("dags trigger orders_by_hand", home)
            with Client(store) as client:
                ended = client.get_run("orders_by_hand", run["dag_run_id"]).wait(timeout=60)
                assert ended.state == "success"
        finally:
            serve.terminate()
            serve.communicate(timeout=60)
    with Store(store) as stored:
        assert stored.shape_of("orders_by_hand", run["dag_run_id"]).dialect == "airflow 3"
    assert [row["dag_id"] for row in rows("dags list", home)] == ["stale"]
    assert len(rows("dags list", tmp_path)) == 2  # With no folder, those that the store knows.
