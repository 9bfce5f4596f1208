"""Airflow's helpers for running a program, whose output goes to the task's log."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from asyncflow.compat.standins.hooks import BaseHook
from asyncflow.operators.isolated import exchange
from asyncflow.operators.isolated.environments import Environment
from asyncflow.runtime.calls import block_on
from asyncflow.runtime.log import task_logger


def _start(command: Sequence[str], **options: Any) -> subprocess.Popen[str]:
    return subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="backslashreplace",
        **options,
    )


def _last_line(process: subprocess.Popen[str]) -> str:
    """Waits for its end."""
    line = ""
    with process:
        for line in process.stdout or ():
            task_logger.info("%s", line.rstrip())
    return line.rstrip()


def execute_in_subprocess(
    cmd: Sequence[str], cwd: str | None = None, env: Mapping[str, str] | None = None
) -> None:
    _last_line(process := _start(cmd, cwd=cwd, env=env))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, cmd)


class SubprocessResult(NamedTuple):
    exit_code: int
    output: str


class SubprocessHook(BaseHook):
    sub_process: subprocess.Popen[str] | None = None

    def run_command(
        self,
        command: Sequence[str],
        env: Mapping[str, str] | None = None,
        output_encoding: str = "utf-8",
        cwd: str | None = None,
    ) -> SubprocessResult:
        """Without `cwd` it runs in a temporary folder. The result has the output's last line."""
        with TemporaryDirectory() if cwd is None else nullcontext(cwd) as folder:
            self.sub_process = process = _start(
                command, cwd=folder, env=env, encoding=output_encoding, start_new_session=True
            )
            line = _last_line(process)
        return SubprocessResult(process.returncode, line)

    def send_sigterm(self) -> None:
        if self.sub_process and self.sub_process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self.sub_process.pid, signal.SIGTERM)


def prepare_virtualenv(
    venv_directory: str,
    python_bin: str | None,
    system_site_packages: bool,
    requirements: Sequence[str] | None = None,
    requirements_file_path: str | None = None,
    pip_install_options: Sequence[str] | None = None,
    index_urls: Sequence[str] | None = None,
) -> str:
    """Returns its interpreter. One that is there already is kept, and gets the requirements."""
    if requirements is not None and requirements_file_path is not None:
        raise ValueError("Give `requirements` or `requirements_file_path`, not both.")
    wanted = Environment(
        [f"-r {os.path.abspath(requirements_file_path)}"]
        if requirements_file_path
        else list(requirements or ()),
        python_bin,
        system_site_packages,
        list(pip_install_options or ()),
        None if index_urls is None else list(index_urls),
    )
    with TemporaryDirectory() as scratch:
        return str(block_on(wanted.build(Path(venv_directory), Path(scratch))))


class _Serializer:
    """It is imported on first use, as only the one that a task names need be installed."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self.__name__), name)


SERIALIZERS = {name: _Serializer(name) for name in exchange.SERIALIZERS}
