"""The patterns, and graphs from files."""

import json

import pytest

from asyncflow import AsyncflowError
from asyncflow.bench import PATTERNS, chain, checked_hops, fan, pattern, read_graph
from tests.support import write

PARENTS = {"join": ["left", "right"], "left": ["split"], "right": ["split"], "split": []}
RUNTIMES = {"join": 1, "left": 4, "right": 2, "split": 1}


def row(graph, step):
    """From each column of that step to the columns that it follows."""
    return {
        int(name.split("_")[1]): sorted(int(each.split("_")[1]) for each in above)
        for name, above in graph.upstreams.items()
        if name.startswith(f"t{step}_")
    }


@pytest.mark.parametrize(
    ("shape", "step", "expected"),
    [
        ("stencil", 1, {0: [0, 1], 1: [0, 1, 2], 2: [1, 2, 3], 3: [2, 3]}),
        ("fft", 2, {0: [0, 2], 1: [1, 3], 2: [0, 2], 3: [1, 3]}),
        ("fft", 3, {0: [0, 1], 1: [0, 1, 2], 2: [1, 2, 3], 3: [2, 3]}),
        ("tree", 1, {0: [0], 1: [0]}),
        ("tree", 4, {0: [0], 1: [0], 2: [1], 3: [1]}),
        ("sweep", 2, {0: [0], 1: [0, 1], 2: [1]}),
        ("sweep", 5, {2: [1, 2], 3: [2, 3]}),
        ("all-to-all", 1, {column: [0, 1, 2, 3] for column in range(4)}),
    ],
)
def test_a_step_of_a_pattern(shape, step, expected):
    assert row(pattern(shape, 4, 7), step) == expected


def test_the_random_pattern_is_near_and_repeats():
    graph = pattern("random", 200, 5)
    assert graph == pattern("random", 200, 5)
    assert row(graph, 1) == row(graph, 4) != row(graph, 2)
    assert all({n} <= set(above) <= {n - 1, n, n + 1} for n, above in row(graph, 1).items())
    assert 1.4 < graph.edges / (200 * 4) < 1.6


@pytest.mark.parametrize("shape", PATTERNS)
def test_a_pattern_of_one_column_is_a_chain(shape):
    assert list(pattern(shape, 1, 3).upstreams.values()) == [[], ["t0_0"], ["t1_0"]]


def test_parallelism_is_the_work_over_the_critical_path():
    graphs = chain(9), fan(10), pattern("stencil", 6, 3)
    assert [graph.parallelism for graph in graphs] == [1, 4, 6]


def old_format(tasks, runtime):
    listed = [
        {"name": name, "id": f"ID{n}", "parents": parents, runtime: RUNTIMES[name]}
        for n, (name, parents) in enumerate(PARENTS.items())
    ]
    return {tasks: listed}


OLD_FORMAT_BY_ID = {
    "tasks": [
        {"name": "same", "id": id, "parents": above, "runtimeInSeconds": RUNTIMES[id]}
        for id, above in PARENTS.items()
    ]
}
NEW_FORMAT = {
    "specification": {
        "tasks": [{"name": "same", "id": id, "parents": above} for id, above in PARENTS.items()]
    },
    "execution": {"tasks": [{"id": id, "runtimeInSeconds": s} for id, s in RUNTIMES.items()]},
}


def recorded(folder, workflow, encoding="utf-8"):
    path = folder / "flow.json"
    path.write_text(json.dumps({"workflow": workflow}), encoding)
    return path


@pytest.mark.parametrize(
    ("workflow", "encoding"),
    [
        (old_format("jobs", "runtime"), "utf-8"),
        (old_format("tasks", "runtime"), "utf-8-sig"),
        (old_format("tasks", "runtimeInSeconds"), "utf-16"),
        (OLD_FORMAT_BY_ID, "utf-8"),
        (NEW_FORMAT, "utf-8"),
    ],
)
def test_every_version_of_wfformat_gives_the_same_graph(workflow, encoding, tmp_path):
    graph = read_graph(recorded(tmp_path, workflow, encoding))
    assert graph.upstreams == PARENTS
    assert list(graph.upstreams)[::3] == ["split", "join"]
    assert graph.weights == {"split": 0.5, "left": 2, "right": 1, "join": 0.5}


def test_children_are_edges_too_and_runtimes_may_be_missing(tmp_path):
    tasks = [{"id": "a", "children": ["b"]}, {"id": "b"}]
    graph = read_graph(recorded(tmp_path, {"specification": {"tasks": tasks}}))
    assert (graph.upstreams, graph.weights) == ({"a": [], "b": ["a"]}, {"a": 1, "b": 1})


@pytest.mark.parametrize(
    ("tasks", "cause"),
    [
        ([], "lists no tasks"),
        ([{"name": "a"}, {}], "task number 2 has no `name`"),
        ([{"name": "a"}, {"name": "a"}], "several tasks have the name `a`"),
        ([{"name": "a"}, {"name": "b"}], "no hop to measure"),
        ([{"name": "a", "parents": ["b"]}], "`a` follows the unknown `b`"),
        ([{"name": "a", "children": ["b"]}], "unknown child `b`"),
        ([{"name": "a", "parents": ["b"], "children": ["b"]}, {"name": "b"}], "cycle through"),
        ([{"name": "a", "parents": "b"}], r"Expected `array`.*tasks\[0\].parents"),
        ([{"name": "a", "runtime": -1}], r"tasks\[0\].runtime"),
        ([{"name": "a", "runtime": float("nan")}], r"tasks\[0\].runtime"),
    ],
)
def test_a_wrong_workflow_is_refused(tasks, cause, tmp_path):
    with pytest.raises(AsyncflowError, match=cause):
        read_graph(recorded(tmp_path, {"tasks": tasks}))


def test_a_file_that_is_missing_broken_or_huge_is_refused(tmp_path):
    path = tmp_path / "flow.json"
    with pytest.raises(AsyncflowError, match="No such file"):
        read_graph(path)
    for text, cause in ("{", "not valid JSON"), ("[" * 10**5, "not valid JSON"), ("[]", "WfFormat"):
        with pytest.raises(AsyncflowError, match=cause):
            read_graph(write(path, text))
    with path.open("wb") as file:
        file.truncate(10**9)
    with pytest.raises(AsyncflowError, match="too large"):
        read_graph(path)


def test_a_dag_file_gives_its_shape(tmp_path):
    text = """
        from asyncflow import DAG, EmptyOperator, task

        with DAG("other"):
            EmptyOperator(task_id="only")
        with DAG("mapped"):
            EmptyOperator(task_id="first") >> task(lambda n: n, task_id="each").expand(n=[1, 2])
    """
    path = write(tmp_path / "shapes.py", text)
    assert read_graph(path, "mapped").upstreams == {"first": [], "each": ["first"]}
    with pytest.raises(AsyncflowError, match="several DAGs"):
        read_graph(path)


def test_a_hop_is_from_the_end_of_the_last_upstream():
    assert checked_hops(fan(2), [(0, 0, 1), (1, 2, 9), (2, 3, 4), (3, 12, 13)]) == [1, 2, 3]


@pytest.mark.parametrize(
    ("stamps", "cause"),
    [
        ([(0, 0, 1)], "`t1` did not run"),
        ([(0, 0, 1), (1, 2, 3), (1, 4, 5)], "`t1` ran twice"),
        ([(0, 0, 2), (1, 1, 3)], "`t1` began before"),
    ],
)
def test_a_wrong_run_is_noticed(stamps, cause):
    with pytest.raises(AsyncflowError, match=cause):
        checked_hops(chain(2), stamps)
