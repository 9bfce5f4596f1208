import json
import os
import signal
import threading
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg
import pytest

from tests.examples.conftest import TOKEN
from tests.support import wait_until

APP = "examples.orders:app"
TEA = {"item": "tea", "quantity": 2}
PAYMENT = {"amount": "8.50"}


class Backend(ThreadingHTTPServer):
    """An order's id says what goes wrong: `no-ship` is refused there, and `slow-ship` hangs."""

    request_queue_size = 1000

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Call)
        self.calls = defaultdict(list)
        self.unblocked = threading.Event()

    def shutdown(self):
        self.unblocked.set()
        super().shutdown()

    def effects(self, order_id):
        """Calls that share an idempotency key count once."""
        return sorted(step for step, _ in set(self.calls[order_id]))


class Call(BaseHTTPRequestHandler):
    def do_POST(self):
        step = self.path[1:]
        order_id = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["order"]
        self.server.calls[order_id].append((step, self.headers["Idempotency-Key"]))
        if order_id.startswith(f"slow-{step}"):
            self.server.unblocked.wait()
        with suppress(ConnectionError):
            self.send_response(409 if order_id == f"no-{step}" else 200)
            self.end_headers()
            self.wfile.write(b'"parcel-1"' if step == "ship" else b"true")

    def log_message(self, *arguments):
        pass


def progress(client, order_id, after=0):
    """Ends when the order does."""
    text = client.get(f"/orders/{order_id}/progress", headers={"Last-Event-ID": str(after)}).text
    return [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]


def place(client, order_id):
    return client.put(f"/orders/{order_id}", json=TEA).status_code


def pay(client, order_id):
    return client.post(f"/orders/{order_id}/payment", json=PAYMENT).status_code


def test_an_order_is_shipped_or_undone(service, client, backend):
    with service(APP, workers=1):
        for order_id in ["good", "good", "no-reserve", "no-ship"]:
            assert place(client, order_id) == 202
        with client.stream("GET", "/orders/good/progress") as live:
            assert any("up_for_reschedule" in line for line in live.iter_lines())
        assert [pay(client, each) for each in ["good", "good", "no-ship"]] == [204] * 3

        events = progress(client, "good")
        assert {"tracking": "parcel-1"} in events
        assert progress(client, "good", after=3) == events[3:]
        assert backend.effects("good") == ["reserve", "screen", "ship"]
        assert {"step": "decline", "state": "failed"} in progress(client, "no-reserve")
        assert backend.effects("no-reserve") == ["reserve", "screen", "undo"]
        assert {"step": "ship", "state": "failed"} in progress(client, "no-ship")
        assert backend.effects("no-ship") == ["reserve", "screen", "ship", "undo"]

        assert (pay(client, "no-reserve"), pay(client, "unknown")) == (410, 404)
        assert client.put("/orders/good", json=TEA | {"quantity": 3}).status_code == 409
        assert client.get("/flows/api/dags").status_code == 401
        page = client.get("/flows/", headers={"Authorization": f"Bearer {TOKEN}"})
        assert (page.status_code, "order" in page.text) == (200, True)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_a_restart_loses_no_order(ending, service, client, backend):
    kinds = ["slow-reserve", "slow-ship", "unpaid"]
    order_ids = [f"{kind}-{number}" for kind in kinds for number in range(5)]
    with service(APP, workers=2) as process:
        assert {place(client, each) for each in order_ids} == {202}
        assert {pay(client, each) for each in order_ids[:10]} == {204}
        wait_until(lambda: sum(len(backend.calls[each]) for each in order_ids) == 5 * (2 + 3 + 2))
        os.killpg(process.pid, ending)
        process.wait()

    backend.unblocked.set()
    with service(APP, workers=2):
        assert {pay(client, each) for each in order_ids[10:]} == {204}
        for order_id in order_ids:
            assert {"step": "ship", "state": "success"} in progress(client, order_id)
            assert backend.effects(order_id) == ["reserve", "screen", "ship"]
            assert len(backend.calls[order_id]) == 3 + order_id.startswith("slow")


def test_a_web_process_takes_orders_while_the_workers_are_deployed_anew(
    service, client, backend, database, monkeypatch
):
    def buy(order_id, **changes):
        return client.put(f"/orders/{order_id}", json=TEA | {"customer": "c-17"} | changes)

    def states():
        return client.get("/customers/c-17/orders").json()

    monkeypatch.setenv("DATABASE_URL", database)
    with service("examples.shop:app"):
        assert [buy("old").status_code for _ in range(2)] == [202, 202]
        with psycopg.connect(database) as db:
            db.execute("ALTER TABLE purchases ADD CHECK (id != 'undone')")
        assert (buy("undone").status_code, pay(client, "undone")) == (500, 404)
        with service("examples.order_flow", "1") as worker:
            wait_until(lambda: len(backend.calls["old"]) == 2)
            worker.terminate()
            assert worker.wait() == 0
        buy("new")
        assert (pay(client, "new"), states()) == (204, {"new": "queued", "old": "running"})
        with service("examples.order_flow", "1", "2"):
            assert pay(client, "old") == 204
            wait_until(lambda: set(states().values()) == {"success"})
    assert backend.effects("old") == ["reserve", "screen", "ship"]
    assert backend.effects("new") == ["notify", "reserve", "screen", "ship"]
