import subprocess
import sys
import textwrap

import pytest


@pytest.fixture
def store(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture
def spawn(tmp_path):
    """Starts a Python script or a command, whose stdin and stdout are pipes."""
    started = []

    def start(script, *arguments):
        words = (
            [sys.executable, "-c", textwrap.dedent(script)] if isinstance(script, str) else script
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([*words, *map(str, arguments)], cwd=tmp_path, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
