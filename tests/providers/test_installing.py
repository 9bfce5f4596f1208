"""`providers install`, into environments of the tests' own."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support import ROOT, write

pytestmark = pytest.mark.timeout(600)
UV = Path(sys.executable).with_name("uv")
INSERTS = """
from airflow import DAG
from airflow.decorators import task
from airflow.providers.sqlite.hooks.sqlite import SqliteHook
from sqlalchemy import text

@task
def insert():
    hook = SqliteHook("shop")
    hook.run("CREATE TABLE orders (id)")
    with hook.get_sqlalchemy_engine().connect() as connection:
        connection.execute(text("INSERT INTO orders VALUES (17)"))
    assert hook.get_records("SELECT id FROM orders") == [(17,)]
    hook.get_pandas_df("SELECT id FROM orders").to_sql("copy", hook.get_sqlalchemy_engine())

with DAG("inserts", schedule=None):
    insert()
"""


class Environment:
    def __init__(self, path, *, has_pip, has_asyncflow=True):
        self.bin = path / "bin"
        seed = ["--seed"] * has_pip
        subprocess.run([UV, "venv", "-q", "--python", sys.executable, *seed, path], check=True)
        if has_asyncflow:
            subprocess.run([UV, "pip", "install", "-q", "--python", path, "-e", ROOT], check=True)

    def run(self, line, code=0, **env):
        program, *words = line.split()
        done = subprocess.run(
            [self.bin / program, *words],
            capture_output=True,
            text=True,
            cwd=self.bin.parent.parent,
            env=os.environ | {"PATH": f"{UV.parent}{os.pathsep}{os.defpath}"} | env,
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout if code == 0 else done.stderr


def wheel(folder, name, version, *needs):
    stem = f"{name.replace('-', '_')}-{version}"
    facts = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{stem}-py3-none-any.whl", "w") as file:
        file.writestr(f"{stem}.dist-info/METADATA", "\nRequires-Dist: ".join([*facts, *needs]))
        file.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        file.writestr(f"{stem}.dist-info/RECORD", "")
    return path


def test_an_airflow_2_project_keeps_its_inserts_and_its_freeze_installs_again(tmp_path):
    write(tmp_path / "dags" / "inserts.py", INSERTS)
    own = Environment(tmp_path / "own", has_pip=True)
    said = own.run("asyncflow providers install common-sql[pandas]")
    assert "for Airflow 2, by the imports" in said
    assert own.run("airflow version") == "2.11.2\n"
    own.run(f"airflow connections add shop --conn-type sqlite --conn-host {tmp_path}/shop.db")
    own.run("airflow dags test inserts -S dags")
    own.run("pip check")

    frozen = own.run("pip freeze --exclude-editable")
    write(tmp_path / "requirements.txt", frozen)
    own.run("asyncflow providers install")  # It writes the same wheels, whose hashes are frozen.
    fresh = Environment(tmp_path / "fresh", has_pip=True, has_asyncflow=False)
    fresh.run("pip install -r requirements.txt")
    assert fresh.run("pip freeze") == frozen
    assert (fresh.bin / "airflow").exists()
    assert not list(tmp_path.glob("fresh/lib/*/site-packages/airflow/__init__.py"))

    own.run("asyncflow providers install --airflow-version 3")
    assert own.run("airflow version") == "3.3.2\n"
    assert "SQLAlchemy==2." in own.run("pip freeze")


@pytest.mark.parametrize("has_pip", [True, False], ids=["pip", "uv"])
def test_it_uses_pips_index_and_takes_the_newest_release_that_fits(has_pip, tmp_path):
    own = Environment(tmp_path / "own", has_pip=has_pip)
    own.run("asyncflow providers install --airflow-version 2")
    name = "apache-airflow-providers-house"
    for each in (
        (name, "1.0", "apache-airflow>=2.11"),
        (name, "2.0", "apache-airflow>=3"),
        ("apache-airflow", "3.1.0"),
    ):
        link = (
            f"<a href='{(path := wheel(tmp_path / 'index' / each[0], *each)).name}'>{path.name}</a>"
        )
        with (path.parent / "index.html").open("a") as page:
            page.write(link)
    settings = write(
        tmp_path / "pip.conf", f"[global]\nindex-url = {(tmp_path / 'index').as_uri()}"
    )
    index = {"PIP_CONFIG_FILE": str(settings), "PIP_INDEX_URL": ""}
    own.run("asyncflow providers install house==2.0", code=2, **index)
    assert "for Airflow 2, as before" in own.run("asyncflow providers install house", **index)
    assert own.run("airflow version") == "2.11.2\n"
    assert list(tmp_path.glob("own/lib/*/site-packages/*_house-1.0.dist-info"))


def test_another_airflow_command_is_never_overwritten(tmp_path):
    own = Environment(tmp_path / "own", has_pip=True)
    theirs = write(own.bin / "airflow", "theirs")
    assert "would be overwritten" in own.run("asyncflow providers install", code=2)
    own.run(f"pip install {wheel(tmp_path, 'apache-airflow', '2.10.5')}")
    assert "for Airflow 2, which is installed" in own.run("asyncflow providers install")
    assert "2.10.5" in own.run("asyncflow providers install --airflow-version 3", code=2)
    assert theirs.read_text() == "theirs"
    assert "apache-airflow==2.10.5" in own.run("pip list --format freeze")
