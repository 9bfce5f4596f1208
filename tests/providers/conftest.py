"""Real servers on loopback, for Airflow's real provider packages to talk to."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import asyncflow.compat

os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "NO_GCE_CHECK": "true",
    "DO_NOT_TRACK": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "false",
    "AIRFLOW__DAG_FACTORY__ENABLE_TELEMETRY": "false",
}
asyncflow.compat.install()


def pytest_collection_modifyitems(items):
    for item in items:  # What the providers and their libraries warn of is not ours to mend.
        item.add_marker(pytest.mark.filterwarnings("ignore"))


@pytest.fixture(scope="session")
def postgres(postgres_server):
    return postgres_server.url


@pytest.fixture
def site():
    """A path that begins with /flaky fails the first time. `requests` has each path and body."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length") or 0)).decode()
            is_first = all(path != self.path for path, _ in server.requests)
            server.requests.append((self.path, body))
            fails = self.path.startswith("/broken") or (self.path.startswith("/flaky") and is_first)
            reply = b"ok" if "hook" in self.path else json.dumps({"path": self.path}).encode()
            self.send_response(404 if fails else 200)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

        do_GET = do_POST = answer

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def s3():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    extra = {
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "region_name": "us-east-1",
    }
    yield {"conn_type": "aws", "login": "dummy", "password": "dummy", "extra": extra}
    server.stop()
