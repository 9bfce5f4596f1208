"""A scratch PostgreSQL on loopback, with default settings, so with fsync."""

import os
import pwd
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers.processes import LOOPBACK, free_port


def binaries() -> Path:
    folders = []
    if pg_config := shutil.which("pg_config"):
        asked = subprocess.run([pg_config, "--bindir"], capture_output=True, text=True)
        folders.append(Path(asked.stdout.strip()))
    if initdb := shutil.which("initdb"):
        folders.append(Path(initdb).resolve().parent)
    folders += sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    for folder in folders:
        if (folder / "initdb").exists():
            return folder
    raise FileNotFoundError("PostgreSQL's server is missing (on Debian: apt install postgresql)")


def version() -> str | None:
    try:
        return subprocess.check_output([binaries() / "postgres", "--version"], text=True).strip()
    except FileNotFoundError:
        return None


@contextmanager
def scratch_server(parent: Path) -> Iterator[str]:
    """Yields the URL of an empty database."""
    programs, port, password = binaries(), free_port(), secrets.token_hex()
    owner = {}
    if os.geteuid() == 0:  # It refuses to run as root, and another user may not reach `parent`.
        nobody = pwd.getpwnam("nobody")
        owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        parent = Path("/var/tmp")
    with tempfile.TemporaryDirectory(dir=parent, prefix="postgres-") as folder:

        def run(program: str, *arguments: str) -> None:
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL, **owner)

        password_file = Path(folder, "password")
        password_file.write_text(password)
        if owner:
            for path in folder, password_file:
                os.chown(path, owner["user"], owner["group"])
        run("initdb", "-U", "bench", "-E", "UTF8", "-A", "scram-sha-256", "--pwfile=password")
        try:
            run("pg_ctl", "-w", "-l", "log", "-o", f"-h {LOOPBACK} -p {port} -k ''", "start")
            yield f"postgresql://bench:{password}@{LOOPBACK}:{port}/postgres"
        finally:
            if Path(folder, "data", "postmaster.pid").exists():
                run("pg_ctl", "-w", "-m", "immediate", "stop")
