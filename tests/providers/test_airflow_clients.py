"""Airflow's official clients, each from an environment of its own, against `asyncflow serve`."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import COMMAND, ROOT


@pytest.mark.parametrize("major", [2, 3])
def test_a_program_that_uses_the_client(major, tmp_path, spawn, monkeypatch):
    monkeypatch.setenv("ASYNCFLOW_TOKEN", "open-sesame")
    shutil.copy(ROOT / "tests/conformance/api/dags.py", tmp_path)
    options = "--host", "127.0.0.1", "--port", 0, "--airflow-version", major
    server = spawn(["sh", "-c", 'exec "$@" 2>&1', "sh", *COMMAND, "serve", "dags.py"], *options)
    said = next(line for line in server.stdout if "Sign in at" in line)
    python = ROOT / f".providers/airflow-client-{major}/bin/python"
    program = Path(__file__).with_name("airflow_clients") / f"use_{major}.py"
    line = [python, program, re.search(r"http://[\d.:]+", said)[0], "open-sesame"]
    result = subprocess.run(line, capture_output=True, text=True, timeout=90)
    server.terminate()
    server.communicate(timeout=20)
    assert result.stdout == "done\n", result.stderr
