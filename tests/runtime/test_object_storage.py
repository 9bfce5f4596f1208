"""Paths on fsspec."""

import copy
import os
from importlib import import_module
from uuid import uuid4

import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

from asyncflow import AirflowException, ObjectStoragePath, task
from tests.support import python, run_once, write


@pytest.fixture(params=["file", "memory"])
def base(request, tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", '{"extra": {"colour": "blue"}}')
    place = tmp_path if request.param == "file" else uuid4()
    return ObjectStoragePath(f"{request.param}://lake@{place}")


def test_parts_need_no_connection_or_driver():
    path = ObjectStoragePath("s3://lake@bucket/a") / "b@c.csv"
    assert (path.conn_id, path.bucket, path.key) == ("lake", "bucket", "a/b@c.csv")
    assert str(path.with_suffix(".txt")) == "s3://lake@bucket/a/b@c.txt"
    assert path == ObjectStoragePath("s3://bucket/a/b@c.csv", conn_id="lake") == copy.deepcopy(path)
    assert path != ObjectStoragePath("s3://bucket/a/b@c.csv")


@pytest.mark.parametrize("scheme", ["file", "memory"])
def test_files_and_folders(base, scheme, tmp_path_factory):
    (base / "in").mkdir(parents=True, exist_ok=True)
    with (file := base / "in" / "a.txt").open("w") as stream:
        stream.write("hello")
    assert list((base / "in").iterdir()) == list(base.glob("in/*.txt")) == [file]
    assert (file.size(), file.stat().st_size, file.read_block(1, 2)) == (5, 5, b"el")
    assert file.stat()["size"] == 5
    other = ObjectStoragePath(f"{scheme}://{tmp_path_factory.mktemp('other')}")
    (base / "in").copy(other / "out", recursive=True)
    file.move(other / "b.txt")
    assert (other / "out/a.txt").read_text() == (other / "b.txt").read_text() == "hello"
    assert not file.exists()


def test_derived_paths_keep_the_connection(base):
    file = base.joinpath("in", "a.txt")
    file.parent.mkdir(parents=True)
    file.write_bytes(b"a")
    moved = file.rename(file.with_name("b.txt"))
    derived = [moved, file.parents[0], *base.rglob("*.txt")]
    assert derived == [base / "in/b.txt", base / "in", base / "in/b.txt"]
    assert {each.conn_id for each in derived} == {"lake"}
    assert (moved.stem, moved.read_bytes(), file.exists()) == ("b", b"a", False)
    assert sorted([moved, file]) == [file, moved]
    moved.unlink()
    assert list(file.parent.iterdir()) == []


def test_options_follow_the_connection(monkeypatch):
    path = ObjectStoragePath("memory://changing@bucket/key")
    with pytest.raises(AirflowException, match="`changing` does not exist"):
        path.exists()
    for colour in ("red", "green"):
        monkeypatch.setenv("AIRFLOW_CONN_CHANGING", f"memory://?colour={colour}")
        assert path.fs.storage_options == {"colour": colour}


def test_attach_sets_the_file_system(tmp_path):
    from airflow.sdk.io import attach

    attach(
        "s3", conn_id="attached", fs=DirFileSystem(str(tmp_path), LocalFileSystem(auto_mkdir=True))
    )
    (ObjectStoragePath("s3://attached@bucket") / "key").write_text("here")
    assert (tmp_path / "bucket/key").read_text() == "here"


def test_a_provider_makes_the_file_system(tmp_path, monkeypatch):
    write(tmp_path / "lake-1.dist-info/METADATA", "Name: lake\nVersion: 1")
    write(
        tmp_path / "lake-1.dist-info/entry_points.txt", "[apache_airflow_provider]\ni = lake:info"
    )
    write(
        tmp_path / "lake.py",
        """
        import fsspec
        schemes = ["gs"]
        info = lambda: {"filesystems": ["lake"]}
        get_fs = lambda conn_id, options: fsspec.filesystem("memory", made_for=conn_id)
        """,
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    done = python(
        "import asyncflow as a; print(a.ObjectStoragePath('gs://c@b').fs.storage_options)"
    )
    assert done.stdout == "{'made_for': 'c'}\n", done.stderr


@pytest.mark.parametrize("home", ["asyncflow", "airflow", "airflow.sdk"])
@pytest.mark.parametrize("is_stored", [False, True])
async def test_a_path_passes_between_tasks(base, home, is_stored, tmp_path):
    @task
    def put(folder):
        (path := folder / "a.txt").write_text("hello")
        return path

    @task
    def get(path):
        return path.read_text()

    with import_module(home).DAG("paths") as dag:
        get(put(base))
    store = tmp_path / "state.db" if is_stored else None
    run = await run_once(dag, store=store)
    assert (run.result("put"), run.result("get")) == (base / "a.txt", "hello")
    if is_stored and home == "asyncflow":
        script = f"""
            import asyncio, asyncflow
            async def main():
                async with asyncflow.Engine(store="{store}") as engine:
                    print((await engine.get_run("paths", "{run.run_id}")).result("put"))
            asyncio.run(main())
            """
        assert python(script).stdout == f"{base / 'a.txt'}\n"
