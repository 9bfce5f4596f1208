"""A virtual environment for each peer, made once and again when its pins change."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.peers import CHECKOUT

PYDANTIC = "pydantic==2.14.4"
REQUIREMENTS = {
    "asyncflow": ["--editable", ".[postgres]", PYDANTIC],
    "floor": [PYDANTIC],
    "airflow": [
        "apache-airflow==3.3.2",
        "apache-airflow-providers-standard==1.22.1",
        "asyncpg==0.32.0",
        "psycopg2-binary==2.9.13",
    ],
    "dagster": ["dagster==1.13.35", PYDANTIC],
    "dask": ["dask==2026.11.0", PYDANTIC],
    "dbos": ["dbos==3.9.0", PYDANTIC],
    "hamilton": ["apache-hamilton==1.90.0", PYDANTIC],
    "langgraph": ["langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0", PYDANTIC],
    "prefect": ["prefect==3.9.9", PYDANTIC],
    "chart": ["matplotlib==3.11.2"],
}


def python_of(name: str, home: Path) -> Path:
    folder, requirements = home / name, REQUIREMENTS[name]
    python, receipt = folder / "bin" / "python", folder / "installed.txt"
    wanted = "\n".join([sys.version, *requirements])
    if "--editable" in requirements:  # Any checkout may use it: PYTHONPATH decides whose code runs.
        wanted += "\n" + (CHECKOUT / "pyproject.toml").read_text("utf-8")
    if python.exists() and receipt.exists() and receipt.read_text("utf-8") == wanted:
        return python
    print(f"Installing {name}", file=sys.stderr)
    if uv := shutil.which("uv"):
        create = [uv, "venv", "--quiet", "--clear", "--python", sys.executable, folder]
        install = [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", python]
    else:
        create = [sys.executable, "-m", "venv", "--clear", folder]
        install = [python, "-m", "pip", "install", "--quiet"]
    subprocess.run(create, check=True)
    subprocess.run([*install, *requirements], cwd=CHECKOUT, check=True)
    receipt.write_text(wanted, "utf-8")
    return python
