"""Retries with backoff, an alert if they run out, and a clean-up. Try --conf '{"outages": 9}'."""

from datetime import timedelta

from asyncflow import DAG, task


def note_retry(context):
    print(f"Try {context['ti'].try_number} failed: {context['exception']}")


@task(
    retries=3,
    retry_delay=timedelta(seconds=0.1),
    retry_exponential_backoff=2,
    execution_timeout=timedelta(seconds=10),
    on_retry_callback=note_retry,
)
def extract(ti, params) -> int:
    if ti.try_number <= params["outages"]:
        raise ConnectionError("the warehouse is busy")
    return 42


@task
def load(rows: int) -> None:
    print(f"Loaded {rows} rows.")


@task(trigger_rule="one_failed")
def alert() -> None:
    print("The nightly load has failed.")


@task(trigger_rule="all_done")
def clean_up() -> None:
    print("Removed the scratch files.")


with DAG("retries", params={"outages": 2}) as dag:
    rows = extract()
    # Only the leaves decide a run's state. `load` stays one, so the clean-up hides no failure.
    load(rows)
    rows >> [alert(), clean_up()]
