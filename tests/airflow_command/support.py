import os
import shlex
import subprocess
import sys


def airflow(line, home, stdin="", **env):
    """In that folder, which is its AIRFLOW_HOME."""
    done = subprocess.run(
        [sys.executable, "-m", "asyncflow.cli.airflow", *shlex.split(line)],
        capture_output=True,
        encoding="utf-8",
        input=stdin,
        cwd=home,
        env=os.environ | {"AIRFLOW_HOME": str(home)} | env,
        timeout=100,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done
