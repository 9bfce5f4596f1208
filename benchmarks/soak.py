"""Whether a daemon stays flat under a mixed load: python -m benchmarks.soak [MINUTES] [--rate N]

The time is cut into six periods, of which two are the warm-up. It fails if a median of the last
period is over that of the third by more than `ALLOWED`, if a run ends otherwise than it should, or
if the daemon logs a traceback or does not stop cleanly. It needs Linux.
"""

import argparse
import asyncio
import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from statistics import median
from time import monotonic

import httpx

from benchmarks.peers.processes import LOOPBACK, free_port, process_tree

PERIODS, WARM_UP = 6, 2
ALLOWED = {"Memory, MB": 2, "Threads": 3, "Descriptors": 3, "Processes": 1}
WEIGHTS = {
    "order": 35,
    "waits": 15,
    "fails": 10,
    "hangs": 10,
    "crashes": 1,
    "browse": 25,
    "edit": 4,
}
FAILING = {"fails", "hangs", "crashes"}
PAGES = ["", "/grid", "/timeline", "/tasks", "/source", "/trigger", "/panel"]


class Load:
    """Each of `WEIGHTS` is a method, which plays one user's visit."""

    def __init__(self, api: httpx.AsyncClient, folder: Path) -> None:
        self.api, self.folder = api, folder
        self.problems: Counter[str] = Counter()

    async def offer(self, rate: float, seconds: float) -> None:
        start, random = monotonic(), Random(0)
        async with asyncio.TaskGroup() as group:
            for number in range(int(rate * seconds)):
                await asyncio.sleep(start + number / rate - monotonic())
                [kind] = random.choices(list(WEIGHTS), list(WEIGHTS.values()))
                group.create_task(self.visit(kind, f"r{number}", Random(number)))

    async def visit(self, kind: str, name: str, random: Random) -> None:
        try:
            await getattr(self, kind)(name, random)
        except (httpx.HTTPError, TimeoutError, RuntimeError) as error:
            self.problems[f"{kind}: {error!r}".replace(name, "RUN")] += 1

    async def post(self, path: str, **body: object) -> None:
        (await self.api.post(path, json=body)).raise_for_status()

    async def start(self, dag_id: str, name: str, **body: object) -> str:
        await self.post(f"/api/dags/{dag_id}/runs", run_id=name, **body)
        return f"/api/dags/{dag_id}/runs/{name}"

    async def expect(self, run: str, state: str) -> None:
        found = (await self.api.get(run, params={"wait": 50})).raise_for_status().json()
        if found["state"] != state:
            raise RuntimeError(f"{found['state']}, not {state}: {found['reason']}")

    async def drop(self, path: str, **query: str) -> None:
        """Hangs up on a stream."""
        async with self.api.stream("GET", path, params=query) as answer:
            answer.raise_for_status()
            with suppress(TimeoutError):
                await asyncio.wait_for(answer.aread(), 0.3)

    async def order(self, name: str, random: Random) -> None:
        run = await self.start("order", name, input={"key": name, "size": random.randint(1, 8)})
        await self.expect(run, "success")
        if random.random() < 0.2:
            await self.post(f"{run}/clear", task_id="weigh", downstream=True)
            await self.expect(run, "success")

    async def waits(self, name: str, random: Random) -> None:
        run = await self.start("waits", name)
        await self.drop(f"{run}/events")
        await self.post(f"{run}/signals", name="go", value=name)
        await self.expect(run, "success")

    async def fails(self, name: str, random: Random) -> None:
        await self.expect(run := await self.start("fails", name), "failed")
        if random.random() < 0.3:
            await self.post(f"{run}/retry")
            await self.expect(run, "failed")

    async def hangs(self, name: str, random: Random) -> None:
        run = await self.start("hangs", name)
        try:
            await self.drop("/live/run", dag_id="hangs", run_id=name)
            await self.drop(f"{run}/tasks/command/log/events")
        finally:
            await self.post(f"{run}/cancel")
        await self.expect(run, "failed")

    async def crashes(self, name: str, random: Random) -> None:
        await self.expect(await self.start("crashes", name), "failed")

    async def browse(self, name: str, random: Random) -> None:
        dag_id, task = random.choice([("order", "weigh"), ("waits", "nap"), ("fails", "flaky")])
        page = f"/dags/{dag_id}{random.choice(PAGES)}?task={task}"
        for path in (random.choice(["/", "/settings", "/metrics"]), page):
            (await self.api.get(path)).raise_for_status()
        await self.drop(random.choice(["/api/events", "/live/changes"]), dag_id=dag_id)

    async def edit(self, name: str, random: Random) -> None:
        file = random.choice(sorted(self.folder.glob("*.py")))
        draft = self.folder.parent / "draft"  # So that no load sees half a file.
        draft.write_text(re.sub(r"EDITION = \d+", f"EDITION = {name[1:]}", file.read_text()))
        draft.replace(file)


def descendants(pid: int) -> list[int]:
    found = []
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, file.read_text().split()):
                found += [child, *descendants(child)]
    return found


def memory_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6


