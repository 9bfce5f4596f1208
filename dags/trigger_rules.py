"""Three mirrors race. Each rule below them is decided the moment that it can be."""

import asyncio

from asyncflow import DAG, task


@task
async def download(seconds: float, works: bool = True) -> str:
    await asyncio.sleep(seconds)
    if not works:
        raise ConnectionError("the mirror is down")
    return "release.tar.gz"


@task
def say(text: str) -> None:
    print(text)


with DAG("trigger_rules", "Start as soon as one mirror has answered") as dag:
    mirrors = [
        download.override(task_id="near")(0.4),
        download.override(task_id="broken")(0.8, works=False),
        download.override(task_id="far")(2),
    ]
    unpack = say.override(task_id="unpack", trigger_rule="one_success")("Unpacking.")
    warn = say.override(task_id="warn", trigger_rule="one_failed")("A mirror is down.")
    give_up = say.override(task_id="give_up", trigger_rule="all_failed")("All mirrors are down.")
    report = say.override(task_id="report", trigger_rule="all_done")("All have answered.")

    for reaction in (unpack, warn, give_up, report):
        mirrors >> reaction
