"""Building a virtual environment, with uv or with venv and pip, and keeping it for later tries."""

from __future__ import annotations

import asyncio
import fcntl
import hashlib
import json
import shutil
import site
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

from asyncflow.core.errors import AsyncflowError
from asyncflow.operators.isolated.commands import run_logged
from asyncflow.runtime.calls import to_thread
from asyncflow.runtime.environment import environment
from asyncflow.runtime.log import task_logger
from asyncflow.runtime.process import how_it_ended

_LOCK_WAIT = 0.1
_OWN_VERSION = "{}.{}".format(*sys.version_info)


class Environment(NamedTuple):
    requirements: list[str]
    python_version: str | None
    """A version, or an interpreter's name or path."""
    system_site_packages: bool
    install_options: list[str]
    index_urls: list[str] | None
    """With an empty list, no index is used."""

    async def build(self, place: Path, scratch: Path) -> Path:
        """Returns its interpreter."""
        uv, python = shutil.which("uv"), place / "bin" / "python"
        shared = ["--system-site-packages"] if self.system_site_packages else []
        base = self._base_python(uv is not None)
        if uv:
            create = [uv, "venv", "--no-project", "--allow-existing", "--python", base]
        else:  # Installing pip takes seconds.
            create = [base, "-m", "venv", *([] if self.requirements else ["--without-pip"])]
        await _step("Creating the virtual environment", [*create, *shared, place])
        if self.system_site_packages and base == sys.executable:
            await to_thread(partial(_share_own_packages, place))
        if self.requirements:
            # An index's URL may hold a password, which a command line would show to every user.
            listed = scratch / "requirements.txt"
            text = "\n".join([*self._index_lines(), *self.requirements, ""])
            await to_thread(partial(listed.write_text, text, "utf-8"))
            install: list[str | Path] = (
                [uv, "pip", "install", "--python", python]
                if uv
                else [python, "-m", "pip", "install", "--disable-pip-version-check", "--no-input"]
            )
            await _step(
                "Installing the requirements", [*install, *self.install_options, "-r", listed]
            )
        return python

    async def build_once(self, cache: Path, cache_key: str, scratch: Path) -> Path:
        """Like `build`, but cached for all tries and processes that ask for the same."""
        described = json.dumps([self, cache_key, sys.prefix, _OWN_VERSION])
        place = cache.absolute() / f"venv-{hashlib.sha256(described.encode()).hexdigest()[:16]}"
        complete = place / "complete"
        await to_thread(partial(cache.mkdir, parents=True, exist_ok=True))
        with await to_thread(lambda: place.with_suffix(".lock").open("w")) as lock:
            while not complete.exists():
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:  # A blocking wait would hold a thread.
                    await asyncio.sleep(_LOCK_WAIT)
            if complete.exists():
                task_logger.info("Using the virtual environment %s.", place)
            else:
                await to_thread(partial(shutil.rmtree, place, ignore_errors=True))
                await self.build(place, scratch)
                await to_thread(complete.touch)
        return place / "bin" / "python"

    def _base_python(self, has_uv: bool) -> str:
        version = self.python_version
        if not version or "{}.{}.{}.".format(*sys.version_info).startswith(f"{version}."):
            return sys.executable
        if has_uv:
            return version
        if found := shutil.which(f"python{version}") or shutil.which(version):
            return found
        raise AsyncflowError(f"There is no python{version} on PATH. Install it, or install uv.")

    def _index_lines(self) -> list[str]:
        if not self.index_urls:
            return [] if self.index_urls is None else ["--no-index"]
        first, *others = self.index_urls
        return [f"--index-url {first}", *(f"--extra-index-url {url}" for url in others)]


def _share_own_packages(place: Path) -> None:
    """`--system-site-packages` reaches the base Python's, and not those of the engine's venv."""
    lines = (f"import site; site.addsitedir({each!a})\n" for each in site.getsitepackages())
    packages = place / "lib" / f"python{_OWN_VERSION}" / "site-packages"
    (packages / "asyncflow-host.pth").write_text("".join(lines))


async def _step(what: str, arguments: list[str | Path]) -> None:
    task_logger.info("%s.", what)
    code, output = await run_logged(arguments, environment())
    if code:
        said = output.partition("\nhint: ")[0]  # uv's advice comes after the cause.
        last = " ".join(" ".join(said.strip().splitlines()[-3:]).split())
        raise AsyncflowError(f"{what} {how_it_ended(code)}: {last}")


def is_venv_installed() -> bool:
    """Files written for Airflow 2 ask before they define such a task. `venv` comes with Python."""
    return True
