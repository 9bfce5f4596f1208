"""Run conformance cases on asyncflow and compare the results with real Airflow's."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

TIMEOUT = 30
JOBS = 2

Document = dict[str, Any]
Start = Callable[..., subprocess.Popen[bytes]]


def show(value: object) -> str:
    """Canonical JSON, in which 1, 1.0 and true all differ and key order does not matter."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def xcoms(task: Document) -> Document:
    """The XComs that count; Airflow 3 stores its UI's buttons under ``_link_`` keys."""
    values = {key: value for key, value in task["xcom"].items() if not key.startswith("_link_")}
    if isinstance(choice := values.get("skipmixin_key"), dict):
        values["skipmixin_key"] = {name: sorted(ids, key=show) for name, ids in choice.items()}
    return values


def tries_match(want: Document, got: Document) -> bool:
    """Compare try numbers only where the recording shows that user code ran."""
    never_started = want["try_number"] == 0
    maybe_empty = want["try_number"] == 1 and want["state"] == "success" and not want["xcom"]
    if never_started or (maybe_empty and got["try_number"] == 0):
        return True
    return bool(want["try_number"] == got["try_number"])


def differences(expected: Document, actual: Document) -> Iterator[str]:
    if expected["state"] != actual["state"]:
        yield f"run state: expected {expected['state']}, got {actual['state']}"
    wanted = {(task["task_id"], task["map_index"]): task for task in expected["tasks"]}
    found = {(task["task_id"], task["map_index"]): task for task in actual["tasks"]}
    if len(found) != len(actual["tasks"]):
        yield "a task instance is listed twice"
    for task_id, index in sorted(wanted.keys() | found.keys()):
        name = task_id if index == -1 else f"{task_id}[{index}]"
        want, got = wanted.get((task_id, index)), found.get((task_id, index))
        if want is None or got is None:
            yield f"{name}: {'unexpected' if want is None else 'missing'} task instance"
            continue
        if want["state"] != got["state"]:
            yield f"{name} state: expected {want['state']}, got {got['state']}"
        if not tries_match(want, got):
            yield f"{name} try_number: expected {want['try_number']}, got {got['try_number']}"
        both = xcoms(want), xcoms(got)
        for key in sorted(both[0].keys() | both[1].keys()):
            left, right = (show(side[key]) if key in side else "no such key" for side in both)
            if left != right:
                yield f"{name} xcom {key}:\n        expected {left}\n        got      {right}"


def run(command: list[str], start: Start) -> tuple[int | None, str, str]:
    """Return exit code (None on timeout), stdout and stderr of a run in fresh folders."""
    with tempfile.TemporaryDirectory(prefix="conformance-") as scratch:
        home, tmp, out, err = (Path(scratch, name) for name in ("home", "tmp", "out", "err"))
        home.mkdir()
        tmp.mkdir()
        with out.open("wb") as stdout, err.open("wb") as stderr:
            process = start(
                command,
                env={**os.environ, "ASYNCFLOW_HOME": str(home), "TMPDIR": str(tmp)},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        try:
            code = process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            code = None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        return code, out.read_text("utf-8", "replace"), err.read_text("utf-8", "replace")


def check(case: Path, program: list[str], start: Start = subprocess.Popen) -> list[str]:
    """Return everything that is wrong with one case."""
    recording = case.parent.parent / "expected" / f"{case.stem}.json"
    if not recording.exists():
        return [f"expected/{recording.name} has not been recorded"]
    expected = json.loads(recording.read_text("utf-8"))
    command = [*program, "run", str(case), case.stem, "--logical-date", expected["logical_date"]]
    if expected["conf"]:
        command += ["--conf", json.dumps(expected["conf"])]
    code, stdout, stderr = run([*command, "--json"], start)
    tail = [f"stderr| {line}" for line in stderr.splitlines()[-10:]]
    if code is None:
        return [f"no result within {TIMEOUT} s", *tail]
    try:
        actual = json.loads(stdout)
        problems = list(differences(expected, actual))
        if actual["dag_id"] != case.stem or not actual["run_id"]:
            problems.append(f"wrong run: {actual['dag_id']!r}, {actual['run_id']!r}")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        return [f"exit code {code}, and stdout is not one result document: {error!r}", *tail]
    if code != (0 if actual["state"] == "success" else 1):
        problems.append(f"exit code {code} for a run in state {actual['state']}")
    return problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefixes", nargs="*", metavar="PREFIX", help="of the cases to run")
    parser.add_argument("--dir", type=Path, default=Path(__file__).parent, help="holds cases/")
    parser.add_argument("--cmd", default="asyncflow", help="the command under test")
    args = parser.parse_intermixed_args()
    program = shlex.split(args.cmd)
    prefixes = tuple(args.prefixes) or ("",)
    cases = [
        c for c in sorted(args.dir.resolve().glob("cases/*.py")) if c.stem.startswith(prefixes)
    ]
    if not cases:
        print("no case matches")
    if not program or not shutil.which(program[0]):
        print(f"command not found: {args.cmd}\n0 passed, {len(cases)} failed")
        return 1

    failed = 0
    with ThreadPoolExecutor(JOBS) as pool:
        for case, problems in zip(
            cases, pool.map(lambda case: check(case, program), cases), strict=True
        ):
            failed += bool(problems)
            heading = f"{'FAIL' if problems else 'ok  '} {case.stem}"
            print(heading, *problems, sep="\n    ", flush=True)
    print(f"{len(cases) - failed} passed, {failed} failed")
    return 0 if cases and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
