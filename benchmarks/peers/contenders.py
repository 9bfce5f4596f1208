"""Who is measured, in which class, and at which sizes."""

from typing import NamedTuple

from benchmarks.peers.workloads import Case

MEMORY, DURABLE = "in memory", "durable, with fsync"
OURS, FLOOR = "asyncflow", "floor"


class Contender(NamedTuple):
    label: str
    name: str
    """Of its environment and its adapter."""
    config: str
    durability: str
    cases: tuple[Case, ...] = ()
    note: str = ""
    needs_postgres: bool = False

    @property
    def is_peer(self) -> bool:
        return self.name not in (OURS, FLOOR)


def sizes(chain: int, fan: int, many: int) -> tuple[Case, ...]:
    return Case("chain", chain), Case("fan", fan), Case("many", many)


MEMORY_CASES = sizes(1000, 10_000, 200)
# LangGraph's hop grows with the graph, so the durable class has a short chain as well.
DURABLE_CASES = (Case("chain", 100), *sizes(1000, 1000, 200))
QUICK_CASES = sizes(5, 5, 2)
IN_TURN = "A blocking call, so many runs go in turn."

AIRFLOW = Contender(
    "Airflow, tuned",
    "airflow",
    "tuned",
    DURABLE,
    sizes(20, 100, 25),
    "Scheduler, API server, LocalExecutor and PostgreSQL; idle sleep 0.01 s, parallelism 32, "
    "no caps for a DAG, no XCom. Its tasks are plain `def` functions.",
    needs_postgres=True,
)
AIRFLOW_FILE = Contender(
    "asyncflow, Airflow's file",
    OURS,
    "airflow-file",
    DURABLE,
    AIRFLOW.cases[:1],
    "The DAG file of Airflow's chain, unchanged, through `load_dags`, with a store.",
)
OURS_BY_CLASS = {
    MEMORY: Contender("asyncflow", OURS, "memory", MEMORY, MEMORY_CASES, "Default settings."),
    DURABLE: Contender(
        "asyncflow, with a store", OURS, "store", DURABLE, DURABLE_CASES, "Default settings."
    ),
}
CONTENDERS = [
    OURS_BY_CLASS[MEMORY],
    Contender(
        "Bare asyncio",
        FLOOR,
        "memory",
        MEMORY,
        MEMORY_CASES,
        "The floor, not a peer: an asyncio task for each node, and no features.",
    ),
    Contender(
        "Dask, get_sync", "dask", "sync", MEMORY, MEMORY_CASES, f"One task at a time. {IN_TURN}"
    ),
    Contender("Dask, threaded", "dask", "threaded", MEMORY, MEMORY_CASES, f"2 threads. {IN_TURN}"),
    Contender("Hamilton", "hamilton", "async", MEMORY, MEMORY_CASES, "`AsyncDriver`."),
    Contender("LangGraph", "langgraph", "memory", MEMORY, MEMORY_CASES, "No checkpointer."),
    Contender(
        "Dagster",
        "dagster",
        "ephemeral",
        MEMORY,
        sizes(1000, 1000, 200),
        f"`execute_in_process` on an ephemeral instance, one op at a time. {IN_TURN}",
    ),
    OURS_BY_CLASS[DURABLE],
    Contender(
        "Bare asyncio, with SQLite",
        FLOOR,
        "sqlite",
        DURABLE,
        DURABLE_CASES,
        "The floor with a commit after each task, on the loop; WAL, `synchronous = FULL`.",
    ),
    Contender(
        "LangGraph, SQLite",
        "langgraph",
        "sqlite",
        DURABLE,
        DURABLE_CASES,
        '`AsyncSqliteSaver` with `durability="sync"`.',
    ),
    Contender("DBOS, SQLite as shipped", "dbos", "shipped", DURABLE, DURABLE_CASES, "Async steps."),
    Contender(
        "DBOS, SQLite WAL",
        "dbos",
        "wal",
        DURABLE,
        DURABLE_CASES,
        "Async steps; WAL, `synchronous = FULL`.",
    ),
    Contender(
        "Prefect, records late",
        "prefect",
        "server",
        DURABLE,
        sizes(100, 100, 25),
        "Its server, on PostgreSQL. Task states reach it late: the figures leave that out.",
        needs_postgres=True,
    ),
    AIRFLOW,
    AIRFLOW_FILE,
]


def select(names: list[str], quick: bool) -> list[Contender]:
    """Those of these names, with asyncflow at every size that another of its class has."""
    chosen = [contender for contender in CONTENDERS if contender.name in names]

    def cases(contender: Contender) -> tuple[Case, ...]:
        if quick:
            return QUICK_CASES[: len(contender.cases)]
        if contender not in OURS_BY_CLASS.values():
            return contender.cases
        classmates = [other for other in chosen if other.durability == contender.durability]
        return tuple(sorted({case for other in classmates for case in other.cases}))

    return [contender._replace(cases=cases(contender)) for contender in chosen]
