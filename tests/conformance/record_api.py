"""Record what real Airflow's REST API replies to `api/script.py`. README.md says how to run it."""

import argparse
import json
import os
import secrets
import shutil
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx

from tests.conformance.api.playing import play
from tests.conformance.record import AIRFLOW, MAJOR, airflow, configure, database

FOLDER = Path(__file__).with_name("api")
SERVICES = "scheduler", "triggerer"
USER, PASSWORD = "ann", secrets.token_hex(8)


def prepare(home: Path) -> None:
    (home / "dags").mkdir()
    shutil.copy(FOLDER / "dags.py", home / "dags")
    (home / "passwords.json").write_text(json.dumps({USER: PASSWORD}))
    settings = {
        "API__AUTH_BACKENDS": "airflow.api.auth.backend.basic_auth",
        "API__ENABLE_XCOM_DESERIALIZE_SUPPORT": "True",
        "CORE__PARALLELISM": "2",
        "CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USER}:admin",
        "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
    }
    os.environ.update({f"AIRFLOW__{key}": value for key, value in settings.items()})
    commands = ["db migrate", "dags reserialize"]
    if MAJOR == 2:
        commands += [f"users create -r Admin -u {USER} -p {PASSWORD} -f A -l B -e ann@localhost"]
    for words in map(str.split, commands):
        with airflow(home, *words) as process:
            if process.wait():
                sys.exit((home / f"{words[0]}.log").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", required=True, help="postgresql://USER@HOST:PORT")
    parser.add_argument("--port", type=int, default=18100)
    args = parser.parse_args()
    url, version = f"http://127.0.0.1:{args.port}", MAJOR - 1
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="record-")))
        configure(home, stack.enter_context(database(args.postgres.rstrip("/"))), args.port)
        prepare(home)
        command = ("webserver", "--hostname") if MAJOR == 2 else ("api-server", "--host")
        options = "127.0.0.1", "--port", str(args.port), "--workers", "1"
        server = stack.enter_context(airflow(home, *command, *options))
        for service in SERVICES:
            stack.enter_context(airflow(home, service, "--skip-serve-logs"))
        while server.poll() is None:
            with suppress(httpx.TransportError):
                health = "/health" if MAJOR == 2 else "/api/v2/monitor/health"
                parts = httpx.get(url + health, trust_env=False).json()
                if all(parts[name]["status"] == "healthy" for name in SERVICES):
                    break
            time.sleep(1)
        lines = [json.dumps([name, *reply]) for name, reply in play(url, version, USER, PASSWORD)]
    replies = ",\n".join(lines)
    text = f'{{"airflow": "{AIRFLOW}", "replies": [\n{replies}\n]}}\n'
    (FOLDER / f"v{version}.json").write_text(text, "utf-8")


if __name__ == "__main__":
    main()
