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
from subprocess import DEVNULL
from typing import Any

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


def pooler() -> str | None:
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class Server:
    def __init__(self, folder: Path, user: dict[str, Any]) -> None:
        self._folder, self._user = folder, user
        self.port, password = free_port(), secrets.token_hex()
        self.url = f"postgresql://bench:{password}@{LOOPBACK}:{self.port}/postgres"
        (password_file := folder / "password").write_text(password)
        for path in (folder, password_file) if user else ():
            os.chown(path, user["user"], user["group"])
        self._run("initdb", "-U", "bench", "-E", "UTF8", "-A", "md5", "--pwfile=password")

    def _run(self, program: str, *arguments: str) -> None:
        command = [binaries() / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, check=True, stdout=DEVNULL, **self._user)

    def start(self) -> None:
        self._run("pg_ctl", "-w", "-l", "log", "-o", f"-h {LOOPBACK} -p {self.port} -k ''", "start")

    def take_standby(self) -> None:
        """A copy of it as it is now, which hears of nothing later."""
        command = [
            binaries() / "pg_basebackup",
            "-c",
            "fast",
            "-N",
            "-d",
            self.url,
            "-D",
            "standby",
        ]
        subprocess.run(command, cwd=self._folder, check=True, **self._user)

    def fail_over(self) -> None:
        """Crash, and have the standby take its address."""
        self.stop()
        shutil.rmtree(self._folder / "data")
        (self._folder / "standby").rename(self._folder / "data")
        (self._folder / "data" / "standby.signal").touch(0o644)
        self.start()
        self._run("pg_ctl", "-w", "promote")

    @contextmanager
    def pooled(self, mode: str) -> Iterator[str]:
        """The URL of a PgBouncer in front of it."""
        port, password = free_port(), (self._folder / "password").read_text()
        (self._folder / "users").write_text(f'"bench" "{password}"\n')
        (self._folder / "pooler.ini").write_text(
            f"[databases]\n* = host={LOOPBACK} port={self.port}\n[pgbouncer]\n"
            f"listen_addr = {LOOPBACK}\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = md5\nauth_file = users\npool_mode = {mode}\n"
        )
        words, options = [pooler() or "", "pooler.ini"], {"stderr": subprocess.PIPE, **self._user}
        with subprocess.Popen(words, cwd=self._folder, text=True, **options) as process:
            try:
                assert any("process up" in line for line in process.stderr or ())
                yield self.url.replace(f":{self.port}/", f":{port}/")
            finally:
                process.kill()

    def stop(self) -> None:
        """As in a crash: it recovers from its log at the next start."""
        if (self._folder / "data" / "postmaster.pid").exists():
            self._run("pg_ctl", "-w", "-m", "immediate", "stop")


@contextmanager
def scratch_server(parent: Path) -> Iterator[Server]:
    user = {}
    if os.geteuid() == 0:  # It refuses to run as root, and another user may not reach `parent`.
        nobody = pwd.getpwnam("nobody")
        user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        parent = Path("/var/tmp")
    with tempfile.TemporaryDirectory(dir=parent, prefix="postgres-") as folder:
        server = Server(Path(folder), user)
        try:
            server.start()
            yield server
        finally:
            server.stop()
