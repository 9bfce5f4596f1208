"""Who is measured, in which class, and at which sizes."""

from typing import NamedTuple

from benchmarks.peers.workloads import WIDTH, Case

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
    real_note: str = ""
    """How the real task gets its order and its timeout."""
    needs_postgres: bool = False

    @property
    def is_peer(self) -> bool:
        return self.name not in (OURS, FLOOR)


def sizes(chain: int, fan: int, many: int) -> tuple[Case, ...]:
    return Case("chain", chain), Case("fan", fan), Case("many", many)


def stencil(steps: int) -> Case:
    return Case("metg", WIDTH * steps)


SERVICE = Case("service", 200)
MEMORY_CASES = (*sizes(1000, 10_000, 200), stencil(25), Case("real", 1000))
# LangGraph's hop grows with the graph, so the durable class has a short chain as well.
DURABLE_CASES = (Case("chain", 100), *sizes(1000, 1000, 200), stencil(10), Case("real", 100))
POSTGRES_CASES = Case("chain", 100), Case("fan", 1000), stencil(10), Case("real", 100), SERVICE
QUICK_SIZES = {"chain": 5, "fan": 5, "many": 2, "metg": WIDTH * 2, "real": 5, "service": 2}
IN_TURN = "A blocking call, so many runs go in turn."
BY_REFERENCE = "Shared by reference."
NO_TIMEOUT = f"{BY_REFERENCE} No timeout: it has none for a task."
OURS_COPIED = "Copied, so that no task sees another's changes. `execution_timeout`."
OURS_STORED = f"Serialised for the store. {OURS_COPIED}"
DBOS_STORED = f"Pickled for the database. {BY_REFERENCE} The step's `timeout_seconds`."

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
    "The DAG file of Airflow's chain, unchanged, in a `DagFolder` with a store. Default settings: "
    "a new process for each task.",
)
AIRFLOW_FILE_LOCAL = AIRFLOW_FILE._replace(
    label="asyncflow, Airflow's file in threads",
    config="airflow-local",
    note='The same with `executor="local"`.',
)
OURS_IN_MEMORY = Contender(
    "asyncflow", OURS, "memory", MEMORY, MEMORY_CASES, "Default settings.", OURS_COPIED
)
OURS_ON_SQLITE = Contender(
    "asyncflow, with a store",
    OURS,
    "store",
    DURABLE,
    (*DURABLE_CASES, SERVICE),
    "Default settings, on SQLite.",
    OURS_STORED,
)
OURS_ON_POSTGRES = Contender(
    "asyncflow, PostgreSQL",
    OURS,
    "postgres",
    DURABLE,
    POSTGRES_CASES,
    "Default settings.",
    OURS_STORED,
    needs_postgres=True,
)
CONTENDERS = [
    OURS_IN_MEMORY,
    Contender(
        "Bare asyncio",
        FLOOR,
        "memory",
        MEMORY,
        MEMORY_CASES,
        "The floor, not a peer: an asyncio task for each node, and no features.",
        "Copied through pickle. `asyncio.timeout`.",
    ),
    Contender(
        "Dask, get_sync",
        "dask",
        "sync",
        MEMORY,
        MEMORY_CASES,
        f"One task at a time. {IN_TURN}",
        NO_TIMEOUT,
    ),
    Contender(
        "Dask, threaded",
        "dask",
        "threaded",
        MEMORY,
        MEMORY_CASES,
        f"2 threads. {IN_TURN}",
        NO_TIMEOUT,
    ),
    Contender(
        "Hamilton",
        "hamilton",
        "async",
        MEMORY,
        MEMORY_CASES,
        "`AsyncDriver`.",
        f"{BY_REFERENCE} `asyncio.timeout` in the body.",
    ),
    Contender(
        "LangGraph",
        "langgraph",
        "memory",
        MEMORY,
        MEMORY_CASES,
        "No checkpointer.",
        f"{BY_REFERENCE} The node's `timeout`.",
    ),
    Contender(
        "Dagster",
        "dagster",
        "ephemeral",
        MEMORY,
        (*sizes(1000, 1000, 200), stencil(10), Case("real", 100)),
        f"`execute_in_process` on an ephemeral instance, one op at a time. {IN_TURN}",
        NO_TIMEOUT,
    ),
    OURS_ON_SQLITE,
    Contender(
        "Bare asyncio, with SQLite",
        FLOOR,
        "sqlite",
        DURABLE,
        DURABLE_CASES,
        "The floor with a commit after each task, on the loop; WAL, `synchronous = FULL`.",
        "Copied through pickle, and the pickle is stored. `asyncio.timeout`.",
    ),
    Contender(
        "LangGraph, SQLite",
        "langgraph",
        "sqlite",
        DURABLE,
        DURABLE_CASES,
        '`AsyncSqliteSaver` with `durability="sync"`.',
        f"Serialised for the checkpoint. {BY_REFERENCE} The node's `timeout`.",
    ),
    Contender(
        "DBOS, SQLite as shipped",
        "dbos",
        "shipped",
        DURABLE,
        (*DURABLE_CASES, SERVICE),
        "Async steps.",
        DBOS_STORED,
    ),
    Contender(
        "DBOS, SQLite WAL",
        "dbos",
        "wal",
        DURABLE,
        (*DURABLE_CASES, SERVICE),
        "Async steps; WAL, `synchronous = FULL`.",
        DBOS_STORED,
    ),
    OURS_ON_POSTGRES,
    Contender(
        "DBOS, PostgreSQL",
        "dbos",
        "postgres",
        DURABLE,
        POSTGRES_CASES,
        "Async steps. Its ratios are to asyncflow on PostgreSQL.",
        DBOS_STORED,
        needs_postgres=True,
    ),
    Contender(
        "Prefect, records late",
        "prefect",
        "server",
        DURABLE,
        (*sizes(100, 100, 25), Case("real", 100)),  # No METG: each point waits for its records.
        "Its server, on PostgreSQL. Task states reach it late: the figures leave that out.",
        f"Not stored, as by default. {BY_REFERENCE} The task's `timeout_seconds`.",
        needs_postgres=True,
    ),
    AIRFLOW,
    AIRFLOW_FILE,
    AIRFLOW_FILE_LOCAL,
]


def ours_beside(contender: Contender) -> Contender:
    """The asyncflow that its ratios are to."""
    if contender.config == OURS_ON_POSTGRES.config:
        return OURS_ON_POSTGRES
    return OURS_IN_MEMORY if contender.durability == MEMORY else OURS_ON_SQLITE


def select(names: list[str], quick: bool) -> list[Contender]:
    """Those of these names, with asyncflow at every size of those that it is set beside."""
    chosen = [contender for contender in CONTENDERS if contender.name in names]

    def cases(contender: Contender) -> tuple[Case, ...]:
        group = [contender, *(other for other in chosen if ours_beside(other) == contender)]
        wanted = {case for member in group for case in member.cases}
        if quick:
            wanted = {Case(case.workload, QUICK_SIZES[case.workload]) for case in wanted}
        return tuple(sorted(wanted))  # So the service, which fills the store, comes last.

    return [contender._replace(cases=cases(contender)) for contender in chosen]
