import json
import os
import random
import signal
import threading
from collections import Counter, defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support import wait_until

APP = "examples.agent:app"
TOOLS = [{"name": "search", "argument": "orders"}, {"name": "refund", "argument": "order 17"}]
ANSWERS = {0: "Let me look into that.", 1: "I found: done with orders, done with order 17"}


class Backend(ThreadingHTTPServer):
    """A model that asks for two tools, and then reports what they said."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Call)
        self.requests = Counter()
        self.stalls_at = None
        """A token that it does not send, or a tool's argument, until the connection is closed."""
        self.stalled, self.hung_up = threading.Event(), threading.Event()


class Call(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests[body if isinstance(body, str) else len(body)] += 1
        with suppress(ConnectionError):
            self.send_response(200)
            self.end_headers()
            if self.path != "/chat":
                self.write(body, f"done with {body}")
                return
            text = ANSWERS[0] if len(body) == 1 else f"I found: {', '.join(body[2:])}"
            for word in text.split():
                self.write(word, json.dumps({"token": f"{word} "}) + "\n")
            for tool in TOOLS if len(body) == 1 else ():
                self.write("", json.dumps(tool) + "\n")

    def write(self, name, text):
        if name == self.server.stalls_at:
            self.server.stalled.set()
            with suppress(ConnectionError):
                self.rfile.read()
            self.server.hung_up.set()
            raise ConnectionError
        self.wfile.write(text.encode())

    def log_message(self, *arguments):
        pass


class Chat:
    """A client that reconnects, and approves what it is asked to."""

    def __init__(self, client, backend):
        self._client, self._backend = client, backend
        self.numbers, self.events, self.answers = [0], [], defaultdict(str)
        self.requests_at_success = {}

    def follow(self, until=lambda event: False):
        self._client.put("/chats/c", json={"text": "Refund me."}).raise_for_status()
        self._approve()
        headers = {"Last-Event-ID": str(self.numbers[-1])}
        with self._client.stream("GET", "/chats/c/events", headers=headers) as response:
            for name, _, value in (line.partition(": ") for line in response.iter_lines()):
                if name == "id":
                    self.numbers.append(int(value))
                elif name == "data":
                    self._take(event := json.loads(value))
                    if until(event):
                        return

    def _take(self, event):
        self.events.append(event)
        if "discard" in event:
            self.answers[event["answer"]] = ""
        elif "token" in event:
            self.answers[event["answer"]] += event["token"]
        elif "approve" in event:
            self._approve()
        elif event["state"] == "success" and (request := REQUESTS.get(tuple(event["step"]))):
            self.requests_at_success[request] = self._backend.requests[request]

    def _approve(self):
        if any("approve" in event for event in self.events):
            self._client.put("/chats/c/decisions/1", json={"approved": True})

    def check(self):
        assert self.events[-1] == {"step": [None, -1], "state": "success"}
        assert self.numbers == list(range(len(self.numbers)))
        assert {number: text.strip() for number, text in self.answers.items()} == ANSWERS
        assert self.requests_at_success == self._backend.requests


REQUESTS = {
    ("ask_model", 0): 1,
    ("ask_model", 1): 4,
    ("use_tool", 0): "orders",
    ("use_tool", 1): "order 17",
}


@pytest.mark.parametrize("seed", range(2))
def test_kills_repeat_no_finished_call_and_no_event(seed, service, client, backend):
    chance, chat = random.Random(seed), Chat(client, backend)
    for _ in range(5):
        last = len(chat.events) + chance.randint(1, 8)
        with service(APP) as process:
            chat.follow(until=lambda event: len(chat.events) == last)  # noqa: B023
            os.killpg(process.pid, signal.SIGKILL)
    with service(APP):
        chat.follow()
    chat.check()


def test_an_answer_that_is_cut_off_is_discarded(service, client, backend):
    chat, backend.stalls_at = Chat(client, backend), "with"
    with service(APP):
        chat.follow(until=lambda event: event.get("token") == "done ")
    backend.stalls_at = None
    with service(APP):
        chat.follow()
    chat.check()
    assert [each for each in chat.events if "discard" in each] == [{"answer": 1, "discard": True}]
    assert sum("approve" in each for each in chat.events) == 1


def test_a_cancel_stops_everything(service, client, backend):
    backend.stalls_at = "orders"
    with service(APP):
        client.put("/chats/c", json={"text": "Refund me."})
        wait_until(backend.stalled.is_set)
        assert client.delete("/chats/c").status_code == 204
        wait_until(backend.hung_up.is_set)
        assert client.put("/chats/c/decisions/1", json={"approved": True}).status_code == 410
        (chat := Chat(client, backend)).follow()
    ends = {tuple(each["step"]): each["state"] for each in chat.events if "step" in each}
    assert set(ends.values()) == {"success", "failed"} and ends[None, -1] == "failed"
    assert backend.requests == {1: 1, "orders": 1}