def sample(pid: int) -> dict[str, float]:
    family, workers = descendants(pid), [0.0]
    for child in family:
        with suppress(OSError):
            if b"asyncflow.worker" in Path(f"/proc/{child}/cmdline").read_bytes():
                workers.append(memory_mb(child))
    return {
        "Memory, MB": memory_mb(pid),
        "Threads": len(os.listdir(f"/proc/{pid}/task")),
        "Descriptors": len(os.listdir(f"/proc/{pid}/fd")),
        "Processes": len(family),
        "Largest worker, MB": max(workers),
    }


def cpu_seconds(pid: int) -> float:
    """With that of the children which have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


async def watch(pid: int, seconds: float) -> list[str]:
    """Prints each period's medians as it ends. Returns what has grown."""
    start, rows = monotonic(), []
    for period in range(1, PERIODS + 1):
        samples, used, end = [], cpu_seconds(pid), period * seconds / PERIODS
        while not samples or monotonic() < start + end:
            samples.append(sample(pid))
            await asyncio.sleep(0.37)  # Out of step with the load.
        row = {name: median(each[name] for each in samples) for name in samples[0]}
        rows.append(row | {"CPU, %": 100 * (cpu_seconds(pid) - used) * PERIODS / seconds})
        if period == 1:
            print(f"| Until minute | {' | '.join(rows[0])} |\n{'| --- ' * (len(rows[0]) + 1)}|")
        cells = " | ".join(f"{round(value, 1):g}" for value in rows[-1].values())
        print(f"| {end / 60:.3g}{' (warm-up)' * (period <= WARM_UP)} | {cells} |", flush=True)
    return [
        f"{name}: grew by {growth:.1f}, and {most} is allowed"
        for name, most in ALLOWED.items()
        if (growth := rows[-1][name] - rows[WARM_UP][name]) > most
    ]


def read_log(log: Path) -> list[str]:
    """Prints how runs ended, cleared ones each time. Any line but an event or a notice is bad."""
    outcomes: Counter[tuple[str, str]] = Counter()
    problems = []
    with log.open() as lines:
        for line in lines:
            if not line.startswith('{"dag_id"'):
                if not re.search("Serving|Sign in|Stopping", line):
                    problems.append(f"It logged: {line.rstrip()}")
            elif (event := json.loads(line))["event"] == "run":
                outcomes[event["dag_id"], event["state"]] += 1
    print("\n| DAG | Succeeded | Failed or cancelled |\n| --- | --- | --- |")
    for dag_id in sorted({*FAILING, "order", "waits", "child", "ticks", "follows"}):
        good, bad = outcomes[dag_id, "success"], outcomes[dag_id, "failed"]
        print(f"| {dag_id} | {good:,} | {bad:,} |")
        if (bool(good), bool(bad)) != (dag_id not in FAILING, dag_id in FAILING):
            problems.append(f"{dag_id}: {good} runs succeeded and {bad} failed")
    return problems


async def drive(pid: int, api: httpx.AsyncClient, load: Load, rate: float, seconds: float) -> list:
    async with api:
        async with asyncio.timeout(60):
            while True:
                with suppress(httpx.TransportError):
                    if (await api.get("/api/dags/order")).is_success:
                        break
                await asyncio.sleep(0.2)
        grown, _ = await asyncio.gather(watch(pid, seconds), load.offer(rate, seconds))
    return grown + [f"{count} times, {what}" for what, count in load.problems.items()]


def stop(daemon: subprocess.Popen) -> list[str]:
    family = descendants(daemon.pid)
    daemon.terminate()
    with suppress(subprocess.TimeoutExpired):
        daemon.wait(30)
    left = [pid for pid in family if Path(f"/proc/{pid}").exists()]
    if daemon.returncode != 0 or left:
        return [
            f"After SIGTERM its exit code was {daemon.returncode}, with {len(left)} processes left"
        ]
    return []


def soak(home: Path, rate: float, seconds: float) -> list[str]:
    folder = shutil.copytree(Path(__file__).with_name("soak_dags"), home / "dags")
    port, token, log = free_port(), secrets.token_urlsafe(24), home / "log"
    command = [sys.executable, "-m", "asyncflow", "serve", folder, "--unpause", "--processes", "2"]
    command += ["--store", home / "state.db", "--host", LOOPBACK, "--port", str(port)]
    env = {name: value for name, value in os.environ.items() if not name.startswith("ASYNCFLOW_")}
    env |= {"ASYNCFLOW_HOME": str(home), "ASYNCFLOW_TOKEN": token}
    api = httpx.AsyncClient(
        base_url=f"http://{LOOPBACK}:{port}",
        headers={"Authorization": f"Bearer {token}"},
        limits=httpx.Limits(max_keepalive_connections=0),  # Idle ones would count as descriptors.
        timeout=60,
        trust_env=False,
    )
    with log.open("w") as out, process_tree(command, env=env, stdout=out, stderr=out) as daemon:
        problems = asyncio.run(drive(daemon.pid, api, Load(api, folder), rate, seconds))
        problems += stop(daemon)
    return problems + read_log(log)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("minutes", nargs="?", type=float, default=30)
    parser.add_argument("--rate", type=float, default=3, help="visits a second")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no daemon is left behind.
    with tempfile.TemporaryDirectory() as home:
        problems = soak(Path(home), options.rate, options.minutes * 60)
    print("", *problems[:300] or ["It stayed flat, and stopped cleanly."], sep="\n")
    sys.exit(bool(problems))
