import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support import ROOT

TOKEN = "a-token-for-the-tests"


@pytest.fixture
def backend(request):
    """The test module's own mock."""
    with request.module.Backend() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


@pytest.fixture
def listener():
    """It outlives the service, so requests wait for the next one and the port stays ours."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


@pytest.fixture
def client(listener):
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    with httpx.Client(
        base_url=url, timeout=60, trust_env=False, headers={"Connection": "close"}
    ) as client:
        yield client


@pytest.fixture
def service(backend, listener, tmp_path):
    @contextmanager
    def start(app, *arguments, workers=1):
        """An ASGI application, or a module with its arguments."""
        words = [sys.executable, "-m", app, *arguments]
        if ":" in app:
            words[2:] = "uvicorn", app, "--log-level=warning", f"--workers={workers}"
            words.append(f"--fd={listener.fileno()}")
        env = os.environ | {
            "PYTHONPATH": str(ROOT),
            "BACKEND_URL": f"http://127.0.0.1:{backend.server_port}",
            "ASYNCFLOW_TOKEN": TOKEN,
            "no_proxy": "*",
        }
        with subprocess.Popen(
            words, cwd=tmp_path, env=env, pass_fds=[listener.fileno()], process_group=0
        ) as process:
            try:
                yield process
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    return start
