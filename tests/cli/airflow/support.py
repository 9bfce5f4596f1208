import os
import shlex
import sys

from tests import warm


def airflow(line, home, stdin="", **env):
    """In that folder, which is its AIRFLOW_HOME."""
    done = warm.run(
        [sys.executable, "-m", "asyncflow.cli.airflow", *shlex.split(line)],
        input=stdin,
        cwd=home,
        env=os.environ | {"AIRFLOW_HOME": str(home)} | env,
        timeout=100,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done
