"""Nested groups, and labels on edges. Draw it with `asyncflow graph dags/groups.py -f mermaid`."""

from asyncflow import DAG, EmptyOperator, Label, TaskGroup, task, task_group


@task
def fetch(city: str) -> list[float]:
    return [len(city) + hour / 2 for hour in range(4)]


@task
def mean(readings: list[float]) -> float:
    return sum(readings) / len(readings)


@task_group
def station(city: str):
    """Read one weather station."""
    return mean(fetch(city))


@task
def warmest(means: dict[str, float]) -> str:
    return max(means, key=means.get)


with DAG("groups") as dag:
    with TaskGroup("collect", tooltip="One group for each city") as collect:
        means = {city: station.override(group_id=city)(city) for city in ("seoul", "gwangju")}

    EmptyOperator(task_id="start") >> Label("every city") >> collect
    warmest(means) >> Label("when ranked") >> EmptyOperator(task_id="publish")
