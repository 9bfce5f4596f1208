"""A virtual environment for each peer, made once and again when its pins change."""

import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.peers import CHECKOUT

REQUIREMENTS = {
    "asyncflow": ["--editable", str(CHECKOUT)],
    "floor": [],
    "airflow": [
        "apache-airflow==3.3.2",
        "apache-airflow-providers-standard==1.22.1",
        "asyncpg==0.32.0",
        "psycopg2-binary==2.9.13",
    ],
    "dagster": ["dagster==1.13.35"],
    "dask": ["dask==2026.11.0"],
    "dbos": ["dbos==3.9.0"],
    "hamilton": ["apache-hamilton==1.90.0"],
    "langgraph": ["langgraph==1.3.6", "langgraph-checkpoint-sqlite==3.2.0"],
    "prefect": ["prefect==3.9.9"],
    "chart": ["matplotlib==3.11.2"],
}


def python_of(name: str, home: Path) -> Path:
    folder, requirements = home / name, REQUIREMENTS[name]
    python, receipt = folder / "bin" / "python", folder / "installed.txt"
    wanted = "\n".join([sys.version, *requirements])
    if str(CHECKOUT) in requirements:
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
    if requirements:
        subprocess.run([*install, *requirements], check=True)
    receipt.write_text(wanted, "utf-8")
    return python
