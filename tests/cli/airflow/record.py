"""Records steps.txt from real Airflow. Run it with that Airflow's Python:

.airflow2/bin/python tests/cli/airflow/record.py [SCRIPT...]
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from steps import HERE, facts, make_home, scripts

BIN, MAJOR = Path(sys.executable).parent, version("apache-airflow")[0]


def airflow(line, home):
    settings = {
        "PATH": f"{BIN}{os.pathsep}{os.defpath}",
        "HOME": str(home),
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__FERNET_KEY": "",  # 2.11 cannot encrypt with a recent `cryptography`.
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__LOGGING__LOGGING_LEVEL": "CRITICAL",
        "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "False",
        "SCARF_ANALYTICS": "false",
        "PYTHONWARNINGS": "ignore",
    }
    words = [BIN / "airflow", *shlex.split(line)]
    return subprocess.run(words, cwd=home, env=settings, capture_output=True, text=True, input="")


def record(name, lines, empty, home):
    make_home(home, name)
    shutil.copy(empty / "airflow.db", home)
    if name not in ("variables", "connections", "pools"):
        airflow("dags reserialize", home).check_returncode()  # What a scheduler would have done.
    for line in lines:
        done = airflow(line, home)
        print(f"$ {line}\n{done.stdout[-600:]}{done.stderr[-300:]}", flush=True)
        yield {"line": line} | facts(line, done.returncode, done.stdout, home)


with tempfile.TemporaryDirectory() as folder:
    airflow("db migrate", Path(folder)).check_returncode()
    for name, lines in scripts(MAJOR).items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            rows = map(json.dumps, record(name, lines, Path(folder), Path(folder, name)))
            (HERE / "expected" / f"{name}{MAJOR}.jsonl").write_text("\n".join(rows) + "\n")
