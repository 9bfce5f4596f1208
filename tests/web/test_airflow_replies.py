"""Our replies to the requests of tests/conformance/api are those recorded from real Airflow.

Each way in which they are not is listed here, and in docs/airflow-api.md.
"""

import asyncio
import json

import pytest

from asyncflow import load_dags
from benchmarks.hosting import TOKEN
from tests.conformance.api.playing import play
from tests.support import ROOT

FOLDER = ROOT / "tests/conformance/api"
NOT_KEPT = {"default_view", "last_parsed_time", "bundle_name", "relative_fileloc", "dag_version"}
NOT_KEPT |= {"last_scheduling_decision", "triggered_by", "triggering_user_name", "pid"}
NOT_KEPT |= {"queued_when", "scheduled_when"}
# By a part of the request: Airflow's status and ours.
OTHER_STATUSES = {
    1: {
        "/dags with ": (403, 401),
        "'a b'": (500, 400),
        "dagRuns?state=nope": (200, 400),
        "taskInstances?state=nope": (500, 400),
        "logs/5": (200, 404),
        "update_mask=value": (400, 200),
    },
    2: {
        "/dags with wrong": (403, 401),
        "'only_running': true": (200, 422),
        "'task_ids': ['extract'], 'order_by'": (400, 200),
    },
}


def differences(theirs, ours, field=""):
    if isinstance(theirs, dict) and isinstance(ours, dict) and theirs.keys() == ours.keys():
        for name in theirs:
            yield from differences(theirs[name], ours[name], name)
    elif isinstance(theirs, list) and isinstance(ours, list) and len(theirs) == len(ours):
        for pair in zip(theirs, ours, strict=True):
            yield from differences(*pair, field)
    elif json.dumps(theirs) != json.dumps(ours):
        yield field, theirs, ours


def is_known(request, reply, field, theirs, ours):
    if field in NOT_KEPT:
        return ours is None
    if field.startswith("next_dagrun"):
        return ours is None and reply["is_paused"]
    if field in ("start_date", "end_date", "duration"):
        return ours is None and reply.get("try_number") == 0
    if field == "value" and "/variables" in request:
        return ours == "***"
    if field == "value":  # Airflow 3 has had its keys sorted by PostgreSQL.
        return "stringify=true" in request and sorted(theirs) == sorted(ours)
    if field == "rendered_fields":
        return ours.keys() == {name for name, value in theirs.items() if value}
    if request.startswith("POST") and "/dags/~" not in request and "'dry_run': false" in request:
        return field in ("state", "try_number")  # What was cleared may have begun again.
    if request.startswith("POST") and request.split()[1].endswith("/dagRuns") and field == "state":
        return theirs == "queued"  # And so may a new run.
    return (field, theirs, ours) in [
        ("detail", None, "<str>"),
        ("detail", "<dict>", "<str>"),
        ("detail", "<str>", "<list>") if "no password" in request else None,
        ("is_encrypted", False, True),  # Airflow was given no key.
        ("", "", "application/x-ndjson"),  # It names no content type.
    ]


@pytest.mark.parametrize("version", [1, 2])
async def test_replies_are_airflows(serve, version):
    dags = await asyncio.to_thread(load_dags, FOLDER / "dags.py", airflow_version=version + 1)
    site = await serve(*dags.values())
    for name in ("orders", "flaky"):  # Airflow was set not to pause new DAGs.
        await site.api.patch(f"/api/dags/{name}", json={"is_paused": False})
    replies = await asyncio.to_thread(list, play(site.url, version, "ann", TOKEN))
    recorded = json.loads((FOLDER / f"v{version}.json").read_text())["replies"]
    assert [each[0] for each in recorded] == [each[0] for each in replies], "record them anew"
    statuses, unknown = {}, []
    for (request, *theirs), (_, ours) in zip(recorded, replies, strict=True):
        if "/variables" in request and not site.store:
            continue  # They have descriptions, which need a store.
        if theirs[0] != ours[0]:
            part = next((part for part in OTHER_STATUSES[version] if part in request), request)
            statuses[part] = theirs[0], ours[0]
        else:
            for *_, reply in (theirs, ours) if "'dry_run': false" in request else ():
                # They were sorted by their states too, which may have moved on.
                reply.get("task_instances", []).sort(key=lambda each: each["task_id"])
            found = differences(theirs, ours)
            unknown += [(request, *d) for d in found if not is_known(request, ours[-1], *d)]
    assert unknown == []
    expected = OTHER_STATUSES[version].items()
    assert statuses == {part: pair for part, pair in expected if site.store or "mask" not in part}
