"""Putting the script to a server, and keeping the facts of its replies."""

import json
import re
import time

import httpx

from tests.conformance.api.script import steps

# What tells one thing from another, or is what a request is about.
TELLING = {"dag_id", "dag_run_id", "run_id", "task_id", "map_index", "key", "value", "state"}
TELLING |= {"is_paused", "try_number"}
# Sentences, and what depends on the machine or the moment. Only their types are kept.
PASSING = {"detail", "title", "type", "fileloc", "file_token", "id", "hostname", "unixname", "pid"}
PASSING |= {"duration", "last_parse_duration", "timetable_description", "git_version"}
PASSING |= {"access_token", "continuation_token", "dag_versions", "dag_version", "next_cursor"}
NOW = re.compile(r"20(?!24|90)\d\d-\d\d-\d\dT[\d:.]+(Z|\+00:00)")
PRINTED = "reading the orders"


def facts(data, whole):
    if isinstance(data, list):
        return [facts(each, whole) for each in data]
    if not isinstance(data, dict):
        return f"<time>{now[1]}" if (now := NOW.fullmatch(str(data))) else data
    names = data if whole or not TELLING & data.keys() else TELLING & data.keys()
    return {name: fact(name, data[name], whole) for name in sorted(names)}


def fact(name, value, whole):
    if name == "content":  # Of a log.
        return f"<{type(value).__name__}>", PRINTED in str(value)
    if name in PASSING and value is not None:
        return f"<{type(value).__name__}>"
    return value if name in ("conf", "value") else facts(value, whole)


def summary(step, reply):
    kind = reply.headers.get("content-type", "").partition(";")[0]
    if reply.status_code == 204:
        return [204]
    if "/wait" in step.line:
        return [reply.status_code, kind, json.loads(reply.text.splitlines()[-1])]
    if kind not in ("application/json", "application/problem+json"):
        return [reply.status_code, kind, PRINTED in reply.text]
    data = facts(reply.json(), step.whole)
    for name, found in data.items():
        if isinstance(found, list) and not (
            "order_by" in f"{step}" or name in ("dags", "dag_runs")
        ):
            data[name] = sorted(found, key=lambda each: json.dumps(each))  # In no promised order.
    return json.loads(json.dumps([reply.status_code, data]))


def play(url, version, user, password):
    """Yields what each step asked, and the facts of the reply. It blocks."""
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        passwords = {"right": password, "wrong": "wrong"}
        if version == 2:
            for name, given in [*passwords.items(), ("no", None)]:
                body = {"username": user} | ({"password": given} if given else {})
                reply = client.post("/auth/token", json=body)
                passwords[name] = reply.json().get("access_token", "wrong")
                yield f"a token for {name} password", [reply.status_code, facts(reply.json(), True)]
        for step in steps(version):
            method, path = step.line.split()
            options = {"json": step.body, "headers": {"accept": step.accept}}
            if step.password and version == 1:
                options["auth"] = user, passwords[step.password]
            elif step.password:
                options["headers"]["authorization"] = f"Bearer {passwords[step.password]}"
            deadline = time.monotonic() + 300
            while True:
                reply = client.request(method, f"/api/v{version}{path}", **options)
                if not step.awaits or reply.json()["state"] == step.awaits:
                    break
                assert time.monotonic() < deadline, step
                time.sleep(0.05)  # Polling is all that this API offers.
            yield name_of(step), summary(step, reply)


def name_of(step):
    words = [step.line, "" if step.body is None else json.dumps(step.body).replace('"', "'")]
    words += [step.accept] * (step.accept != "application/json")
    words += [f"with {step.password or 'no'} password"] * (step.password != "right")
    return " ".join(filter(None, words))
